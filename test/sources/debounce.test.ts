// @module-tag slow
// When a change to a file is applied. The clock is the test's own.
import * as fs from 'node:fs';
import { afterEach, expect, test, vi } from 'vitest';
import { ManifestFile } from '../../src/sources/manifests/file.ts';
import { ManifestSource } from '../../src/sources/manifests/source.ts';
import { manifest, onCleanup, service, silentLog, tempFile, waitFor } from '../support/index.ts';
import { SERVICE } from './samples.ts';

const named = (name: string) => SERVICE.replace('web', name);
const FIRST = `${named('first')}---\n${named('kept')}`;
const swapped = (n: number) => `${named(`s${n}`)}---\n${named('kept')}`;

const rename = (path: string, text: string) => {
  fs.writeFileSync(`${path}.tmp`, text);
  fs.renameSync(`${path}.tmp`, path);
};
const overwrite = (path: string, text: string) => fs.writeFileSync(path, text);

afterEach(() => void vi.restoreAllMocks());

/** Calls `write` every `periodMs` for 5 s, and gives each state of the file that was applied. */
async function follow(periodMs: number, write: (path: string, n: number) => void, scanMs = 5) {
  let now = 0;
  vi.spyOn(performance, 'now').mockImplementation(() => now);
  const path = tempFile('a.yaml', FIRST);
  const file = new ManifestFile(path, { namespace: 'default' });
  await file.load(fs.statSync(path));
  const states: { at: number; names: string[]; error?: string; file: ManifestFile['content'] }[] =
    [];
  let writes = 0;
  for (; now < 5000; now += scanMs) {
    if (now % periodMs === 0) {
      write(path, writes++);
      // The file system's clock is too coarse to tell these writes apart.
      fs.utimesSync(path, writes, writes);
    }
    if (await file.observe(fs.statSync(path))) {
      const names = file.content?.entries.map(({ name }) => name) ?? [];
      states.push({ at: now, names, error: file.error, file: file.content });
    }
  }
  return states;
}

test.each([
  ['renamed', 5, rename],
  ['renamed', 200, rename],
  ['renamed', 950, rename],
  ['overwritten', 50, overwrite],
  ['overwritten', 200, overwrite],
])('a file that is %s every %i ms is never 2 s behind', async (_, periodMs, write) => {
  const states = await follow(periodMs, (path, n) => write(path, swapped(n)));
  let oldestUnapplied = 0;
  for (const { at, names, error } of states) {
    expect(at - oldestUnapplied).toBeLessThan(2000);
    expect([names[1], error]).toEqual(['kept', undefined]);
    oldestUnapplied = (Number(names[0].slice(1)) + 1) * periodMs;
  }
  expect(5000 - oldestUnapplied).toBeLessThan(2000);
});

test('a file that is written again and again without its last Service loses it', async () => {
  const [state] = await follow(200, (path) => overwrite(path, named('first')));
  expect(state).toMatchObject({ at: 1500, names: ['first'] });
});

test('a file that is bad each time says why, and keeps its content', async () => {
  const [state] = await follow(200, (path, n) => rename(path, swapped(n).replace('8080', 'x')));
  expect(state).toMatchObject({ at: 1500, names: ['first', 'kept'] });
  expect(state.error).toContain('spec.ports[0].port');
});

test('a file that is added to without end shows its whole documents, and never a part', async () => {
  const states = await follow(100, (path, n) => {
    const text = `---\n${named(`s${n >> 1}`)}`;
    const cut = text.indexOf('  loadBalancerS');
    fs.appendFileSync(path, n % 2 === 0 ? text.slice(0, cut) : text.slice(cut));
  });
  expect(states.map(({ names }) => names.length)).toEqual([9, 17, 24]);
  const services = states.flatMap(({ file }) => file?.entries.map((entry) => entry.service));
  expect(services.filter((each) => each?.sourceRanges.length === 0)).toEqual([]);
});

test.each<[string, (path: string, n: number) => void]>([
  ['is slowly written anew', (path, n) => overwrite(path, FIRST.slice(0, 4 * n))],
  [
    'is written in parts with no rest',
    (path, n) => overwrite(path, FIRST.slice(0, 40 * (1 + (n % 4)))),
  ],
  ['is empty each time', (path) => rename(path, '')],
])('a file that %s keeps its content, with a warning', async (_, write) => {
  expect(await follow(100, write)).toMatchObject([
    { names: ['first', 'kept'], error: expect.stringContaining('keeps changing') },
  ]);
});

test('a file that keeps being renamed is followed even if scans are slow, as of a large file', async () => {
  const states = await follow(1600, (path, n) => rename(path, swapped(n)), 1600);
  expect(states.at(-1)).toMatchObject({ names: ['s2', 'kept'], error: undefined });
});

test('a file that a slow command empties again and again keeps its content, with a warning', async () => {
  expect(await follow(2000, (path) => overwrite(path, ''))).toMatchObject([
    { names: ['first', 'kept'], error: expect.stringContaining('keeps changing') },
  ]);
});

test('a file that a slow command fills is applied with no warning', async () => {
  const states = await follow(3000, (path, n) => overwrite(path, n === 0 ? '' : swapped(n)));
  expect(states).toMatchObject([{ at: 4000, names: ['s1', 'kept'], error: undefined }]);
});

test.each([
  ['renamed', rename, FIRST.replace('8080', '9090'), 10],
  ['written in place', overwrite, FIRST.replace('8080', '9090'), 200],
  ['without an object', rename, named('kept'), 1000],
  ['cut short', rename, FIRST.slice(0, FIRST.lastIndexOf('  loadBalancerS')), 1000],
  ['bad', rename, FIRST.replace('8080', 'x'), 1000],
])('a file that is %s once is applied after its wait', async (_, write, text, at) => {
  expect(await follow(5000, (path) => write(path, text))).toMatchObject([{ at }]);
});

test('the source follows a file that keeps changing, and ends at its last content', async () => {
  const file = manifest(service('first', 80));
  const source = new ManifestSource({ files: [file.path] }, silentLog);
  onCleanup(() => source.stop());
  await source.start(() => {});
  const name = () => source.snapshot()?.services[0].name;
  let writes = 0;
  const writer = setInterval(() => file.write(service(`s${writes++}`, 80)), 200);
  await waitFor('a change', () => name() !== 'first').finally(() => clearInterval(writer));
  await waitFor('the last change', () => name() === `s${writes - 1}`);
  expect(source.snapshot()?.warnings).toEqual([]);
});
