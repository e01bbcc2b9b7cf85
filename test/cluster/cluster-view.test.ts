import { beforeAll, describe, expect, test } from 'vitest';
import { buildRelease, HAS_RELEASE } from '../handover/release.ts';
import { type LabNode, type LanHost, ref } from '../lab/index.ts';
import { askTcp, runSvclb, sleep, startBackend, startSvclb } from '../support/index.ts';
import {
  LEASE_NAMESPACE,
  Tenant,
  type TenantCluster,
  startTenantCluster,
} from './status-tenant.ts';

const tcp = (port: number) => [{ name: 'tcp', port }];
const SERVICES = { apiGroups: [''], resources: ['services'], verbs: ['list'] };
const LEASES = { apiGroups: ['coordination.k8s.io'], resources: ['leases'], verbs: ['list'] };

let cluster: TenantCluster;
let tenant: Tenant;
let workstation: LanHost;
let reader: string;

/** The kubeconfig of a new account with these rules, by namespace. An empty one means all. */
async function account(name: string, rules: Record<string, object>): Promise<string> {
  await cluster.api.create(ref('ServiceAccount', name));
  const subjects = [{ kind: 'ServiceAccount', name, namespace: 'default' }];
  for (const [namespace, rule] of Object.entries(rules)) {
    const kind = namespace === '' ? 'ClusterRole' : 'Role';
    await cluster.api.create(
      { ...ref(kind, name, namespace), rules: [rule] },
      { ...ref(`${kind}Binding`, name, namespace), subjects, roleRef: { kind, name } },
    );
  }
  return cluster.writeKubeconfig({ user: { token: await cluster.api.token(name) } });
}

const svclb = (args: string[], kubeconfig = reader) =>
  runSvclb([...args, '--kubeconfig', kubeconfig], { on: workstation });

async function explain(name: string, ...flags: string[]) {
  return JSON.parse((await svclb(['explain', name, '--cluster', '-ojson', ...flags])).stdout);
}

const statesOf = async (name: string) =>
  (await explain(name)).services[0].nodes.map(({ state }) => state);
const ask = (node: LabNode, port: number) =>
  askTcp({ address: node.ipv4, port }, { on: workstation });

beforeAll(async () => {
  cluster = await startTenantCluster();
  workstation = await cluster.lan.addHost(20);
  tenant = await Tenant.start(cluster, 'view', 2);
  reader = await account('reader', { '': SERVICES, [LEASE_NAMESPACE]: LEASES });
  await tenant.addService('web', tcp(80));
  await tenant.addPod(tenant.nodes[0], 'web', 'web');
  await tenant.published('web');
});

describe.concurrent('from a workstation that may only list Services and Leases', () => {
  test("each node's state is what a client gets there", async ({ expect }) => {
    const [first, second] = tenant.nodes;
    await startBackend({ name: 'squatter', address: second.ipv4, port: 8001, on: second });
    const selector = { app: 'web' };
    await tenant.addService('clash', tcp(8001), { spec: { selector } });
    await tenant.addService('local', tcp(8002), {
      spec: { selector, externalTrafficPolicy: 'Local' },
    });
    await tenant.addService('empty', tcp(8003));
    await tenant.addService('ssh', tcp(22), { spec: { selector } });
    const cases = [
      ['web', 80, ['serving', 'serving'], ['web', 'web']],
      ['clash', 8001, ['serving', 'refused'], ['web', 'squatter']],
      ['local', 8002, ['serving', 'no-backends'], ['web', 'refused']],
      ['empty', 8003, ['no-backends', 'no-backends'], ['refused', 'refused']],
      ['ssh', 22, ['refused', 'refused'], ['refused', 'refused']],
    ] as const;
    for (const [name, port, states, answers] of cases) {
      await expect.poll(() => statesOf(name)).toEqual(states);
      expect([await ask(first, port), await ask(second, port)]).toEqual(answers);
    }
    const { stdout } = await svclb(['status', '--cluster']);
    expect(stdout).toMatch(
      new RegExp(`^view/clash +view-2 +8001/TCP +refused +${second.ipv4} +no$`, 'm'),
    );
    expect(stdout).toMatch(/error PortInUse: view\/clash 8001\/TCP on view-2\n.*next: sudo lsof/s);

    const admin = ['--admin', tenant.instances.get(second).admin];
    expect((await runSvclb(['status', ...admin], { on: second })).stdout).toMatch(
      /8002\/TCP +serving \(loopback only\) +127\.0\.0\.1:8002/,
    );
  });

  test('a hostPort rule that takes the traffic is shown', async ({ expect }) => {
    const taken = await Tenant.create(cluster, 'taken', [{}]);
    const [node] = taken.nodes;
    const pod = await taken.addPod(node, 'other', 'other');
    for (const rule of [
      '-N CNI-HOSTPORT-DNAT',
      '-A PREROUTING -m addrtype --dst-type LOCAL -j CNI-HOSTPORT-DNAT',
      `-A CNI-HOSTPORT-DNAT -p tcp --dport 80 -j DNAT --to ${pod.ipv4}:8080`,
    ]) {
      await node.exec(['iptables', '-w', '-t', 'nat', ...rule.split(' ')]);
    }
    await taken.addPod(node, 'shop', 'shop');
    await taken.addService('shop', tcp(80));
    await taken.run(node);
    await taken.published('shop');
    expect(await ask(node, 80)).toBe('other');
    await expect
      .poll(async () => (await svclb(['status', '--cluster', '-n', 'taken'])).stdout)
      .toContain('warning HostPortRule: taken/shop 80/TCP on taken-1');
  });

  test.for(['Cluster', 'Local'])(
    'failing dials under the policy %s get one Event, and leave the status alone',
    async (externalTrafficPolicy, { expect }) => {
      const name = `deaf-${externalTrafficPolicy.toLowerCase()}`;
      const port = externalTrafficPolicy === 'Local' ? 8011 : 8010;
      await tenant.addService(name, tcp(port), { spec: { externalTrafficPolicy } });
      const pods = await Promise.all(
        tenant.nodes.map((node) =>
          tenant.addPod(node, name, `${name}-${node.name}`, { port: 9090 }),
        ),
      );
      await tenant.published(name);
      await expect.poll(() => statesOf(name)).toEqual(['serving', 'serving']);
      const { status } = await tenant.get(name);
      expect(status.loadBalancer.ingress[0].ipMode).toBe(port === 8011 ? 'VIP' : 'Proxy');

      for (const node of tenant.nodes) expect(await ask(node, port)).toBe('reset');
      await expect.poll(() => statesOf(name)).toEqual(['failing', 'failing']);
      const { stdout } = await svclb(['explain', `svc/view/${name}`, '--cluster']);
      expect(stdout).toMatch(
        /State: +failing.*error DialsFailing.*10\.42\.\d+\.\d+:8080.*targetPort/s,
      );
      await expect.poll(() => tenant.events(name)).toEqual(['DialsFailing']);
      expect((await tenant.get(name)).status).toEqual(status);

      for (const [at, { ipv4: address }] of pods.entries()) {
        await startBackend({ address, port: 8080, on: tenant.nodes[at].pods });
      }
      for (const node of tenant.nodes) expect(await ask(node, port)).toBe('ping');
      await expect.poll(() => statesOf(name)).toEqual(['serving', 'serving']);
      expect(await tenant.events(name)).toEqual(['DialsFailing']);
    },
  );

  test('--from says what that client gets', async ({ expect }) => {
    const spec = { selector: { app: 'web' }, loadBalancerSourceRanges: ['203.0.113.0/24'] };
    await tenant.addService('guarded', tcp(8020), { spec });
    await expect.poll(() => statesOf('guarded')).toEqual(['serving', 'serving']);
    const verdict = async () => (await explain('guarded', '--from', workstation.ipv4)).from;
    expect(await verdict()).toMatchObject({ admitted: false });
    expect(await ask(tenant.nodes[0], 8020)).toBe('reset');
    await tenant.patch('guarded', {
      spec: { loadBalancerSourceRanges: [`${workstation.ipv4}/32`] },
    });
    await expect.poll(() => ask(tenant.nodes[0], 8020)).toBe('web');
    expect(await verdict()).toMatchObject({ admitted: true, servedBy: ['view-1', 'view-2'] });
  });

  test('a missing right, or no Lease, is named', async ({ expect }) => {
    const oneNamespace = await account('tenant', { view: SERVICES, [LEASE_NAMESPACE]: LEASES });
    const blind = await account('blind', { '': SERVICES });
    const failure = async (kubeconfig: string, ...flags: string[]) => {
      const { code, stderr } = await svclb(['status', '--cluster', ...flags], kubeconfig);
      return `${code} ${stderr}`;
    };
    await expect.poll(() => failure(oneNamespace, '-n', 'view')).toMatch(/^0 /);
    expect((await svclb(['explain', 'view/web', '--cluster'], oneNamespace)).code).toBe(0);
    expect(await failure(oneNamespace)).toMatch(
      /^1 .*may not list Services in all namespaces.*-n/s,
    );
    await expect.poll(() => failure(blind)).toMatch(/^1 .*may not list Leases in svclb-system/s);
    expect(await failure(cluster.kubeconfig, '--lease-namespace', 'default')).toMatch(
      /^1 .*no svclb Lease is in default/s,
    );
  });

  test("without the flag, the first line says that it is only this machine's plan", async ({
    expect,
  }) => {
    for (const args of [['plan'], ['explain', 'view/web']]) {
      const { stdout } = await svclb([...args, '--via', 'pod'], cluster.kubeconfig);
      expect(stdout.split('\n')[0]).toMatch(/only this machine's plan.*--cluster/);
    }
  });

  test('a node that is killed goes silent, and is named', async ({ expect }) => {
    const doomed = await Tenant.start(cluster, 'doomed', 2);
    await doomed.addService('lonely', tcp(80));
    await expect.poll(() => statesOf('lonely')).toEqual(['no-backends', 'no-backends']);
    doomed.instances.get(doomed.nodes[0]).signal('SIGKILL');
    doomed.instances.get(doomed.nodes[1]).signal('SIGTERM');
    const patiently = { timeout: 60_000, interval: 3000 };
    await expect.poll(() => statesOf('lonely'), patiently).toEqual(['silent', 'stopped']);
    const { stdout } = await svclb(['status', '--cluster', '-n', 'doomed']);
    expect(stdout).toContain('warning NodeSilent: doomed-1');
    expect(stdout).not.toContain('view-1');
  });

  test.runIf(HAS_RELEASE)(
    'the release, as the writer, reads our Lease, and we read its own',
    async ({ expect }) => {
      const mixed = await Tenant.create(cluster, 'mixed', [{}, {}]);
      const [old, current] = mixed.nodes;
      const flags = ['--namespace', 'mixed', '--lease-namespace', LEASE_NAMESPACE];
      await old.startSvclb(flags, await buildRelease());
      expect(await mixed.writer()).toBe(old);
      await mixed.run(current);
      await mixed.addService('both', tcp(80));
      await mixed.addPod(old, 'both', 'both', { port: 9090 });
      await mixed.published('both');
      await expect.poll(() => ask(current, 80)).toBe('reset');
      await expect.poll(() => statesOf('both')).toEqual(['serving', 'failing']);
      expect((await explain('both')).nodes.map(({ lease }) => lease)).toEqual([
        'current',
        'current',
      ]);
      await expect.poll(() => mixed.events('both')).toEqual(['DialsFailing']);
      await mixed.published('both');
    },
  );
});

test.each([
  ['port-forward', /HTTP 403.*grant get and create on pods\/portforward/],
  ['pod', /EHOSTUNREACH.*no route/],
])('a laptop that cannot reach the pod by --via %s is told why', async (via, words) => {
  const kubeconfig = await account(`via-${via}`, {
    '': {
      apiGroups: ['', 'discovery.k8s.io'],
      resources: ['services', 'endpointslices', 'nodes'],
      verbs: ['list', 'watch'],
    },
  });
  await workstation.ip('route replace unreachable 10.42.0.0/16');
  const flags = ['--kubeconfig', kubeconfig, '-n', 'view', '--via', via];
  const laptop = await startSvclb(flags, { on: workstation });
  expect(await askTcp(80, { on: workstation })).toBe('reset');
  expect((await laptop.service('view/web')).state).toBe('failing');
  expect(await laptop.reason('view/web', 'DialsFailing')).toMatch(words);
});

test('pods that come and go rewrite no Lease while the state stays', async () => {
  // A tenant of its own, since a failure that is forgotten elsewhere would rewrite the Lease.
  const quiet = await Tenant.start(cluster, 'quiet', 1);
  const [node] = quiet.nodes;
  const annotations = async () =>
    (await cluster.api.get(quiet.leaseOf(node.name))).metadata.annotations;
  const backends = async () =>
    (await quiet.instances.get(node).service('quiet/churn')).ports[0].backends;
  await quiet.addService('churn', tcp(80));
  await quiet.addPod(node, 'churn', 'first');
  await expect.poll(() => statesOf('churn')).toEqual(['serving']);
  const before = await annotations();
  await quiet.addPod(node, 'churn', 'second');
  await expect.poll(backends).toHaveLength(2);
  // Longer than the gap between two writes of a Lease.
  await sleep(1000);
  expect(await annotations()).toEqual(before);
});

test('--cluster has sent nothing but lists', () => {
  const requests = cluster.auditLog().filter(({ user }) => user.username.endsWith(':reader'));
  expect([...new Set(requests.map(({ verb }) => verb))]).toEqual(['list']);
});
