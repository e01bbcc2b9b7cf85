// @module-tag slow
// The planner's ranges, against an evaluator that follows the API's reference one client at a time.
import { BlockList, isIPv6 } from 'node:net';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { AddressSet } from '../../src/dataplane/policy/address-set.ts';
import { relayedServices } from '../../src/plan/output/listeners.ts';
import { checkSource } from '../../src/plan/output/source-check.ts';
import { Planner } from '../../src/plan/planner.ts';
import { HOST, ON_NODE, planned, service, slice, snapshotOf, tcp, udp } from './fixtures.ts';
import { namespace, pod, policyObjects } from './policy-fixtures.ts';

const NAMESPACES = ['a', 'b'];
const HOST_ADDRESSES = HOST.addresses.map(({ address }) => address);
const addressesOf = (index: number) => [`10.42.0.${index + 2}`, `fd00:42::${index + 2}`];
const CLIENTS = [
  ...HOST_ADDRESSES,
  ...[0, 1, 2, 3].flatMap(addressesOf),
  ...[0, 50, 51, 63, 64, 127, 128, 255].map((last) => `192.0.2.${last}`),
  ...['::50', '::51', '::8000', ':1::', ':0:8000::1'].map((rest) => `2001:db8${rest}`),
  '0.0.0.1',
  '255.255.255.254',
];
const PORTS = [tcp(80, 'p0'), tcp(81, 'p1'), udp(80, 'p2'), udp(82, 'p3')];

const optional = <T>(value: fc.Arbitrary<T>) => fc.option(value, { nil: undefined, freq: 3 });
const few = <T>(item: fc.Arbitrary<T>, maxLength = 2) => fc.array(item, { maxLength });
const key = fc.constantFrom('app', 'constructor');
const value = fc.constantFrom('x', 'y', '');
const labels = fc.dictionary(key, value, { maxKeys: 2 });
const selector = fc.record({
  matchLabels: fc.oneof(fc.constant(undefined), fc.dictionary(key, value, { maxKeys: 1 })),
  matchExpressions: few(
    fc.oneof(
      fc.record({
        key,
        operator: fc.constantFrom('In', 'NotIn'),
        values: fc.array(value, { minLength: 1, maxLength: 2 }),
      }),
      fc.record({ key, operator: fc.constantFrom('Exists', 'DoesNotExist') }),
    ),
    1,
  ),
});
const cidr = fc.constantFrom(...CLIENTS).chain((address) => {
  const prefix = fc.integer({ min: 0, max: isIPv6(address) ? 128 : 32 });
  return prefix.map((length) => `${address}/${length}`);
});
const peer = fc.oneof(
  fc.record({ ipBlock: fc.record({ cidr, except: optional(few(cidr, 3)) }) }),
  fc.record({ podSelector: selector }),
  fc.record({ namespaceSelector: selector, podSelector: optional(selector) }),
);
const protocol = fc.constantFrom(undefined, 'TCP', 'UDP', 'SCTP');
const portNumber = fc.integer({ min: 79, max: 82 });
const portName = fc.constantFrom('http', 'dns');
const policyPort = fc.oneof(
  fc.record({ protocol, port: optional(fc.oneof(portNumber, portName)) }),
  fc.record({ protocol, port: fc.constantFrom(79, 80, 81), endPort: fc.constantFrom(81, 82) }),
);
const policySpec = fc.record({
  podSelector: selector,
  policyTypes: fc.constantFrom(undefined, ['Ingress'], ['Egress'], ['Egress', 'Ingress']),
  ingress: optional(
    few(fc.record({ from: optional(few(peer)), ports: optional(few(policyPort)) })),
  ),
});
const podFields = fc.record({
  namespace: fc.constantFrom(...NAMESPACES),
  labels,
  phase: fc.constantFrom('Running', 'Running', 'Running', 'Succeeded'),
  ports: few(fc.record({ name: portName, protocol, containerPort: portNumber })),
});

const world = fc
  .record({
    policies: few(fc.tuple(fc.constantFrom(...NAMESPACES), policySpec), 4),
    pods: fc.array(podFields, { minLength: 4, maxLength: 4 }),
    namespaces: fc.tuple(labels, labels),
  })
  .map(({ policies, pods, namespaces }) => ({
    policies: policies.map(([inNamespace, spec], index) => ({
      kind: 'NetworkPolicy',
      metadata: { name: `policy-${index}`, namespace: inNamespace },
      spec,
    })),
    // The first is the Service's pod.
    pods: pods.map(({ labels: own, ...more }, index) =>
      pod(`pod-${index}`, addressesOf(index), own, {
        ...more,
        ...(index === 0 && { namespace: 'a', phase: 'Running' }),
      }),
    ),
    namespaces: NAMESPACES.map((name, index) => namespace(name, namespaces[index])),
  }));

function matches({ matchLabels = {}, matchExpressions = [] }: any, object: any): boolean {
  const has = new Map(Object.entries(object.metadata.labels));
  return (
    Object.entries(matchLabels).every(([name, wanted]) => has.get(name) === wanted) &&
    matchExpressions.every(({ key: name, operator, values }) => {
      if (operator === 'In') return values.includes(has.get(name));
      if (operator === 'NotIn') return !values.includes(has.get(name));
      return has.has(name) === (operator === 'Exists');
    })
  );
}

function inBlock(block: string, client: string): boolean {
  const [address, prefix] = block.split('/');
  if (isIPv6(address) !== isIPv6(client)) return false;
  const [list, family] = [new BlockList(), isIPv6(client) ? 'ipv6' : 'ipv4'] as const;
  list.addSubnet(address, Number(prefix), family);
  return list.check(client, family);
}

function isAdmitted({ policies, pods, namespaces }: any, client: string, to: any): boolean {
  const [target] = pods;
  const isolating = policies.filter(
    ({ metadata, spec }) =>
      metadata.namespace === target.metadata.namespace &&
      (spec.policyTypes ?? ['Ingress']).includes('Ingress') &&
      matches(spec.podSelector, target),
  );
  if (isolating.length === 0 || HOST_ADDRESSES.includes(client)) return true;

  const source = pods.find(
    ({ status }) => status.phase === 'Running' && status.podIPs.some(({ ip }) => ip === client),
  );
  const isFrom = ({ ipBlock, podSelector = {}, namespaceSelector }: any): boolean => {
    if (ipBlock) {
      return inBlock(ipBlock.cidr, client) && !ipBlock.except?.some((it) => inBlock(it, client));
    }
    if (source === undefined || !matches(podSelector, source)) return false;
    const home = namespaces.find(({ metadata }) => metadata.name === source.metadata.namespace);
    return namespaceSelector
      ? matches(namespaceSelector, home)
      : source.metadata.namespace === target.metadata.namespace;
  };
  const isOfProtocol = (entry: any) => (entry.protocol ?? 'TCP') === to.protocol;
  const isTo = (entry: any): boolean => {
    if (!isOfProtocol(entry)) return false;
    if (typeof entry.port === 'string') {
      return target.spec.containers[0].ports.some(
        (own) => own.name === entry.port && isOfProtocol(own) && own.containerPort === to.port,
      );
    }
    if (entry.endPort) return entry.port <= to.port && to.port <= entry.endPort;
    return entry.port === undefined || entry.port === to.port;
  };
  return isolating
    .flatMap(({ spec }) => spec.ingress ?? [])
    .some(
      ({ from = [], ports = [] }) =>
        (from.length === 0 || from.some(isFrom)) && (ports.length === 0 || ports.some(isTo)),
    );
}

// The Service's own port numbers differ from the pod's, which are those that count.
const SERVICE = [
  service('web', {
    namespace: 'a',
    families: ['IPv4', 'IPv6'],
    ports: PORTS.map((port) => ({ ...port, port: port.port + 1 })),
  }),
  ...addressesOf(0).map((address) =>
    slice('web', [{ address, nodeName: 'n1', pod: 'pod-0' }], {
      namespace: 'a',
      name: address,
      ports: PORTS,
    }),
  ),
];
const OPTIONS = { networkPolicy: 'on' };
const objectsOf = (given: object) => policyObjects(Object.values(given).flat());

test('the ranges, and --from, admit exactly the clients that the specification admits', () => {
  const seen = { admitted: 0, denied: 0 };
  const agrees = (given) => {
    const snapshot = { networkPolicy: objectsOf(given) };
    const { pools, of } = planned(SERVICE, { options: OPTIONS, snapshot });
    expect(pools('web')).toHaveLength(PORTS.length * 2);
    for (const pool of pools('web')) {
      const [backend] = pool.backends;
      const ranges = pool.allowedClients?.[backend.address];
      const allowed = ranges && new AddressSet(ranges);
      const to = { port: backend.port, protocol: pool.protocol };
      const expected = CLIENTS.filter((client) => isAdmitted(given, client, to));
      expect(CLIENTS.filter((client) => allowed?.has(client) ?? true)).toEqual(expected);
      if (ranges) seen.admitted += expected.length - HOST_ADDRESSES.length;
      seen.denied += CLIENTS.length - expected.length;
    }
    for (const client of CLIENTS) {
      const denied = PORTS.filter((to) => !isAdmitted(given, client, to));
      const { admitted, deniedPorts = [] } = checkSource(of('web'), client);
      expect([admitted, deniedPorts]).toEqual([
        denied.length < PORTS.length,
        denied.map((to) => `${to.port + 1}/${to.protocol}`),
      ]);
    }
  };
  fc.assert(fc.property(world, agrees), { seed: 1, numRuns: 600 });
  expect(Math.min(seen.admitted, seen.denied), 'both outcomes were tried').toBeGreaterThan(500);
}, 120_000);

test('a planner that has seen other policies plans as a new one does', () => {
  const options = { ...ON_NODE, ...OPTIONS };
  const veteran = new Planner(options);
  const agrees = (given) => {
    const snapshot = snapshotOf(SERVICE, { networkPolicy: objectsOf(given) });
    const [plan, fresh] = [veteran, new Planner(options)].map((it) => it.plan(snapshot, HOST));
    expect([plan, relayedServices(plan)]).toEqual([fresh, relayedServices(fresh)]);
  };
  fc.assert(fc.property(world, agrees), { seed: 1, numRuns: 300 });
});
