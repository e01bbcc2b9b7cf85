// @module-tag slow
import { once } from 'node:events';
import { chmodSync, readdirSync } from 'node:fs';
import { connect } from 'node:net';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import {
  freePort,
  openTcp,
  Program,
  serviceWith,
  startBackend,
  tempDir,
} from '../support/index.ts';
import { CAN_HAND_OVER, node } from './update.ts';

/** File modes do not stop it, so that only svclb's own check can. */
const AS_NOBODY =
  'setpriv --reuid 65534 --inh-caps +dac_override --ambient-caps +dac_override'.split(' ');

/** A successor that does not check who calls. It greets, and prints how much it was then sent. */
const UNCHECKING_SUCCESSOR = `
  const [path, greeting] = process.argv.slice(1);
  const server = require('node:net').createServer((socket) => {
    socket.resume().write(greeting);
    socket.on('close', () => console.log('received', socket.bytesRead));
  });
  server.listen(path, () => console.log('listening'));`;

async function serveOne(options = {}) {
  const [port, backend, stateDir] = [await freePort(), await startBackend(), tempDir()];
  chmodSync(stateDir, 0o777);
  const start = (more) => node(stateDir).start(serviceWith('a', port, [backend]), [], more);
  const old = await start(options);
  const connection = await openTcp(port);
  expect(await connection.ask()).toBe('ping');
  async function expectDrain(): Promise<void> {
    old.signal('SIGTERM');
    await expect.poll(() => old.output).toContain('draining instead of handing over');
    expect([await connection.ask(), await old.metric('svclb_open_connections')]).toEqual([
      'ping',
      1,
    ]);
  }
  return { old, start, stateDir, expectDrain };
}

describe.runIf(CAN_HAND_OVER && process.getuid?.() === 0)('a process of another user', () => {
  test.each([
    ['gets nothing', {}, { wrapper: AS_NOBODY }, 0],
    ['can give nothing', { wrapper: AS_NOBODY }, {}, 65_534],
  ])('%s', async (_, oldOptions, newOptions, oldUser) => {
    const { start, expectDrain } = await serveOne(oldOptions);
    const next = await start(newOptions);
    await expectDrain();
    await expect.poll(() => next.output).toContain(`the other process belongs to user ${oldUser}`);
    expect(await next.metric('svclb_open_connections')).toBe(0);
  });

  test('is sent not one byte, even if it greets as a successor does', async () => {
    const { old, stateDir, expectDrain } = await serveOne();
    const name = readdirSync(stateDir).find((each) => each.endsWith('.sock'))!;
    const caller = connect(join(stateDir, name));
    const greeting = String((await once(caller, 'data'))[0]);
    caller.destroy();
    const path = join(stateDir, name.replace('.sock', '9.sock'));
    const script = [process.execPath, '-e', UNCHECKING_SUCCESSOR, path, greeting];
    const other = new Program([...AS_NOBODY, ...script]);
    await other.waitFor('it to listen', () => other.stdout.includes('listening'));

    await expectDrain();
    expect(old.output).toContain('the other process belongs to user 65534');
    await expect.poll(() => other.stdout).toContain('received 0\n');
  });
});
