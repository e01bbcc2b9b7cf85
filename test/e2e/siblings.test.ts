// @module-tag slow
// Two processes in local mode, which know each other by their state folder.
import { symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { askTcp, openTcp, startSvclb, Svclb, tempDir } from '../support/index.ts';
import { serveOne } from './serve.ts';

/** With a connection open, so that it lingers after SIGTERM. */
async function predecessor() {
  const stateDir = tempDir();
  const served = await serveOne({ name: 'a' }, {}, [
    '--state-dir',
    stateDir,
    '--drain-timeout',
    '10m',
  ]);
  const connection = await openTcp(served.port);
  expect(await connection.ask()).toBe('a');
  return { ...served, stateDir, connection };
}

/** Shares the admin port. It has no splice core, so its predecessor drains and does not exit. */
async function startSuccessor({ svclb, file, stateDir }) {
  const flags = ['-f', file.path, '--state-dir', stateDir, '--ffi', 'off'];
  const next = new Svclb(flags, svclb.adminPort, {});
  await next.waitFor('its first plan', () => /Handover|"serving"/.test(next.output));
  return next;
}

async function stateOf(svclb: Svclb) {
  return (await svclb.service('a'))?.ports[0]?.listeners[0]?.state;
}

describe.runIf(process.platform === 'linux')('with --state-dir', () => {
  test('a successor shows the ports as in handover, however it spells the folder', async () => {
    const { svclb, file, stateDir, port } = await predecessor();
    const link = join(tempDir(), 'link');
    symlinkSync(stateDir, link);
    const next = await startSvclb(['-f', file.path, '--state-dir', link]);
    expect(await stateOf(next)).toBe('handover');
    svclb.signal('SIGTERM');
    await expect.poll(() => stateOf(next)).toBe('listening');
    expect(await askTcp(port)).toBe('a');
  });

  test('a process of another folder or namespace is just another program', async () => {
    const { file, stateDir } = await predecessor();
    for (const flags of [[tempDir()], [stateDir, '--namespace', 'default']]) {
      const other = await startSvclb(['-f', file.path, '--state-dir', ...flags]);
      expect(await stateOf(other)).toBe('refused');
    }
  });

  test('the admin port goes to the successor as the drain begins, with no warning', async () => {
    const old = await predecessor();
    const next = await startSuccessor(old);
    expect(await stateOf(old.svclb)).toBe('listening');
    old.svclb.signal('SIGTERM');
    await next.waitFor('the admin port', () => next.output.includes('admin listener is up'));
    expect((await next.get('/readyz')).status).toBe(200);
    expect(next.logs().filter(({ msg }) => msg.includes('no admin listener'))).toEqual([]);
    expect(await old.connection.ask()).toBe('a');
  });

  test('a drain keeps its admin port if the successor has another', async () => {
    const { svclb, file, stateDir, port } = await predecessor();
    const next = await startSvclb(['-f', file.path, '--state-dir', stateDir], {
      core: 'zero-copy',
    });
    svclb.signal('SIGTERM');
    await expect.poll(() => stateOf(next)).toBe('listening');
    expect([await askTcp(port), await svclb.metric('svclb_open_connections')]).toEqual(['a', 1]);
  });

  test('a drain keeps the admin port until a successor comes', async () => {
    const old = await predecessor();
    old.svclb.signal('SIGTERM');
    await expect.poll(() => askTcp(old.port)).toBe('refused');
    expect((await old.svclb.get('/readyz')).status).toBe(503);
    expect((await old.svclb.get('/healthz')).status).toBe(200);

    const next = await startSuccessor(old);
    await next.waitFor('the admin port', () => next.output.includes('admin listener is up'));
    expect((await next.get('/readyz')).status).toBe(200);
    expect(next.output).not.toContain('no admin listener');
    expect(await old.connection.ask()).toBe('a');
  });
});
