// @module-tag slow
// A download that ends in a FIN looks complete, so every way that svclb ends must be a reset.
import { once } from 'node:events';
import { expect, test } from 'vitest';
import {
  askTcp,
  atOnce,
  connectTcp,
  freePort,
  PROJECT_CORE,
  readAll,
  serviceWith,
  startBackend,
  tally,
} from '../support/index.ts';
import { onCommandIn } from './preload.ts';
import { serve } from './serve.ts';

/**
 * A download whose backend has paused. No byte waits in svclb's sockets, since the kernel resets
 * such a socket by itself. `ends` gives what the client and the backend saw.
 */
async function downloading(nodeArgs: string[] = []) {
  let backendRead;
  const backend = await startBackend({
    onConnection(socket) {
      backendRead ??= readAll(socket);
      socket.write('the first part');
    },
  });
  const port = await freePort();
  const objects = serviceWith('a', port, [backend]);
  const { svclb } = await serve(objects, ['--drain-timeout', '10m'], { nodeArgs });
  const socket = await connectTcp(port);
  const clientRead = readAll(socket);
  await once(socket, 'data');
  const ends = async () => ({ client: (await clientRead).end, backend: (await backendRead).end });
  return { svclb, port, ends };
}

const BOTH_RESET = { client: 'reset', backend: 'reset' };

test('a second SIGTERM resets a download', async () => {
  const { svclb, port, ends } = await downloading();
  svclb.signal('SIGTERM');
  await expect.poll(() => askTcp(port)).toBe('refused');
  svclb.signal('SIGTERM');
  expect(await ends()).toEqual(BOTH_RESET);
});

test.each(['relay', 'main'] as const)(
  'an exception in the %s thread resets a download',
  async (thread) => {
    const { nodeArgs, trigger } = onCommandIn(thread, 'throw new Error("injected fault")');
    const { svclb, ends } = await downloading(nodeArgs);
    trigger();
    expect(await ends()).toEqual(BOTH_RESET);
    expect((await svclb.exited).code).toBe(1);
  },
);

// Only the splice core can set SO_LINGER ahead of time.
test.runIf(PROJECT_CORE === 'splice')('SIGKILL resets a download', async () => {
  const { svclb, ends } = await downloading();
  await svclb.kill();
  expect(await ends()).toEqual(BOTH_RESET);
});

test.runIf(PROJECT_CORE === 'splice')(
  'SIGKILL under a stream of new connections resets every backend',
  async () => {
    const ends: ReturnType<typeof readAll>[] = [];
    const backend = await startBackend({ onConnection: (socket) => ends.push(readAll(socket)) });
    for (let round = 0; round < 5; round++) {
      const port = await freePort();
      const { svclb } = await serve(serviceWith('a', port, [backend]));
      const before = ends.length;
      const clients = atOnce(300, () => connectTcp(port).catch(() => {}));
      await expect.poll(() => ends.length, { interval: 1 }).toBeGreaterThan(before);
      await Promise.all([svclb.kill(), clients]);
    }
    expect(Object.keys(tally((await Promise.all(ends)).map(({ end }) => end)))).toEqual(['reset']);
  },
);
