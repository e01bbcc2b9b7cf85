// What the policies mean is in network-policy-property.test.ts. These are the cases around that.
import { describe, expect, test } from 'vitest';
import { renderExplanation } from '../../src/cli/explanation.ts';
import { plain } from '../../src/cli/layout.ts';
import { renderPlan } from '../../src/cli/overview.ts';
import { inRanges, parseCidrs } from '../../src/model/cidr.ts';
import { relayedServices } from '../../src/plan/output/listeners.ts';
import { checkSource } from '../../src/plan/output/source-check.ts';
import { Planner } from '../../src/plan/planner.ts';
import { fromBlocks, networkPolicy } from '../support/index.ts';
import { HOST, LOCAL, ON_NODE, planned, service, slice, snapshotOf, tcp, udp } from './fixtures.ts';
import { namespace, pod, policyObjects } from './policy-fixtures.ts';

const [OFFICE, STRANGER, THIS_HOST] = ['192.0.2.50', '192.0.2.51', '198.51.100.7'];
const [POD_IP, OTHER_IP] = ['10.42.0.5', '10.42.0.6'];
const APP = { app: 'web' };
const local = (name = 'web', address = POD_IP) => ({ address, nodeName: 'n1', pod: name });
const WEB_POD = pod('web', [POD_IP], APP);
const ONLY_OFFICE = networkPolicy('office', APP, [fromBlocks(`${OFFICE}/32`)]);
const [EVERYONE, GUARDED, CLOSED] = [
  [THIS_HOST, OFFICE, STRANGER],
  [THIS_HOST, OFFICE],
  [THIS_HOST],
];

function judged(objects: any[], endpoints: any[] = [local()], given: any = {}) {
  const result = planned(given.objects ?? [service('web'), slice('web', endpoints)], {
    options: { networkPolicy: 'on', ...given.options },
    snapshot: { networkPolicy: policyObjects(objects), ...given.snapshot },
  });
  const reaching = (address = POD_IP, clients = EVERYONE) => {
    const ranges = result.pools('web')[0].allowedClients?.[address];
    return clients.filter((client) => !ranges || inRanges(parseCidrs(ranges), client));
  };
  return { ...result, reaching, from: (ip: string) => checkSource(result.of('web'), ip) };
}

describe('which endpoints are judged', () => {
  test('each backend has a verdict of its own', () => {
    const objects = [ONLY_OFFICE, WEB_POD, pod('canary', [OTHER_IP])];
    const { reaching, from } = judged(objects, [local(), local('canary', OTHER_IP)]);
    expect([reaching(), reaching(OTHER_IP)]).toEqual([GUARDED, EVERYONE]);
    expect(from(STRANGER)).toMatchObject({
      admitted: true,
      message: expect.stringContaining(
        `kept from ${POD_IP}:8080 by the NetworkPolicy default/office`,
      ),
    });
  });

  test.each([
    ['a pod of another node', { ...local(), address: '10.42.1.5', nodeName: 'n2' }],
    ['a hostNetwork pod', local('web', '192.0.2.10')],
    ['an address that is no pod', { address: '203.0.113.4', nodeName: 'n1' }],
  ])('%s is not, and --from says so', (_, endpoint) => {
    const onHost = pod('web', ['192.0.2.10'], APP, { hostNetwork: true });
    const { reaching, from } = judged([networkPolicy('deny', {}, []), onHost], [endpoint]);
    expect(reaching(endpoint.address)).toEqual(EVERYONE);
    expect(from(STRANGER).message).toContain(`not judged for ${endpoint.address}:8080`);
  });

  test("a hand-made endpoint is judged by the pod at its address, in that pod's namespace", () => {
    const theirs = [
      networkPolicy('deny', {}, [], 'db'),
      pod('db', [POD_IP], {}, { namespace: 'db' }),
    ];
    expect(judged(theirs, [POD_IP]).reaching()).toEqual(CLOSED);
    const { from } = judged([theirs[1]], [POD_IP], { options: { namespace: 'default' } });
    expect(from(STRANGER).message, 'its policies are not read').toContain('not judged');
  });

  test('a pod that only keeps its UDP flows is', () => {
    const ports = [udp(53)];
    const endpoints = [{ ...local(), ready: false, terminating: true }, '10.42.1.5'];
    const objects = [service('web', { ports }), slice('web', endpoints, { ports })];
    expect(judged([ONLY_OFFICE, WEB_POD], [], { objects }).reaching()).toEqual(GUARDED);
  });

  test("under preserve, a client that this node's pod denies gets no other", () => {
    const endpoints = [local(), { address: '10.42.1.5', nodeName: 'n2' }];
    const options = { clientAddress: 'preserve' };
    const { backendsAt, reaching, from } = judged([ONLY_OFFICE, WEB_POD], endpoints, { options });
    expect([backendsAt('web', '192.0.2.10'), reaching()]).toEqual([[POD_IP], GUARDED]);
    expect(from(STRANGER).admitted).toBe(false);
  });

  test('a pod that two slices give different ports admits nobody whom one of them denies', () => {
    const policy = networkPolicy('two', APP, [
      fromBlocks(`${OFFICE}/32`),
      { ...fromBlocks(`${STRANGER}/32`), ports: [{ port: 9090 }] },
    ]);
    const second = slice('web', [local()], { name: 'web-2', ports: [tcp(9090)] });
    const objects = [service('web'), slice('web', [local()]), second];
    expect(judged([policy, WEB_POD], [], { objects }).reaching()).toEqual(GUARDED);
  });

  test.each([
    ['--network-policy off', { options: { networkPolicy: 'off' } }],
    ['local mode', { options: LOCAL }],
    ['manifests', { snapshot: { origin: 'manifests', networkPolicy: undefined } }],
  ])('none is with %s', (_, given) => {
    const { reaching, of } = judged([ONLY_OFFICE, WEB_POD], [local()], given);
    expect([reaching(), of('web').ports[0].guards]).toEqual([EVERYONE, undefined]);
  });
});

describe('it fails closed', () => {
  test('for a pod whose labels are not known, if its namespace has a policy', () => {
    const { reaching, from, codes } = judged([ONLY_OFFICE]);
    expect(reaching()).toEqual(CLOSED);
    expect(from(OFFICE)).toMatchObject({
      admitted: false,
      message: expect.stringContaining("knows the pod's labels"),
    });
    expect(codes('web')).toEqual(['GuardedByPolicy']);
    expect(judged([networkPolicy('deny', {}, [], 'other')]).reaching()).toEqual(EVERYONE);
  });

  test.each([
    ['the endpoint is newer than the pods', [pod('old', [POD_IP])], 'web'],
    ['the pods are newer than the endpoint', [WEB_POD], 'old'],
    ['both pods show it', [pod('old', [POD_IP]), WEB_POD], 'old'],
  ])('for a reused address, where %s', (_, pods, named) => {
    expect(judged([ONLY_OFFICE, ...pods], [local(named)]).reaching()).toEqual(CLOSED);
  });

  test("for a client whose address two pods show, or whose namespace's labels are not known", () => {
    const notBanned = { matchExpressions: [{ key: 'banned', operator: 'DoesNotExist' }] };
    const policy = networkPolicy('peers', APP, [{ from: [{ namespaceSelector: notBanned }] }]);
    const reaching = (...more: object[]) =>
      judged([policy, WEB_POD, pod('a', [OTHER_IP]), ...more]).reaching(POD_IP, [OTHER_IP]);
    const finished = pod('b', [OTHER_IP], {}, { phase: 'Failed' });
    expect(reaching(namespace('default'), finished)).toEqual([OTHER_IP]);
    expect(reaching(namespace('default'), pod('b', [OTHER_IP]))).toEqual([]);
    expect(reaching()).toEqual([]);
  });

  const holes = Array.from({ length: 1000 }, (_, index) => `2001:db8:${index}::1/128`);
  test.each([
    ['an unknown kind of peer', { from: [{}] }],
    ['a bad CIDR', fromBlocks('everyone')],
    ['too many ranges', { from: [{ ipBlock: { cidr: '::/0', except: holes } }] }],
  ])('for the pods of a policy with %s, and no others', (_, rule) => {
    const objects = [networkPolicy('odd', APP, [rule, {}]), WEB_POD, pod('b', [OTHER_IP])];
    const { reaching } = judged(objects, [local(), local('b', OTHER_IP)]);
    expect([reaching(), reaching(OTHER_IP)]).toEqual([CLOSED, EVERYONE]);
  });

  test('for a saved snapshot that has no policies', () => {
    const snapshot = { networkPolicy: undefined, stale: true };
    const { reaching, findings } = judged([], [POD_IP], { snapshot });
    expect(reaching()).toEqual(CLOSED);
    expect(findings('web')[0].message).toContain('only this host is admitted');
  });
});

test("a sidecar's port has its name, and that of a finished init container has not", () => {
  const policy = networkPolicy('named', APP, [{ ports: [{ port: 'http' }] }]);
  const reaching = (restartPolicy?: string) => {
    const initContainers = [{ restartPolicy, ports: [{ name: 'http', containerPort: 8080 }] }];
    return judged([policy, pod('web', [POD_IP], APP, { initContainers })]).reaching();
  };
  expect([reaching('Always'), reaching()]).toEqual([EVERYONE, CLOSED]);
});

test.each([
  ['nobody', [], true],
  ['every pod', [{ from: [{ namespaceSelector: {} }] }], true],
  ["the bridge's address", [fromBlocks('10.42.0.1/32')], true],
  ["the cluster's pods and this node", [fromBlocks('10.42.0.0/16', '192.0.2.10/32')], true],
  ['everyone, on another port', [{ ports: [{ port: 9090 }] }], true],
  ['one outside address', [fromBlocks(`${OFFICE}/32`)], false],
  ['all of 10.0.0.0/8', [fromBlocks('10.0.0.0/8')], false],
  ['everyone', [{}], false],
])('a published port whose policy admits %s gets a warning or not', (_, ingress, isWarned) => {
  const objects = [networkPolicy('some', APP, ingress), WEB_POD];
  const { warnings } = judged(objects).holding('web');
  expect(warnings.map(({ code }) => code)).toEqual(isWarned ? ['NoOutsideClient'] : []);
  const unpublished = judged(objects, [local()], { options: { publish: false } });
  expect(unpublished.codes('web')).not.toContain('NoOutsideClient');
});

test('plan and explain name the policy, and --from says how to get in', () => {
  const { report, of, from } = judged([ONLY_OFFICE, WEB_POD]);
  const explanation = { ...report, services: [of('web')], running: true } as any;
  for (const text of [renderPlan(report, plain), renderExplanation(explanation, plain)]) {
    expect(text.replace(/\s+/g, ' ')).toMatch(
      / 10\.42\.0\.5:8080 admits 192\.0\.2\.50\/32, .* \(by default\/office\)/,
    );
  }
  expect(renderExplanation(explanation, plain)).toMatch(
    /Admits: +everyone, as far as NetworkPolicy/,
  );
  expect(from(STRANGER)).toEqual({
    admitted: false,
    deniedPorts: ['80/TCP'],
    message: expect.stringContaining('denied by the NetworkPolicy default/office'),
    next: expect.stringContaining(`${STRANGER}/32 to default/office`),
  });
});

test('a change of policy plans anew only the Services whose verdicts change', () => {
  const planner = new Planner({ ...ON_NODE, networkPolicy: 'on' });
  const objects = [
    service('db', { ports: [tcp(5432)] }),
    slice('db', [local('db', OTHER_IP)]),
    service('web'),
    slice('web', [local()]),
  ];
  const db = [pod('db', [OTHER_IP], { app: 'db' }), networkPolicy('db', { app: 'db' }, [])];
  const [before, after] = [[], [ONLY_OFFICE]].map((more) => {
    const snapshot = snapshotOf(objects, {
      networkPolicy: policyObjects([WEB_POD, ...db, ...more]),
    });
    return relayedServices(planner.plan(snapshot, HOST));
  });
  expect(after.map((each, index) => each === before[index])).toEqual([true, false]);
});
