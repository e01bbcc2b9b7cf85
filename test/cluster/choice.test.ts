import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { beforeAll, expect, test } from 'vitest';
import { nameOf } from '../../src/model/object-name.ts';
import { type Cluster, ref, startCluster } from '../lab/index.ts';
import {
  freePort,
  runSvclb,
  service,
  slice,
  startSvclb,
  tempDir,
  tempFile,
} from '../support/index.ts';
import { pastedFlags, troubles } from '../support/paste.ts';

let cluster: Cluster;
let admin: any;
let token: string;

const CLUSTER_IP = { type: 'ClusterIP' };
/** The API refuses an endpoint on loopback, so these Services have none. */
const codes = (report) =>
  troubles(report)
    .map(({ code }) => code)
    .filter((code) => code !== 'NoBackends');
const chosen = (report) => report.services.filter((each) => each.chosen).map(nameOf);

async function addService(namespace: string, name: string, spec: object, labels = {}) {
  await cluster.api.create(
    service(name, [{ port: await freePort() }], { namespace, labels, spec }),
  );
}

/** Its contexts `shop` and `lab` differ in their namespace. */
function kubeconfigOf(user = admin.users[0].user) {
  const contexts = ['shop', 'lab'].map((name) => ({
    name,
    context: { cluster: 'lab', user: 'lab', namespace: name },
  }));
  const config = { ...admin, 'current-context': 'shop', contexts, users: [{ name: 'lab', user }] };
  return tempFile('config', JSON.stringify(config));
}

async function plan(...args: string[]) {
  const { stdout, stderr } = await runSvclb(['plan', ...args, '-o', 'json']);
  expect(stderr).toBe('');
  return JSON.parse(stdout);
}

beforeAll(async () => {
  cluster = await startCluster({ controllers: [], audit: true });
  admin = JSON.parse(readFileSync(await cluster.localKubeconfig(), 'utf8'));
  const { api } = cluster;
  await api.create(
    ...['shop', 'data', 'lab'].map((name) => ref('Namespace', name)),
    ref('ServiceAccount', 'dev'),
  );
  for (const namespace of ['shop', 'data']) {
    const rules = [
      {
        apiGroups: ['', 'discovery.k8s.io'],
        resources: ['services', 'endpointslices'],
        verbs: ['list', 'watch'],
      },
    ];
    await api.create(
      { ...ref('Role', 'dev', namespace), rules },
      {
        ...ref('RoleBinding', 'dev', namespace),
        roleRef: { apiGroup: 'rbac.authorization.k8s.io', kind: 'Role', name: 'dev' },
        subjects: [{ kind: 'ServiceAccount', name: 'dev', namespace: 'default' }],
      },
    );
  }
  token = await api.token('dev');
  await addService('shop', 'web', {}, { tier: 'front' });
  await addService('shop', 'cache', CLUSTER_IP);
  await addService('data', 'cache', CLUSTER_IP);
  await addService('data', 'db', { ...CLUSTER_IP, clusterIP: 'None' }, { tier: 'back' });
});

test('an account with only Roles serves names in their namespaces, and only reads', async () => {
  const svclb = await startSvclb([
    'cache',
    'data/db',
    'late',
    '--kubeconfig',
    kubeconfigOf({ token }),
  ]);
  const report = await svclb.report();
  expect([chosen(report), codes(report)]).toEqual([['data/db', 'shop/cache'], ['NoSuchService']]);
  expect(report.source.error).toBeUndefined();
  const { stdout } = await runSvclb(['explain', 'cache', '--admin', svclb.admin]);
  expect(stdout).toContain('shop/cache (ClusterIP)');

  await addService('shop', 'late', CLUSTER_IP);
  const pods = slice('late', [{ port: 80 }], ['10.42.0.5'], { namespace: 'shop' });
  pods.endpoints[0].targetRef = { kind: 'Pod', name: 'late-0' };
  await cluster.api.create(pods);
  await expect
    .poll(() => svclb.service('shop/late'))
    .toMatchObject({ state: 'serving', ports: [{ via: 'port-forward' }] });
  expect(codes(await svclb.report())).toEqual([]);
  const requests = cluster.auditLog().filter(({ user }) => user.username.endsWith(':dev'));
  expect(new Set(requests.map(({ verb }) => verb))).toEqual(new Set(['list', 'watch']));
});

test('a namespace that the account may not read holds up no other', async () => {
  const report = await plan('cache', 'lab/db', '--kubeconfig', kubeconfigOf({ token }));
  expect(chosen(report)).toEqual(['shop/cache']);
  expect(report.findings).toMatchObject([
    { message: expect.stringMatching(/namespace lab is left out: .*403/) },
  ]);
});

test("a bare name is in -n's namespace, else the context's, with a hint if another named namespace has it", async () => {
  const kubeconfig = ['--kubeconfig', kubeconfigOf()];
  expect(chosen(await plan('cache', '-n', 'data', ...kubeconfig))).toEqual(['data/cache']);
  const [missing] = (await plan('db', 'data/cache', ...kubeconfig)).findings;
  expect(missing.message).toMatch(/no Service shop\/db.*Did you mean data\/db\?/);
  const again = await plan(...pastedFlags(missing.next));
  expect([chosen(again), codes(again)]).toEqual([['data/cache', 'data/db'], []]);
});

test('-l follows the labels as they change', async () => {
  const svclb = await startSvclb(['-l', 'tier,tier notin (front)', '--kubeconfig', kubeconfigOf()]);
  expect(chosen(await svclb.report())).toEqual(['data/db']);
  await cluster.api.patch(ref('Service', 'db', 'data'), { metadata: { labels: { tier: null } } });
  await cluster.api.patch(ref('Service', 'cache', 'data'), { metadata: { labels: { tier: 'a' } } });
  await expect.poll(async () => chosen(await svclb.report())).toEqual(['data/cache']);
});

test.each([[[]], [['-l', 'tier=front']], [['-n', 'lab']], [['web', '-n', 'lab']]])(
  "with %j, a Role in the context's namespace gets -n before any grant, and that works",
  async (flags: string[]) => {
    const { stderr } = await runSvclb(['plan', ...flags, '--kubeconfig', kubeconfigOf({ token })]);
    const [, command] = /`(svclb run .* -n shop)`, or else grant/.exec(stderr) ?? [];
    const report = await plan(...pastedFlags(command));
    expect(report.services.find(({ name }) => name === 'web').state).toBe('no-backends');
    expect(codes(report)).toEqual([]);
  },
);

test('after kubectl config use-context it stays, and status says so', async () => {
  const path = kubeconfigOf();
  const svclb = await startSvclb(['cache', 'data/db', '--kubeconfig', path]);
  const status = async () => (await runSvclb(['status', '--admin', svclb.admin])).stdout;
  expect(await status()).toContain('Following context shop at');
  expect(codes(await svclb.report())).toEqual([]);

  await addService('lab', 'cache', CLUSTER_IP);
  writeFileSync(
    path,
    readFileSync(path, 'utf8').replace('"current-context":"shop"', '"current-context":"lab"'),
  );
  expect(await status()).toMatch(/Following context shop at[^]*ContextChanged[^]*now "lab"/);
  const report = await svclb.report();
  expect([report.source.context, chosen(report)]).toEqual(['shop', ['data/db', 'shop/cache']]);
  expect((await svclb.findings('shop/cache'))[0]!.next).toMatch(/^kubectl .*--context shop /);

  await svclb.stop();
  const moved = await (await startSvclb(pastedFlags(report.findings[0]!.next))).report();
  expect([chosen(moved), codes(moved)]).toEqual([['data/db', 'lab/cache'], []]);
});

test('a saved snapshot is served again only for the same choice', async () => {
  const [folder, path] = [tempDir(), kubeconfigOf()];
  const flags = ['--state-dir', folder, '--kubeconfig', path];
  const first = await startSvclb(['cache', 'cahce', ...flags]);
  await expect.poll(() => readdirSync(folder).some((name) => name.endsWith('.json'))).toBe(true);
  const before = await first.report();
  await first.stop();

  writeFileSync(path, readFileSync(kubeconfigOf({ token: 'expired' })));
  const same = await startSvclb(['cache', 'cahce', ...flags], { ready: false });
  await expect.poll(async () => chosen(await same.report())).toEqual(['shop/cache']);
  const [was, now] = [before, await same.report()].map(({ findings }) => findings[0]!);
  expect([now!.message, pastedFlags(now!.next)]).toEqual([was!.message, pastedFlags(was!.next)]);
  await same.stop();
  const other = await startSvclb(['web', ...flags], { ready: false });
  await expect.poll(() => other.output).toContain('401 Unauthorized');
  expect((await other.report()).services).toEqual([]);
});
