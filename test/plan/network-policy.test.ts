// What the policies mean is in network-policy-property.test.ts. These are the cases around that.
import { describe, expect, test } from 'vitest';
import { renderExplanation } from '../../src/cli/text/explanation.ts';
import { plain } from '../../src/cli/text/layout.ts';
import { renderPlan } from '../../src/cli/text/overview.ts';
import { inRanges, parseCidrs } from '../../src/model/cidr.ts';
import { relayedServices } from '../../src/plan/output/listeners.ts';
import { checkSource } from '../../src/plan/output/source-check.ts';
import { Planner } from '../../src/plan/planner.ts';
import { Field } from '../../src/sources/objects/field.ts';
import { readSlice } from '../../src/sources/objects/slice.ts';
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

/** The Service `web`, with a slice that Kubernetes's controller made. */
const selected = (endpoints: any[]) => [
  service('web', { selector: 'app=web' }),
  slice('web', endpoints, { fromSelector: true }),
];

const spread = (length: number) => Array.from({ length }, (_, at) => `${2000 + at}:db8::1/128`);

function judged(objects: any[], endpoints: any[] = [local()], given: any = {}) {
  const result = planned(given.objects ?? [service('web'), slice('web', endpoints)], {
    options: { networkPolicy: 'on', ...given.options },
    snapshot: { networkPolicy: policyObjects(objects), ...given.snapshot },
  });
  const reaching = (address = POD_IP, clients = EVERYONE) => {
    const ranges = result.pools('web')[0].allowedClients?.[address];
    return clients.filter((client) => !ranges || inRanges(parseCidrs(ranges), client));
  };
  return {
    ...result,
    reaching,
    from: (ip: string) => checkSource(result.of('web'), ip, result.report.localAddresses),
  };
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
    [
      'a pod of another node',
      { ...local(), address: '10.42.1.5', nodeName: 'n2' },
      'only the pods',
    ],
    ['a hostNetwork pod', local('web', '192.0.2.10'), "nothing on the host's own network"],
    ['an address that is no pod', { address: '203.0.113.4', nodeName: 'n1' }, 'only the pods'],
  ])('%s is not, and --from says why', (_, endpoint, why) => {
    const onHost = pod('web', ['192.0.2.10'], APP, { hostNetwork: true });
    const { reaching, from } = judged([networkPolicy('deny', {}, []), onHost], [endpoint]);
    expect(reaching(endpoint.address)).toEqual(EVERYONE);
    expect(from(STRANGER).message).toContain(
      `not judged for ${endpoint.address}:8080: svclb judges ${why}`,
    );
  });

  test("a hand-made endpoint is judged by the pod at its address, in that pod's namespace", () => {
    const theirs = [
      networkPolicy('deny', {}, [], 'db'),
      pod('db', [POD_IP], {}, { namespace: 'db' }),
    ];
    expect(judged(theirs, [POD_IP]).reaching()).toEqual(CLOSED);
    const { from } = judged([theirs[1]], [POD_IP], { options: { namespace: 'default' } });
    expect(from(STRANGER).message, 'its policies are not read').toMatch(/not judged.*namespace/);
  });

  test('a hand-made endpoint with a stale name is judged by the pod at its address', () => {
    expect(judged([ONLY_OFFICE, WEB_POD], [local('gone')]).reaching()).toEqual(GUARDED);
  });

  test("a targetRef in another namespace falls under that namespace's policies", () => {
    const targetRef = { kind: 'Pod', namespace: 'db', name: 'db' };
    const object = {
      metadata: { name: 'web', labels: { 'kubernetes.io/service-name': 'web' } },
      ports: [{ port: 8080 }],
      endpoints: [{ addresses: [POD_IP], nodeName: 'n1', targetRef }],
    };
    const objects = [service('web'), readSlice(new Field(object))];
    const reaching = (...theirs: object[]) => judged(theirs, [], { objects }).reaching();
    const open = networkPolicy('open', {}, [{}], 'db');
    expect(reaching(open, pod('db', [POD_IP], {}, { namespace: 'db' }))).toEqual(EVERYONE);
    expect(reaching(open), 'its labels are not known').toEqual(CLOSED);
    expect(reaching(ONLY_OFFICE)).toEqual(EVERYONE);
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
    const objects = selected([local(named)]);
    expect(judged([ONLY_OFFICE, ...pods], [], { objects }).reaching()).toEqual(CLOSED);
  });

  test('and says what a backend waits for, without blaming a policy', () => {
    const { findings, from } = judged([networkPolicy('unrelated', { app: 'other' }, [])]);
    expect(findings('web').map(({ message }) => message)).toEqual([
      expect.stringMatching(/^Where a NetworkPolicy might guard .* targetRef/),
    ]);
    expect(from(OFFICE).next).toContain('EndpointSlice');
    expect(judged([ONLY_OFFICE, WEB_POD, pod('old', [POD_IP])]).from(OFFICE).message).toContain(
      'only one pod at that address',
    );
  });

  test.each([
    ['a hand-made endpoint', 'db', [service('web'), slice('web', [POD_IP])], CLOSED],
    ["a pod in the policy's namespace", 'default', selected([local()]), CLOSED],
    ['no pod in another namespace', 'db', selected([local()]), EVERYONE],
    ['no pod of another node', 'default', selected([{ ...local(), nodeName: 'n2' }]), EVERYONE],
  ])('while the pods are not listed, for %s', (_, guarded, objects, clients) => {
    const known = policyObjects([networkPolicy('deny', {}, [], guarded)]);
    const snapshot = { networkPolicy: { ...known, podsUnlisted: true } };
    const { reaching, from } = judged([], [], { objects, snapshot });
    expect(reaching()).toEqual(clients);
    expect(from(OFFICE).message.includes("listed this node's pods")).toBe(clients === CLOSED);
  });

  const hosts = (second: number, length: number) =>
    fromBlocks(...Array.from({ length }, (_, at) => `11.${second}.${at >> 8}.${at & 255}/32`));
  test.each([
    ['two policies', [hosts(0, 5000), hosts(1, 5001)]],
    ['one block', [{ from: [{ ipBlock: { cidr: '::/0', except: spread(750) } }] }]],
  ])('for a backend that gets too many ranges from %s, and names the cause', (_, rules) => {
    const policies = rules.map((rule, at) => networkPolicy(`long-${at}`, APP, [rule]));
    const { reaching, holding, from } = judged([...policies, ONLY_OFFICE, WEB_POD]);
    expect(reaching()).toEqual(CLOSED);
    const cause = expect.stringContaining('over 10000 ranges');
    expect(holding('web').warnings).toMatchObject([{ message: cause }]);
    expect(from(OFFICE)).toMatchObject({ message: cause, next: expect.stringContaining('fewer') });
  });

  test('but not for 10,000 ranges, however often they are listed', () => {
    const policies = ['a', 'b'].map((name) => networkPolicy(name, APP, [hosts(0, 10_000)]));
    const { reaching } = judged([...policies, WEB_POD]);
    expect(reaching(POD_IP, ['11.0.0.1', STRANGER])).toEqual(['11.0.0.1']);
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
    nextKind: 'prose',
  });
});

test("the warning speaks of this node's pods, in the same words on every node", () => {
  const endpoints = [local(), { address: '10.42.1.5', nodeName: 'n2' }];
  const { holding } = judged([networkPolicy('deny', {}, []), WEB_POD], endpoints);
  const [{ message }] = holding('web').warnings;
  expect(message).toContain("may reach this node's pods");
  expect(message).not.toContain('n1');
});

test.each([THIS_HOST, '127.0.0.1'])('--from says that %s is always admitted', (ip) => {
  const { message } = judged([networkPolicy('deny', {}, []), WEB_POD]).from(ip);
  expect(message).toContain('This host is always admitted');
  expect(message).not.toContain('passes');
});

test('no ipBlock is advised for a client that is a pod, or for a policy that cannot be read', () => {
  expect(judged([ONLY_OFFICE, WEB_POD, pod('job', [OTHER_IP])]).from(OTHER_IP).next).toBe(
    'add an ingress rule that selects the pod default/job to default/office',
  );
  const { from, holding } = judged([networkPolicy('odd', APP, [{ from: [{}] }]), WEB_POD]);
  for (const said of [from(OFFICE), holding('web').warnings]) {
    expect(JSON.stringify(said)).toContain('cannot read default/odd');
    expect(JSON.stringify(said)).not.toContain('ipBlock');
  }
});

test('an unchanged policy is matched against a pod once, until its labels change', () => {
  const planner = new Planner({ ...ON_NODE, networkPolicy: 'on' });
  const rule = { from: Array(100).fill({ namespaceSelector: {} }) };
  let known = policyObjects([networkPolicy('peers', APP, [rule]), WEB_POD, namespace('default')]);
  let matches = 0;
  for (const peer of known.policies[0].ingress[0].from) {
    Object.defineProperty(peer, 'pods', { get: () => (matches++, []) });
  }
  const objects = selected([local()]);
  const matchesAfter = (...added: object[]) => {
    const { policies, pods } = policyObjects(added);
    known = {
      ...known,
      policies: [...known.policies, ...policies],
      pods: [...known.pods, ...pods],
    };
    planner.plan(snapshotOf(objects, { networkPolicy: known }), HOST);
    return matches;
  };
  expect(matchesAfter()).toBe(1);
  expect(matchesAfter(networkPolicy('other', { app: 'other' }, []))).toBe(1);
  expect(matchesAfter(pod('job', [OTHER_IP]))).toBe(2);
  known.namespaces = policyObjects([namespace('default', { team: 'a' })]).namespaces;
  expect(matchesAfter()).toBe(4);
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
