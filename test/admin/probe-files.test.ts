import { readdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { startProbeFiles } from '../../src/admin/probe-files.ts';
import { InputError } from '../../src/util/errors.ts';
import type { Instance } from '../../src/model/instance.ts';
import { onCleanup, recordingLog, silentLog, tempDir, tempFile } from '../support/index.ts';
import { fakeInstance } from './instance.ts';

function probe(folder: string, instance: Instance | undefined, log = silentLog) {
  const probes = startProbeFiles(folder, () => instance, log);
  onCleanup(() => probes.stop());
  return () => readdirSync(folder).toSorted();
}

test("a previous container's files go at once", () => {
  const folder = tempDir();
  for (const name of ['ready', 'alive', 'other']) writeFileSync(join(folder, name), '');
  expect(probe(folder, undefined)()).toEqual(['other']);
});

test('ready follows readiness, and alive comes back whether ready or not', async () => {
  const folder = join(tempDir(), 'not-yet-there');
  let ready = false;
  const files = probe(folder, { ...fakeInstance(), isReady: () => ready });
  await expect.poll(files).toEqual(['alive']);
  ready = true;
  await expect.poll(files).toEqual(['alive', 'ready']);
  ready = false;
  rmSync(join(folder, 'alive'));
  await expect.poll(files).toEqual(['alive']);
});

test('alive is not made while the relay thread does not answer', async () => {
  const log = recordingLog();
  const files = probe(tempDir(), { ...fakeInstance(), ping: () => new Promise(() => {}) }, log);
  await expect.poll(() => log.messages().join()).toContain('the relay thread does not answer');
  expect(files()).toEqual(['ready']);
});

test('a folder that cannot be made is bad input', () => {
  expect(() => probe(join(tempFile('file', ''), 'probes'), undefined)).toThrow(InputError);
});
