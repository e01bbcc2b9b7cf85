// @module-tag slow
import { expect, test } from 'vitest';
import { askTcp, atOnce, freePorts, Program, serviceWith, sleep, tally } from '../support/index.ts';
import { serve } from './serve.ts';

const PAUSE_MS = 3000;

/** A process of its own, so that it can be stopped while the kernel fills its accept queue. */
async function startEchoWithBacklog(port, backlog) {
  const script = `require('node:net')
    .createServer((socket) => socket.on('error', () => {}).pipe(socket))
    .listen({ host: '127.0.0.1', port: ${port}, backlog: ${backlog} }, () => console.log('ready'))`;
  const backend = new Program([process.execPath, '--eval', script]);
  await backend.waitFor('the backend to listen', () => backend.stdout.includes('ready'));
  return backend;
}

test('12 clients are all answered when the only backend has a backlog of 5 and pauses for 3 s', async () => {
  const [port, backendPort] = await freePorts(2);
  const backend = await startEchoWithBacklog(backendPort, 5);
  const { svclb } = await serve(
    serviceWith('a', port, [{ address: '127.0.0.1', port: backendPort }]),
  );

  await backend.freeze();
  const answers = atOnce(12, () => askTcp(port, { timeoutMs: 20_000 }));
  await sleep(PAUSE_MS);
  backend.signal('SIGCONT');
  expect(tally(await answers)).toEqual({ ping: 12 });
  expect(await svclb.metric('svclb_dial_failures_total'), 'timed-out dials').toBeGreaterThan(0);
});
