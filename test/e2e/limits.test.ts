// @module-tag slow
import { expect, test } from 'vitest';
import {
  askBoth,
  askTcp,
  atOnce,
  exec,
  failureOf,
  freePorts,
  inTurn,
  openTcp,
  openUdp,
  PROJECT_CORE,
  serviceWith,
  tally,
} from '../support/index.ts';
import { namedBackends, serve, serveOne } from './serve.ts';

async function serveTwo(flags, options = {}) {
  const [a, b] = await namedBackends('a', 'b');
  const [portA, portB] = await freePorts(2);
  const objects = [...serviceWith('a', portA, [a]), ...serviceWith('b', portB, [b])];
  return { a, portA, portB, ...(await serve(objects, flags, options)) };
}

/** Opens a connection, asks once, and leaves it open. */
function hold(port) {
  return openTcp(port).then(
    async (client) => ({ client, outcome: await client.ask() }),
    (error) => ({ client: undefined, outcome: failureOf(error) }),
  );
}

const outcomesOf = (held) => tally(held.map(({ outcome }) => outcome));

test('past --max-connections the excess is reset and counted, and service returns by itself', async () => {
  const { svclb, port } = await serveOne({ name: 'a' }, {}, ['--max-connections', '20']);
  const held = await inTurn(30, () => hold(port));
  expect(outcomesOf(held)).toEqual({ a: 20, reset: 10 });
  expect(await svclb.metric('svclb_refusals_total', { reason: 'process_limit' })).toBe(10);
  expect(await held[0].client.ask()).toBe('a');

  for (const { client } of held) client?.close();
  await expect.poll(() => askTcp(port)).toBe('a');
});

test('a Service that takes all it can gives way to another, and the limit holds', async () => {
  const { svclb, portA, portB } = await serveTwo(['--max-connections', '40']);
  const greedy = outcomesOf(await inTurn(60, () => hold(portA)));
  expect(Object.keys(greedy)).toEqual(['a', 'reset']);
  expect(greedy.a).toBe(40);
  expect((await hold(portB)).outcome).toBe('b');
  expect(await svclb.metric('svclb_connection_evictions_total', { service: 'a' })).toBe(1);

  await inTurn(60, () => hold(portB));
  expect(await svclb.metric('svclb_open_connections')).toBeLessThanOrEqual(40);
});

test('a full flow table evicts from the Service that has the most', async () => {
  const { svclb, a, portA, portB } = await serveTwo(['--max-udp-flows', '50']);
  const idle = await openUdp(portA);
  expect(await idle.ask()).toBe('a');

  const answers = await inTurn(200, async () => {
    const answer = await (await openUdp(portB)).ask();
    expect(await svclb.metric('svclb_open_udp_flows')).toBeLessThanOrEqual(50);
    return answer;
  });
  expect(tally(answers)).toEqual({ b: 200 });
  expect(await svclb.metric('svclb_udp_flow_evictions_total', { service: 'b' })).toBe(151);
  expect(await idle.ask()).toBe('a');
  expect(a.datagrams[1].port, 'the same flow').toBe(a.datagrams[0].port);
});

test('with 256 descriptors the excess of 300 connections is reset, and afterwards all serves', async () => {
  const wrapper = ['sh', '-c', 'ulimit -n 256 && exec "$@"', 'sh'];
  const { svclb, portA } = await serveTwo([], { wrapper });
  const held = await atOnce(300, () => hold(portA));
  const outcomes = outcomesOf(held);
  expect(Object.keys(outcomes).toSorted()).toEqual(['a', 'reset']);
  expect(await svclb.metric('svclb_refusals_total', { reason: 'process_limit' })).toBe(
    outcomes.reset,
  );

  for (const { client } of held) client?.close();
  await expect.poll(() => askBoth(portA)).toEqual(['a', 'a']);
});

test('with 256 descriptors, a flood of flows does not keep connections or the admin port out', async () => {
  const wrapper = ['sh', '-c', 'ulimit -n 256 && exec "$@"', 'sh'];
  const { svclb, portA, portB } = await serveTwo([], { wrapper });
  expect(tally(await inTurn(300, async () => (await openUdp(portA)).ask()))).toEqual({ a: 300 });
  expect(await askBoth(portB)).toEqual(['b', 'b']);
  expect((await svclb.get('/healthz')).status).toBe(200);
});

test.runIf(PROJECT_CORE === 'splice')(
  'at a real EMFILE each client is reset and counted, and service returns',
  async () => {
    const { svclb, port } = await serveOne({ name: 'a' });
    const open = await hold(port);
    const setLimit = (soft) => exec(['prlimit', `--pid=${svclb.pid}`, `--nofile=${soft}:`]);
    await setLimit(svclb.descriptors() + 20);
    const outcomes = outcomesOf(await inTurn(60, () => hold(port)));
    expect(Object.keys(outcomes)).toEqual(['a', 'reset']);
    expect(await open.client.ask()).toBe('a');

    // Below every descriptor in use, even the spare one cannot be opened again.
    await setLimit(3);
    const waiting = await openTcp(port, { timeoutMs: 20_000 });
    await expect.poll(() => svclb.output).toContain('a client could not be accepted');
    await setLimit(1000);
    expect(await waiting.ask()).toBe('a');
    expect(await svclb.metric('svclb_refusals_total', { reason: 'process_limit' })).toBe(
      outcomes.reset,
    );
  },
);

const FLOODS = {
  connections: (port) => inTurn(20, () => atOnce(50, () => hold(port))),
  flows: (port) => inTurn(20, () => atOnce(50, async () => (await openUdp(port)).ask())),
};

test.each([
  ['connections', 'flows'],
  ['flows', 'connections'],
])(
  'with 2,000 descriptors, a Service that gets 1,000 %s and then 1,000 %s leaves room for another',
  { timeout: 90_000 },
  async (first, second) => {
    const wrapper = ['sh', '-c', 'ulimit -n 2000 && exec "$@"', 'sh'];
    const { svclb, portA, portB } = await serveTwo([], { wrapper });
    await FLOODS[first](portA);
    await FLOODS[second](portA);
    expect(svclb.descriptors(), 'the floods are held').toBeGreaterThan(1000);

    expect(outcomesOf(await inTurn(10, () => hold(portB))), 'TCP').toEqual({ b: 10 });
    const flows = await atOnce(10, async () => (await openUdp(portB)).ask());
    expect(tally(flows), 'UDP').toEqual({ b: 10 });
  },
);

test('a flood of refusals and failed dials makes few log lines', async () => {
  const [denying, dialling, dead] = await freePorts(3);
  const nobody = [{ address: '127.0.0.1', port: dead }];
  const { svclb } = await serve([
    ...serviceWith('a', denying, nobody, { spec: { loadBalancerSourceRanges: ['127.0.0.2/32'] } }),
    ...serviceWith('b', dialling, nobody),
  ]);
  const before = svclb.logs().length;
  const outcomes = await inTurn(1000, (index) => askTcp(index % 2 ? denying : dialling));
  expect(tally(outcomes)).toEqual({ reset: 1000 });
  await svclb.stop();
  expect(svclb.logs().length - before).toBeLessThan(20);
});
