// @module-tag slow
import { expect, test } from 'vitest';
import {
  askBoth,
  askTcp,
  askUdp,
  freePorts,
  openTcp,
  openUdp,
  serviceWith,
  startBackend,
} from '../support/index.ts';
import { namedBackends, serve, serveOne } from './serve.ts';

const ANNOTATION = 'service.beta.kubernetes.io/load-balancer-source-ranges';
const ranges = (...loadBalancerSourceRanges) => ({ spec: { loadBalancerSourceRanges } });

test('a client outside the ranges is reset or dropped, with no dial and no flow', async () => {
  const { svclb, backend, port } = await serveOne(
    { name: 'a' },
    ranges('127.0.0.2/32', '2001:db8::/32'),
  );
  expect(await askBoth(port, { from: '127.0.0.2' })).toEqual(['a', 'a']);
  for (const [address, from] of [
    ['127.0.0.1', '127.0.0.3'],
    ['::1', '::1'],
  ]) {
    expect(await askTcp({ address, port }, { from })).toBe('reset');
    expect(await askUdp({ address, port }, { from, timeoutMs: 200 })).toBe('timeout');
  }
  await expect.poll(() => svclb.metric('svclb_refusals_total', { reason: 'source_range' })).toBe(4);
  expect([backend.connections, backend.datagrams.length]).toEqual([1, 1]);
  expect(await svclb.metric('svclb_udp_flows_total')).toBe(1);
});

test("tighter ranges end a client's flow and reset its new connections, but not its open one", async () => {
  const { svclb, backend, port, update } = await serveOne({ name: 'a' });
  const from = '127.0.0.3';
  const [connection, flow] = [await openTcp(port, { from }), await openUdp(port, { from })];
  expect([await connection.ask(), await flow.ask()]).toEqual(['a', 'a']);

  await update(serviceWith('a', port, [backend], ranges('127.0.0.2/32')));
  expect(await svclb.metric('svclb_open_udp_flows')).toBe(0);
  expect(await flow.ask()).toBe('timeout');
  expect(await askTcp(port, { from })).toBe('reset');
  expect(await connection.ask()).toBe('a');
});

test('a range that cannot be read admits nobody, and the other Services serve', async () => {
  const [a, b] = await namedBackends('a', 'b');
  const [portA, portB] = await freePorts(2);
  const { svclb } = await serve([
    ...serviceWith('a', portA, [a], { annotations: { [ANNOTATION]: '127.0.0.0/x' } }),
    ...serviceWith('b', portB, [b]),
  ]);
  expect(await askBoth(portA)).toEqual(['refused', 'refused']);
  expect(await askBoth({ address: '::1', port: portA })).toEqual(['refused', 'refused']);
  expect(await svclb.reason('a', 'BadSourceRange')).toContain('127.0.0.0/x');
  expect(await askBoth(portB)).toEqual(['b', 'b']);
});

test('the annotation applies only when the field is empty', async () => {
  const annotations = { [ANNOTATION]: ' 127.0.0.3/32 , 127.0.0.4/32' };
  const { backend, port, update } = await serveOne({ name: 'a' }, { annotations });
  const askFromEach = () =>
    Promise.all(['127.0.0.2', '127.0.0.3'].map((from) => askTcp(port, { from })));
  expect(await askFromEach()).toEqual(['reset', 'a']);
  await update(serviceWith('a', port, [backend], { annotations, ...ranges('127.0.0.2/32') }));
  expect(await askFromEach()).toEqual(['a', 'reset']);
});

test('a family with no range is not listened on, but 0.0.0.0/0 alone restricts nothing', async () => {
  const { backend, port, update } = await serveOne({ name: 'a' }, ranges('127.0.0.0/8'));
  expect(await askBoth({ address: '::1', port })).toEqual(['refused', 'refused']);
  await update(serviceWith('a', port, [backend], ranges('0.0.0.0/0')));
  expect(await askBoth({ address: '::1', port })).toEqual(['a', 'a']);
});

test('misspelt or misplaced ranges admit nobody, and stop no other Service', async () => {
  const ranges = ['127.0.0.2/32'];
  const stray = [
    { spec: { sourceRanges: ranges } },
    { spec: { loadBalancerSourceRnages: ranges } },
    { spec: { selector: { loadBalancerSourceRanges: ranges[0] } } },
    { spec: { annotations: { [ANNOTATION]: ranges[0] } } },
    { labels: { [ANNOTATION]: ranges[0] } },
    { annotations: { [ANNOTATION.slice(0, -1)]: ranges[0] } },
  ];
  const sound = [
    { spec: { loadBalancerSourceRanges: [] } },
    { annotations: { 'nginx.ingress.kubernetes.io/whitelist-source-range': ranges[0] } },
    { annotations: { 'service.beta.kubernetes.io/aws-load-balancer-subnets': 'a' } },
  ];
  const all = [...stray, ...sound];
  const [ports, backend] = [await freePorts(all.length), await startBackend()];
  const { svclb } = await serve(
    all.flatMap((more, at) => serviceWith(`s${at}`, ports[at], [backend], more)),
  );
  const answers = await Promise.all(ports.map((port) => askTcp(port)));
  expect(answers).toEqual([...stray.map(() => 'refused'), ...sound.map(() => 'ping')]);
  expect(await svclb.reason('s0', 'BadSourceRange')).toContain(
    'misspelt or misplaced sourceRanges',
  );
});
