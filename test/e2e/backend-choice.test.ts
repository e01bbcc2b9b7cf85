// @module-tag slow
import { expect, test } from 'vitest';
import {
  askTcp,
  freePort,
  inTurn,
  openTcp,
  openUdp,
  serviceWith,
  sleep,
  tally,
} from '../support/index.ts';
import { namedBackends, serve } from './serve.ts';

async function serveThree(options = {}) {
  const [backends, port] = [await namedBackends('a', 'b', 'c'), await freePort()];
  return { backends, port, ...(await serve(serviceWith('s', port, backends, options))) };
}

const affinity = (timeoutSeconds) => ({
  spec: { sessionAffinity: 'ClientIP', sessionAffinityConfig: { clientIP: { timeoutSeconds } } },
});

/** Its socket stays open, so that no later flow gets the same source port. */
const askOnNewFlow = async (port, options = {}) => (await openUdp(port, options)).ask();

test('connections and flows go round the backends', async () => {
  const { port } = await serveThree();
  expect(tally(await inTurn(30, () => askTcp(port)))).toEqual({ a: 10, b: 10, c: 10 });
  expect(tally(await inTurn(30, () => askOnNewFlow(port)))).toEqual({ a: 10, b: 10, c: 10 });
});

test('least-connections fills the backend whose connections have ended', async () => {
  const { svclb, port } = await serveThree({
    annotations: { 'svclb/balance': 'least-connections' },
  });
  const hold = async () => {
    const client = await openTcp(port);
    return { client, backend: await client.ask() };
  };
  const held = await inTurn(9, hold);
  for (const { client, backend } of held) if (backend === 'b') client.close();
  await expect.poll(() => svclb.metric('svclb_open_connections')).toBe(6);
  expect((await inTurn(3, hold)).map(({ backend }) => backend)).toEqual(['b', 'b', 'b']);
});

test.each([
  ['TCP', askTcp],
  ['UDP', askOnNewFlow],
])('%s affinity keeps each client on one backend, until that backend goes', async (_, ask) => {
  const { backends, port, update } = await serveThree(affinity(600));
  const backendsSeenBy = async (from) => [...new Set(await inTurn(6, () => ask(port, { from })))];
  const [first, second] = [await backendsSeenBy('127.0.0.2'), await backendsSeenBy('127.0.0.3')];
  expect([first.length, second.length]).toEqual([1, 1]);
  expect(first).not.toEqual(second);

  await update(
    serviceWith('s', port, backends.toSpliced('abc'.indexOf(first[0]), 1), affinity(600)),
  );
  const moved = await backendsSeenBy('127.0.0.2');
  expect(moved).toHaveLength(1);
  expect(['a', 'b', 'c'].filter((name) => name !== first[0])).toContain(moved[0]);
  expect(await backendsSeenBy('127.0.0.3')).toEqual(second);
});

test('affinity ends when the client has been away for its timeout', async () => {
  const { port } = await serveThree(affinity(1));
  const first = await askTcp(port);
  // Each question renews the affinity, so they come further apart than its timeout.
  await expect
    .poll(() => sleep(2500).then(() => askTcp(port)))
    .toMatch(new RegExp(`^(?!${first})[abc]$`));
});

test('a terminating endpoint is used only while there is no ready one, and no connection is cut', async () => {
  const [old, fresh] = await namedBackends('old', 'fresh');
  const port = await freePort();
  const terminating = { ...old, ready: false, serving: true, terminating: true };
  const { update } = await serve(serviceWith('s', port, [terminating]));
  const connection = await openTcp(port);
  expect(await connection.ask()).toBe('old');

  await update(serviceWith('s', port, [terminating, fresh]));
  expect(tally(await inTurn(4, () => askTcp(port)))).toEqual({ fresh: 4 });
  expect(await connection.ask()).toBe('old');
});

test('an endpoint that two slices list gets one share', async () => {
  const [a, b] = await namedBackends('a', 'b');
  const port = await freePort();
  await serve(serviceWith('s', port, [a, a, b]));
  expect(tally(await inTurn(12, () => askTcp(port)))).toEqual({ a: 6, b: 6 });
});
