// What svclb does about NetworkPolicy while it lacks a right, a pod's labels or the API server.
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { type Cluster, type Host, type LabNode, ref, startCluster } from '../lab/index.ts';
import {
  askTcp,
  fromBlocks,
  keepAsking,
  networkPolicy,
  onCleanup,
  runSvclb,
  service,
  slice,
  tempDir,
  waitFor,
} from '../support/index.ts';
import { addPodOf, at, selecting } from './serving.ts';
import { middlebox } from './watch-support.ts';

const ONLY_OFFICE = networkPolicy('office', { app: 'web' }, [fromBlocks('192.0.2.50/32')]);
const ALL_RIGHTS = {
  networkpolicies: ['list', 'watch'],
  pods: ['list', 'watch'],
  namespaces: ['list', 'watch'],
};

let cluster: Cluster;
let node: LabNode;
let office: Host;
let stranger: Host;

beforeAll(async () => {
  cluster = await startCluster({ audit: true });
  node = await cluster.addNode('n1');
  [office, stranger] = [await cluster.lan.addHost(50), await cluster.lan.addHost(51)];
  await cluster.api.create(selecting('web', 80));
  await addPodOf('web', node);
});

const ask = (on: Host, port = 80) => askTcp(at(node.ipv4, port), { on });
/** What the office, the stranger and the node itself get. */
const answers = () => Promise.all([office, stranger, node].map((on) => ask(on)));

async function add(...objects: any[]) {
  await cluster.api.create(objects);
  onCleanup(() => Promise.allSettled(objects.map((object) => cluster.api.delete(object))));
}

const snapshotIn = (folder: string) =>
  waitFor('the snapshot', () =>
    readdirSync(folder)
      .map((name) => join(folder, name))
      .find((name) => name.endsWith('.json')),
  );

/** Runs svclb under `ONLY_OFFICE` until it has saved its snapshot, and kills it. */
async function crashedUnderPolicy(flags: string[]) {
  const folder = tempDir();
  const start = () => node.startSvclb([...flags, '--state-dir', folder], { ready: false });
  await add(ONLY_OFFICE);
  const first = await start();
  const path = await snapshotIn(folder);
  await first.kill();
  return { start, path };
}

/** Makes a saved snapshot like one of version 0.1. */
function dropVerdicts(path: string) {
  const saved = JSON.parse(readFileSync(path, 'utf8'));
  delete saved.snapshot.networkPolicy;
  writeFileSync(path, JSON.stringify(saved));
}

/** An account with these rights beside those to Services, and the flags that run svclb as it. */
async function account(name: string, rights: Record<string, string[]>) {
  const { api } = cluster;
  const token = await api.create(ref('ServiceAccount', name)).then(() => api.token(name));
  const user = `system:serviceaccount:default:${name}`;
  const grant = async (granted: Record<string, string[]>) => {
    const always = {
      services: ['list', 'watch'],
      endpointslices: ['list', 'watch'],
      nodes: ['list', 'watch'],
    };
    const rules = Object.entries({ ...always, ...granted }).map(([resource, verbs]) => ({
      apiGroups: ['*'],
      resources: [resource],
      verbs,
    }));
    await api.apply({ ...ref('ClusterRole', name), metadata: { name }, rules });
    await waitFor('the rights to apply', async () => {
      const spec = { user, resourceAttributes: { resource: 'pods', verb: 'list' } };
      const path = '/apis/authorization.k8s.io/v1/subjectaccessreviews';
      const { status } = await api.request('POST', path, { spec });
      return status.allowed === 'pods' in granted;
    });
  };
  await api.create({
    ...ref('ClusterRoleBinding', name),
    roleRef: { apiGroup: 'rbac.authorization.k8s.io', kind: 'ClusterRole', name },
    subjects: [{ kind: 'ServiceAccount', name, namespace: 'default' }],
  });
  await grant(rights);
  const box = await middlebox(cluster, node);
  const kubeconfig = cluster.writeKubeconfig({ server: box.server, user: { token } });
  const podWatches = (stage: string) =>
    cluster
      .auditLog()
      .filter((event) => event.user.username === user && event.stage === stage)
      .filter(({ requestURI }) =>
        /^\/api\/v1\/pods\?.*spec\.nodeName%3Dn1.*watch/.test(requestURI),
      );
  return { grant, box, podWatches, flags: ['--kubeconfig', kubeconfig, '--no-publish'] };
}

test.each([
  ['networkpolicies', ['watch']],
  ['pods', ['list']],
  ['namespaces', ['get']],
])(
  'with the right to %s cut to %s, it binds nothing and names the rule',
  async (resource, verbs) => {
    const { flags, grant } = await account(`lacks-${resource}`, {
      ...ALL_RIGHTS,
      [resource]: verbs,
    });
    const svclb = await node.startSvclb(flags, { ready: false });
    const rule = `resources: [${resource}], verbs: [list, watch]`;
    await expect
      .poll(() => svclb.get('/readyz'))
      .toMatchObject({ status: 503, body: expect.stringContaining(rule) });
    await expect.poll(() => svclb.output).toContain(rule);
    expect(await ask(node)).toBe('refused');
    await grant(ALL_RIGHTS);
    await svclb.ready();
    await expect.poll(() => ask(node)).toBe('web');
  },
);

test('--network-policy off needs none of the rights, and admits everyone', async () => {
  const { flags } = await account('off', {});
  await add(ONLY_OFFICE);
  await node.startSvclb([...flags, '--network-policy', 'off']);
  await expect.poll(answers).toEqual(['web', 'web', 'web']);
});

test('pods are watched only while a served namespace has a policy, whose start refuses nobody', async () => {
  const { flags, podWatches } = await account('lazy', ALL_RIGHTS);
  const egress = networkPolicy('egress', {}, []);
  egress.spec.policyTypes = ['Egress'];
  await add(networkPolicy('elsewhere', {}, [], 'kube-public'), egress);
  await node.startSvclb(flags);
  await expect.poll(answers).toEqual(['web', 'web', 'web']);
  expect(podWatches('ResponseStarted')).toEqual([]);

  const stopAsking = keepAsking(() => ask(office), 1);
  await add(ONLY_OFFICE);
  await expect.poll(answers).toEqual(['web', 'reset', 'web']);
  await expect.poll(() => podWatches('ResponseStarted')).toHaveLength(1);
  await cluster.api.delete(ONLY_OFFICE);
  await expect.poll(answers).toEqual(['web', 'web', 'web']);
  await expect.poll(() => podWatches('ResponseComplete')).toHaveLength(1);
  expect(await stopAsking()).toEqual(['web']);
});

test('the first policy waits for the list of pods, and the endpoints do not', async () => {
  const { flags, grant } = await account('waits', ALL_RIGHTS);
  const svclb = await node.startSvclb(flags);
  await grant({ networkpolicies: ['list', 'watch'], namespaces: ['list', 'watch'] });
  await add(ONLY_OFFICE);
  await expect.poll(async () => (await svclb.report()).source.error).toMatch(/pods.*403/);
  await add(selecting('later', 81, { spec: { selector: { app: 'web' } } }));
  await expect.poll(() => ask(office, 81)).toBe('web');
  expect(await answers()).toEqual(['web', 'web', 'web']);
  await grant(ALL_RIGHTS);
  await expect.poll(answers).toEqual(['web', 'reset', 'web']);
});

test('a later 403 keeps the last verdicts, and a new pod gets no client until it is known', async () => {
  const { flags, grant, box } = await account('later', ALL_RIGHTS);
  await add(ONLY_OFFICE);
  const svclb = await node.startSvclb(flags);
  await grant({});
  box.close();
  box.open();
  await expect.poll(async () => (await svclb.report()).source.error).toContain('403');
  expect(await answers()).toEqual(['web', 'reset', 'web']);
  expect((await svclb.get('/readyz')).status).toBe(200);

  await add(selecting('new', 82));
  const pod = await addPodOf('new', node);
  onCleanup(() => pod.delete());
  await expect.poll(() => ask(node, 82)).toBe('new');
  expect(await ask(office, 82)).toBe('reset');
  await grant(ALL_RIGHTS);
  await expect.poll(() => ask(office, 82)).toBe('new');
});

test("a hand-made endpoint does not lead past another namespace's policy", async () => {
  const pod = await node.addPod('db', { namespace: 'kube-public' });
  onCleanup(() => pod.delete());
  await add(
    networkPolicy('deny', {}, [], 'kube-public'),
    service('side', 83),
    slice('side', 8080, [pod.ipv4]),
  );
  await node.startSvclb(['--no-publish']);
  expect([await ask(stranger, 83), await ask(node, 83)]).toEqual(['reset', 'db']);
});

test.each([
  ['a hand-made slice beside a selector', 84],
  ['a Service with no selector', 85],
  ["a namespace's first Service", 86],
])('%s waits for the pods under an old policy, and is then judged', async (_, port) => {
  const [name, namespace] = [`late-${port}`, 'kube-public'];
  const { flags, grant } = await account(name, ALL_RIGHTS);
  const pod = await addPodOf(name, node, name, { namespace });
  onCleanup(() => pod.delete());
  await add(networkPolicy('office', {}, [fromBlocks('192.0.2.50/32')], namespace));
  if (port === 84) await add(selecting(name, port, { spec: { selector: { app: 'none' } } }));
  await node.startSvclb(flags);
  await grant({ networkpolicies: ['list', 'watch'], namespaces: ['list', 'watch'] });
  if (port === 85) await add(service(name, port));
  await add(port === 86 ? selecting(name, port, { namespace }) : slice(name, 8080, [pod.ipv4]));
  await expect.poll(() => ask(node, port)).toBe(name);
  expect([await ask(office, port), await ask(stranger, port)]).toEqual(['reset', 'reset']);
  expect(await answers()).toEqual(['web', 'web', 'web']);
  await grant(ALL_RIGHTS);
  await expect.poll(() => ask(office, port)).toBe(name);
  expect(await ask(stranger, port)).toBe('reset');
});

test.each([
  ['verdicts', 'web'],
  ['none', 'reset'],
])('without a right, a snapshot with %s is served and the rule is named', async (has, answer) => {
  const { flags, grant } = await account(`restart-${has}`, ALL_RIGHTS);
  const { start, path } = await crashedUnderPolicy(flags);
  if (has === 'none') dropVerdicts(path);
  await grant({ networkpolicies: ['list', 'watch'], namespaces: ['list', 'watch'] });
  const svclb = await start();
  await expect.poll(answers).toEqual([answer, 'reset', 'web']);
  const rule = 'resources: [pods], verbs: [list, watch]';
  await expect
    .poll(() => svclb.get('/readyz'))
    .toMatchObject({ status: 503, body: expect.stringContaining(rule) });
  await expect.poll(() => svclb.output).toContain(rule);
  const { stdout } = await runSvclb(
    ['explain', 'web', '--from', office.ipv4, '--admin', svclb.admin],
    { on: node },
  );
  expect(stdout.replace(/\s+/g, ' ')).toContain(rule);
  expect(stdout).toContain(has === 'none' ? 'not admitted' : ': admitted');
});

test('the saved snapshot holds the verdicts, and one with none admits only this host', async () => {
  const { flags, box } = await account('saved', ALL_RIGHTS);
  const { start, path } = await crashedUnderPolicy(flags);
  box.close();
  const second = await start();
  await expect.poll(answers).toEqual(['web', 'reset', 'web']);
  await second.kill();

  dropVerdicts(path);
  await start();
  await expect.poll(answers).toEqual(['reset', 'reset', 'web']);
  box.open();
  await expect.poll(answers).toEqual(['web', 'reset', 'web']);
});
