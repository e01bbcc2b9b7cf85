// Policies and clients beside a real kube-proxy, with the rights that the manifest grants. The lab
// has no policy controller, so every refusal here is svclb's.
import { beforeAll, expect, test } from 'vitest';
import { checkSource } from '../../src/plan/output/source-check.ts';
import { type Host, type LabNode, type Pod, ref } from '../lab/index.ts';
import {
  askBoth,
  askTcp,
  fromBlocks,
  networkPolicy,
  openTcp,
  openUdp,
  runSvclb,
  type Svclb,
  waitFor,
} from '../support/index.ts';
import { at } from './serving.ts';
import {
  answersOf,
  DUAL_STACK,
  startTenantCluster,
  Tenant,
  type TenantCluster,
} from './status-tenant.ts';

type Client = { on: Host; ipv4: string; ipv6: string };

const OFFICE = fromBlocks('192.0.2.50/32', '2001:db8::50/128');
const SECOND_ADDRESS = '192.0.2.30';

let cluster: TenantCluster;
let tenant: Tenant;
let node: LabNode;
let svclb: Svclb;
let clients: Record<'office' | 'stranger' | 'friend' | 'monitor' | 'host', Client>;
let lastPort = 8000;

beforeAll(async () => {
  cluster = await startTenantCluster();
  tenant = await Tenant.create(cluster, 'shop', [{}, {}]);
  await Tenant.create(cluster, 'ops', []);
  await cluster.api.patch(ref('Namespace', 'ops'), { metadata: { labels: { team: 'ops' } } });
  [node] = tenant.nodes;
  await node.ip(`address add ${SECOND_ADDRESS}/24 dev eth0`);
  const asHost = (host): Client => ({ on: host, ipv4: host.ipv4, ipv6: host.ipv6 });
  const asPod = ({ ipv4, ipv6 }: Pod): Client => ({ on: node.pods, ipv4, ipv6 });
  clients = {
    office: asHost(await cluster.lan.addHost(50)),
    stranger: asHost(await cluster.lan.addHost(51)),
    friend: asPod(await tenant.addPod(node, 'friend', 'friend')),
    monitor: asPod(await node.addPod('monitor', { namespace: 'ops', labels: { app: 'friend' } })),
    host: asHost(node),
  };
  await node.startKubeProxy('iptables');
  svclb = await tenant.run(node);
});

const policyFor = (app: string, ingress: object[], name = app) =>
  networkPolicy(name, { app }, ingress, 'shop');

/** Waits until svclb has judged all the Service's backends on this node by their labels. */
function judged(name: string, count: number) {
  return waitFor(`${name} to be judged`, async () => {
    const report = (await svclb.service(`shop/${name}`))!;
    const areKnown = report.ports.every(
      ({ guards = [] }) =>
        guards.flatMap(({ pending, backends }) => (pending ? [] : backends)).length === count * 2,
    );
    return areKnown && report.state === 'serving' ? report : undefined;
  });
}

/** A dual-stack Service, and one pod of the same name on this node. */
async function addGuarded(name: string, policies: object[][], spec = {}) {
  const port = ++lastPort;
  await cluster.api.create(
    policies.map((rules, index) => policyFor(name, rules, `${name}-${index}`)),
  );
  await tenant.addService(name, port, { spec: { ...DUAL_STACK, ...spec } });
  const pod = await tenant.addPod(node, name, name, { portName: 'http' });
  return { port, pod, report: await judged(name, 1) };
}

const explain = async (name: string, ip: string, ...flags: string[]) => {
  const where = flags.length > 0 ? flags : ['--admin', svclb.admin];
  return (await runSvclb(['explain', `shop/${name}`, '--from', ip, ...where], { on: node })).stdout;
};

const FRIEND = { podSelector: { matchLabels: { app: 'friend' } } };
const OPS = { namespaceSelector: { matchLabels: { team: 'ops' } } };
const allBut = (cidr: string, except: string) => ({ ipBlock: { cidr, except: [except] } });
const NOT_STRANGER = [
  allBut('192.0.2.0/24', '192.0.2.51/32'),
  allBut('2001:db8::/64', '2001:db8::51/128'),
];

/** A client is listed alone if it always gets in, and else with the family or protocol that does. */
const TABLE: [name: string, policies: object[][], admitted: string][] = [
  ['no-policy', [], 'office stranger friend monitor'],
  ['deny-all', [[]], ''],
  ['allow-all', [[{}]], 'office stranger friend monitor'],
  ['one-address', [[OFFICE]], 'office'],
  ['one-family', [[fromBlocks('0.0.0.0/0')]], 'office:ipv4 stranger:ipv4 friend:ipv4 monitor:ipv4'],
  ['except', [[{ from: NOT_STRANGER }]], 'office'],
  ['pod-selector', [[{ from: [FRIEND] }]], 'friend'],
  ['namespace-selector', [[{ from: [OPS] }]], 'monitor'],
  ['both-selectors', [[{ from: [{ ...OPS, podSelector: { matchLabels: { app: 'x' } } }] }]], ''],
  ['all-namespaces', [[{ from: [{ namespaceSelector: {} }] }]], 'friend monitor'],
  ['union', [[OFFICE], [{ from: [FRIEND] }], []], 'office friend'],
  ['named-port', [[{ ...OFFICE, ports: [{ port: 'http' }] }]], 'office:TCP'],
  [
    'range',
    [[{ ...OFFICE, ports: [{ protocol: 'UDP', port: 8070, endPort: 8080 }] }]],
    'office:UDP',
  ],
];

test.each(TABLE)('--from predicts what each client gets: %s', async (name, policies, admitted) => {
  const { port, report } = await addGuarded(name, policies);
  const listed = `host ${admitted}`.split(' ');
  const attempts = Object.entries(clients).flatMap(([who, client]) =>
    (['ipv4', 'ipv6'] as const).map(async (family) => {
      const from = client[family];
      const answers = await askBoth(at(node[family], port), { on: client.on, from });
      const { deniedPorts = [] } = checkSource(report, from);
      const expected = ['TCP', 'UDP'].map((protocol) =>
        [who, `${who}:${family}`, `${who}:${protocol}`].some((entry) => listed.includes(entry)),
      );
      expect({ from, answers, predicted: deniedPorts }).toEqual({
        from,
        answers: [expected[0] ? name : 'reset', expected[1] ? name : 'timeout'],
        predicted: [`${port}/TCP`, `${port}/UDP`].filter((_, index) => !expected[index]),
      });
    }),
  );
  await Promise.all(attempts);
});

test('a refusal is counted, and --from names the policy where --cluster cannot know', async () => {
  const { port, pod } = await addGuarded('web', [[OFFICE]]);
  const { stranger } = clients;
  expect(await askBoth(at(node.ipv4, port), stranger)).toEqual(['reset', 'timeout']);
  expect(await askBoth(port, { on: node })).toEqual(['web', 'web']);
  expect([pod.backends[0].connections, pod.backends[0].datagrams.length]).toEqual([1, 1]);
  const refusals = { service: 'web', reason: 'network_policy' };
  expect(await svclb.metric('svclb_refusals_total', refusals)).toBe(2);

  const denial = /not admitted\s+192\.0\.2\.51 is denied by the NetworkPolicy shop\/web-0/;
  const planFlags = ['--kubeconfig', cluster.kubeconfig, '--node-name', node.name];
  expect(await explain('web', stranger.ipv4)).toMatch(denial);
  expect(await explain('web', stranger.ipv4, ...planFlags, '--bind', '10.42.1.1')).toMatch(denial);
  const { stdout } = await runSvclb(['plan', ...planFlags], { on: node });
  expect(stdout).toMatch(/admits 192\.0\.2\.50\/32,[^(]+\(by\s+shop\/web-0\)/);

  const clusterFlags = ['--cluster', '--kubeconfig', cluster.kubeconfig];
  await expect
    .poll(() => explain('web', stranger.ipv4, ...clusterFlags))
    .toMatch(/guarded by the NetworkPolicy shop\/web-0[^]*From 192\.0\.2\.51: not known/);
  const { from } = JSON.parse(await explain('web', stranger.ipv4, ...clusterFlags, '-o', 'json'));
  expect(from).toMatchObject({ admitted: null, servedBy: [] });
});

test("a VIP Service is guarded on the node's other addresses", async () => {
  const { port } = await addGuarded('vip', [[OFFICE]], { externalTrafficPolicy: 'Local' });
  await expect.poll(async () => (await tenant.ingress('vip'))[0]?.ipMode).toBe('VIP');
  const { office, stranger, friend } = clients;
  expect(await askBoth(at(SECOND_ADDRESS, port), office)).toEqual(['vip', 'vip']);
  expect(await askBoth(at(SECOND_ADDRESS, port), stranger)).toEqual(['reset', 'timeout']);
  const fromPod = { on: friend.on, from: friend.ipv4 };
  expect(await askBoth(at('10.42.1.1', port), fromPod)).toEqual(['reset', 'timeout']);
  await expect.poll(() => askTcp(at(node.ipv4, port), stranger)).toBe('vip');
  expect(await explain('vip', stranger.ipv4)).toMatch(
    /kube-proxy\s+carries[^.]+policy\s+controller/,
  );
});

test('an external IP behind a hook is guarded', async () => {
  const externalIPs = ['192.0.2.60', '2001:db8::60'];
  const headless = { type: 'ClusterIP', clusterIP: 'None', externalIPs };
  const { port } = await addGuarded('hooked', [[OFFICE]], headless);
  const { office, stranger } = clients;
  for (const [index, address] of externalIPs.entries()) {
    const route = `route add ${address} via ${[node.ipv4, node.ipv6][index]}`;
    await Promise.all([office.on.ip(route), stranger.on.ip(route)]);
    await expect.poll(() => askBoth(at(address, port), office)).toEqual(['hooked', 'hooked']);
    expect(await askBoth(at(address, port), stranger)).toEqual(['reset', 'timeout']);
  }
});

test("a client goes only to pods that admit it, and another node's pod is not judged", async () => {
  const { port } = await addGuarded('mixed', [[OFFICE]]);
  const far = await tenant.addPod(tenant.nodes[1], 'mixed', 'far');
  const answersTo = ({ on }: Client) => answersOf(node.ipv4, port, on);
  await expect.poll(() => answersTo(clients.office)).toEqual(['far', 'mixed']);
  expect(await answersTo(clients.stranger)).toEqual(['far']);
  expect((await explain('mixed', clients.stranger.ipv4)).replace(/\s+/g, ' ')).toContain(
    `NetworkPolicy is not judged for ${far.ipv4}:8080`,
  );
});

test('after a change an open connection goes on, and a UDP flow ends', async () => {
  const { port } = await addGuarded('change', [[{}]]);
  const [target, { stranger }] = [at(node.ipv4, port), clients];
  const [connection, flow] = [await openTcp(target, stranger), await openUdp(target, stranger)];
  expect([await connection.ask(), await flow.ask()]).toEqual(['change', 'change']);
  await cluster.api.patch(ref('NetworkPolicy', 'change-0', 'shop'), {
    spec: { ingress: [OFFICE] },
  });
  await expect.poll(() => askTcp(target, stranger)).toBe('reset');
  expect([await connection.ask(), await flow.ask()]).toEqual(['change', 'timeout']);
});

test("a change of a client's labels, or of its namespace's, applies", async () => {
  const trusted = { matchLabels: { trusted: 'yes' } };
  const peers = [{ podSelector: trusted }, { namespaceSelector: trusted }];
  const { port } = await addGuarded('labels', [[{ from: peers }]]);
  const cases = [
    [clients.friend, ref('Pod', 'friend', 'shop')],
    [clients.monitor, ref('Namespace', 'ops')],
  ] as const;
  for (const [{ on, ipv4: from }, object] of cases) {
    for (const value of ['yes', null]) {
      await cluster.api.patch(object, { metadata: { labels: { trusted: value } } });
      await expect
        .poll(() => askTcp(at(node.ipv4, port), { on, from }))
        .toBe(value ? 'labels' : 'reset');
    }
  }
});

test("a policy that admits only the bridge's address gets a warning and an Event", async () => {
  await addGuarded('bridge', [[fromBlocks('10.42.1.1/32')]]);
  expect(await svclb.reason('shop/bridge', 'NoOutsideClient')).toContain('shop/bridge-0');
  await expect.poll(() => tenant.events('bridge')).toEqual(['NoOutsideClient']);
});
