import { expect, test } from 'vitest';
import { crashedNodes, nodesInGrace } from '../../src/status/grace.ts';
import { merge } from '../../src/status/merge.ts';
import type { TrackedNode } from '../../src/status/lease-tracker.ts';
import { slice, tcp } from '../plan/fixtures.ts';
import { at, advertisement, trackedNode, web, written } from './builders.ts';

const [A, B] = ['10.0.0.1', '10.0.0.2'];
const vip = (node: string, ...addresses) =>
  trackedNode(node, advertisement(addresses, { ipMode: 'VIP' }));
const [a, b] = [vip('a', at(A)), vip('b', at(B))];
const [proxyA, proxyB] = [
  trackedNode('a', advertisement([at(A)])),
  trackedNode('b', advertisement([at(B)])),
];
const down = (node: TrackedNode): TrackedNode => ({ ...node, liveness: 'expired', inGrace: true });
const publishedBy = (...nodes: TrackedNode[]) => written(web(), merge(web(), nodes));

/** What is listed while the Node `b` is Ready. */
const ips = (service, nodes: TrackedNode[], slices = []) =>
  merge(service, nodes, crashedNodes(['b'], slices)).ingress.map(({ ip }) => ip);

test('a crashed node keeps a VIP entry, and holds up no write', () => {
  expect(ips(publishedBy(a, b), [a, down(b)])).toEqual([A, B]);
  expect(merge(publishedBy(a, b), [a, down(b)], crashedNodes(['b'], [])).incomplete).toBe(false);
});

test('it keeps an entry whose ipMode the server dropped', () => {
  const { ingress, ...service } = publishedBy(a, b);
  const dropped = { ...service, ingress: ingress.map(({ ip, ports }) => ({ ip, ports })) };
  expect(nodesInGrace([a, down(b)], [dropped])).toEqual(['b']);
  expect(ips(dropped, [a, down(b)])).toEqual([A, B]);
});

test('it loses a Proxy entry, and gains none that it did not have', () => {
  expect(ips(publishedBy(a, proxyB), [a, down(proxyB)])).toEqual([A]);
  expect(ips(publishedBy(a), [a, down(b)])).toEqual([A]);
});

test('it keeps its entry though its Lease cannot be read', () => {
  const unreadable = { ...b, content: { ...b.content, table: undefined } };
  expect(ips(publishedBy(a, b), [a, down(unreadable)])).toEqual([A, B]);
});

test('under Local it needs an endpoint of that Service that takes traffic', () => {
  const local = { ...publishedBy(a, b), externalTrafficPolicy: 'Local' };
  const withPod = (endpoint = {}, more = {}) =>
    ips(
      local,
      [a, down(b)],
      [slice('web', [{ address: '10.42.0.1', nodeName: 'b', ...endpoint }], more)],
    );
  expect(withPod()).toEqual([A, B]);
  expect(withPod({ ready: false, terminating: true })).toEqual([A, B]);
  expect(withPod({ ready: false, serving: false })).toEqual([A]);
  expect(withPod({ nodeName: 'a' })).toEqual([A]);
  expect(withPod({}, { namespace: 'other' })).toEqual([A]);
  expect(withPod({}, { proxyName: 'other' })).toEqual([A]);
});

test('it leaves a Service that turns to Proxy', () => {
  expect(ips(publishedBy(a, b), [proxyA, down(b)])).toEqual([A]);
});

test('it leaves a Service that gains a port, which nobody has checked there', () => {
  const service = publishedBy(a, b);
  expect(ips({ ...service, ports: [...service.ports, tcp(22, 'ssh')] }, [a, down(b)])).toEqual([A]);
});

test('its ExternalIP still keeps InternalIPs off the list', () => {
  const edge = vip('b', at(B), at('203.0.113.1', { external: true }));
  expect(ips(publishedBy(a, edge), [a, down(edge)])).toEqual(['203.0.113.1']);
});

test('Nodes are asked about only while one in its grace period has a VIP entry', () => {
  expect(nodesInGrace([a, down(b)], [publishedBy(a, b)])).toEqual(['b']);
  expect(nodesInGrace([a, down(b)], [publishedBy(a, proxyB)])).toEqual([]);
  expect(nodesInGrace([a, { ...down(b), inGrace: false }], [publishedBy(a, b)])).toEqual([]);
});
