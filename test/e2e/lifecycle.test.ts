// @module-tag slow
import { expect, test } from 'vitest';
import {
  askBoth,
  askTcp,
  freePort,
  openTcp,
  openUdp,
  serviceWith,
  startSvclb,
  Svclb,
} from '../support/index.ts';
import { onCommandIn } from './preload.ts';
import { serve, serveOne } from './serve.ts';

/** svclb after SIGTERM, with its ports freed and one connection still open. */
async function draining(drainTimeout) {
  const served = await serveOne({ name: 'a' }, {}, ['--drain-timeout', drainTimeout]);
  const connection = await openTcp(served.port);
  expect(await connection.ask()).toBe('a');
  served.svclb.signal('SIGTERM');
  await expect.poll(() => askBoth(served.port)).toEqual(['refused', 'refused']);
  return { ...served, connection };
}

test.each(['SIGTERM', 'SIGINT'])(
  '%s exits 0 with no wait when only flows are open',
  async (signal) => {
    const { svclb, port } = await serveOne({}, {}, ['--drain-timeout', '10m']);
    expect(await (await openUdp(port)).ask()).toBe('ping');
    svclb.signal(signal);
    expect((await svclb.exited).code).toBe(0);
  },
);

test('a drain frees the ports, turns unready, lets a connection finish, and exits 0', async () => {
  const { svclb, file, port, connection } = await draining('10m');
  expect((await svclb.get('/readyz')).status).toBe(503);
  await startSvclb(['-f', file.path]);
  expect(await askBoth(port), 'the successor').toEqual(['a', 'a']);

  expect(await connection.ask()).toBe('a');
  connection.socket.end();
  expect(await connection.ended).toBe('closed');
  expect((await svclb.exited).code).toBe(0);
});

test('an edit during the drain binds nothing', async () => {
  const { backend, file, connection } = await draining('10m');
  const port = await freePort();
  file.write(serviceWith('late', port, [backend]));
  // Another svclb reads the same edit, which shows that there was time to.
  await (await startSvclb(['-f', file.path, '--bind', '127.0.0.2'])).stop();
  expect([await askTcp(port), await connection.ask()]).toEqual(['refused', 'a']);
});

test('a connection that outlasts --drain-timeout is reset, and the exit code is still 0', async () => {
  const { svclb, connection } = await draining('500ms');
  expect(await connection.ended).toBe('reset');
  expect((await svclb.exited).code).toBe(0);
});

test('a second signal exits without waiting for the drain', async () => {
  const { svclb } = await draining('10m');
  expect(await svclb.stop()).toBe(0);
});

test('after SIGKILL a new svclb serves the same ports at once', async () => {
  const { svclb, file, port } = await serveOne({ name: 'a' });
  const [connection, flow] = [await openTcp(port), await openUdp(port)];
  expect([await connection.ask(), await flow.ask()]).toEqual(['a', 'a']);
  await svclb.kill();

  await new Svclb(['-f', file.path], svclb.adminPort, {}).ready();
  expect([await askTcp(port), await flow.ask()]).toEqual(['a', 'a']);
});

test.each([
  ['throws', 'throw new Error("injected fault")', /injected fault/],
  ['exits', 'process.exit(0)', /relay thread/i],
])(
  'a relay thread that %s ends the process with exit 1 and says why',
  async (_, statement, cause) => {
    const { nodeArgs, trigger } = onCommandIn('relay', statement);
    const { svclb } = await serve([], [], { nodeArgs });
    trigger();
    expect((await svclb.exited).code).toBe(1);
    expect(svclb.output).toMatch(cause);
  },
);

test('a relay thread that hangs fails /healthz, and does not keep SIGTERM from ending the process', async () => {
  const { nodeArgs, trigger } = onCommandIn(
    'relay',
    'Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0)',
  );
  const { svclb } = await serve([], ['--drain-timeout', '500ms'], { nodeArgs });
  expect((await svclb.get('/healthz')).status).toBe(200);
  trigger();
  await expect.poll(async () => (await svclb.get('/healthz')).status).toBe(503);
  expect(await svclb.stop()).not.toBeNull();
});
