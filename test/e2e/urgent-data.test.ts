// @module-tag slow
// recv and splice stop at TCP's urgent mark, which can lose the urgent byte or all that follows it.
import { randomBytes } from 'node:crypto';
import { createRequire } from 'node:module';
import { describe, expect, test } from 'vitest';
import { connectTcp, PROJECT_CORE, readAll, waitFor } from '../support/index.ts';
import { serveOne } from './serve.ts';

const MSG_OOB = 1;
const URGENT = Buffer.from('#');
const BULK = randomBytes(8 * 2 ** 20);

/** node:net cannot send urgent data. Waits while the socket's buffer is full. */
async function sendUrgent(socket) {
  const { lib, functions } = createRequire(import.meta.url)('node:ffi').dlopen(null, {
    send: { arguments: ['int32', 'pointer', 'uint64', 'int32'], return: 'int32' },
  });
  const send = () => functions.send(socket._handle.fd, URGENT, 1n, MSG_OOB) === 1;
  await waitFor('the urgent byte to be sent', send);
  lib.close();
}

async function sendAndEnd(socket, parts) {
  for (const part of parts) {
    if (part === URGENT) await sendUrgent(socket);
    else await new Promise((written) => socket.write(part, written));
  }
  socket.end();
}

/** Both ends of a connection through svclb. */
async function connectedPair() {
  const { svclb, backend, port } = await serveOne({ onConnection: () => {} });
  const client = await connectTcp(port);
  return { svclb, client, backend: await waitFor('the dial', () => [...backend.open][0]) };
}

const [ONE, TWO] = [Buffer.from('one'), Buffer.from('two')];

const SHORT_STREAMS = [
  { where: 'between two words', parts: [ONE, URGENT, TWO] },
  { where: 'at the start', parts: [URGENT, TWO] },
  { where: 'right before the FIN', parts: [ONE, URGENT] },
];

const BULK_STREAMS = [
  { where: 'in the middle of a bulk transfer', parts: [BULK, URGENT, BULK] },
  { where: 'between a bulk transfer and the FIN', parts: [BULK, URGENT] },
];

function expectWhole({ data, end }, parts) {
  const sent = Buffer.concat(parts);
  expect({ length: data.length, intact: data.equals(sent), end }).toEqual({
    length: sent.length,
    intact: true,
    end: 'closed',
  });
}

// The other cores cannot set SO_OOBINLINE, and lose the byte.
describe.runIf(PROJECT_CORE === 'splice').each([
  ['client', 'backend'],
  ['backend', 'client'],
])('an urgent byte from the %s reaches the %s in its place', (from, to) => {
  test.each([...SHORT_STREAMS, ...BULK_STREAMS])('$where', async ({ parts }) => {
    const pair = await connectedPair();
    const [received] = await Promise.all([readAll(pair[to]), sendAndEnd(pair[from], parts)]);
    expectWhole(received, parts);
  });

  test.each(SHORT_STREAMS)('$where, when svclb finds it all queued', async ({ parts }) => {
    const pair = await connectedPair();
    await pair.svclb.freeze();
    await sendAndEnd(pair[from], parts);
    await waitFor('the FIN to be sent', () => pair[from].writableFinished);
    pair.svclb.signal('SIGCONT');
    expectWhole(await readAll(pair[to]), parts);
  });
});
