import { describe, expect, test } from 'vitest';
import { CORE_SETTINGS } from '../support/cores.ts';
import {
  askBoth,
  CORES,
  freePort,
  manifest,
  PROJECT_CORE,
  runSvclb,
  serviceWith,
  startBackend,
} from '../support/index.ts';
import { serve, serveOne } from './serve.ts';

test('status names the core, and nothing is written to stderr', async () => {
  const { svclb, port } = await serveOne();
  expect(await askBoth(port)).toEqual(['ping', 'ping']);
  const { stdout } = await runSvclb(['status', '--admin', svclb.admin]);
  expect(stdout).toContain(`Relaying on the ${PROJECT_CORE} core.`);
  expect((await svclb.report()).core).toBe(PROJECT_CORE);
  await svclb.stop();
  expect(svclb.stderr).toBe('');
  expect(svclb.stdout).not.toContain('ExperimentalWarning');
});

test.runIf(PROJECT_CORE === 'splice')(
  'on a newer Node, the self-test decides',
  { tags: 'slow' },
  async () => {
    const port = await freePort();
    const { nodeArgs } = CORE_SETTINGS.streams;
    const { svclb } = await serve(serviceWith('a', port, [await startBackend()]), [], { nodeArgs });
    expect([(await svclb.report()).core, ...(await askBoth(port))]).toEqual([
      'splice',
      'ping',
      'ping',
    ]);
  },
);

describe.runIf(PROJECT_CORE === 'zero-copy')('without node:ffi', { tags: 'slow' }, () => {
  const nodeArgs = CORES.includes('splice') ? ['--no-experimental-ffi'] : [];
  const CAUSE = /it needs (Node 26\.9|Linux)/;

  test('--ffi on exits 1 with the cause, and no stack', async () => {
    const args = ['run', '-f', manifest().path, '--admin', `127.0.0.1:${await freePort()}`];
    const { code, stdout, stderr } = await runSvclb([...args, '--ffi', 'on'], { nodeArgs });
    expect(code).toBe(1);
    expect(stdout + stderr).toMatch(CAUSE);
    expect(stdout + stderr).not.toMatch(/ {4}at /);
  });

  test.each([
    ['auto', 'says why once', 1],
    ['off', 'says nothing', 0],
  ])('--ffi %s %s, and serves on the zero-copy core', async (ffi, _, lines) => {
    const port = await freePort();
    const objects = serviceWith('a', port, [await startBackend()]);
    const { svclb } = await serve(objects, ['--ffi', ffi], { nodeArgs });
    expect(await askBoth(port)).toEqual(['ping', 'ping']);
    await svclb.stop();
    expect(svclb.output.split('\n').filter((line) => CAUSE.test(line))).toHaveLength(lines);
  });
});
