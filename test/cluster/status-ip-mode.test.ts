// An API server that does not store ipMode. 1.31 is the last whose feature gate can be turned off.
import { beforeAll, expect, test } from 'vitest';
import type { LabNode, LanHost } from '../lab/index.ts';
import { askTcp, runSvclb, type Svclb } from '../support/index.ts';
import { startTenantCluster, Tenant } from './status-tenant.ts';

const OLD_SERVER = ['--emulated-version=1.31', '--feature-gates=LoadBalancerIPMode=false'];
const RANGES = 'service.beta.kubernetes.io/load-balancer-source-ranges';

let tenant: Tenant;
let node: LabNode;
let client: LanHost;
let svclb: Svclb;

beforeAll(async () => {
  const cluster = await startTenantCluster(undefined, OLD_SERVER);
  client = await cluster.lan.addHost(20);
  tenant = await Tenant.start(cluster, 'old', 1);
  [node] = tenant.nodes;
  svclb = tenant.instances.get(node);
  await tenant.addPod(node, 'web', 'web');
  await tenant.addService('web', 80, { annotations: { [RANGES]: '192.0.2.99/32' } });
  await tenant.published('web');
  await node.startKubeProxy('iptables');
});

async function explain(...flags: string[]): Promise<any> {
  const args = ['explain', 'old/web', '-ojson', '--from', client.ipv4, ...flags];
  return JSON.parse((await runSvclb(args, { on: node })).stdout);
}

test('kube-proxy carries a Proxy Service, and the reports and Events say so', async () => {
  expect((await tenant.ingress('web'))[0]).not.toHaveProperty('ipMode');
  await expect.poll(() => askTcp({ address: node.ipv4, port: 80 }, { on: client })).toBe('web');
  expect(await svclb.metric('svclb_connections_total')).toBe(0);

  const truth = { ipMode: 'VIP', carriedBy: 'kube-proxy' };
  const from = { admitted: true, carriedBy: 'kube-proxy' };
  expect(await explain('--admin', svclb.admin)).toMatchObject({ services: [truth], from });
  await expect
    .poll(() => explain('--cluster', '--kubeconfig', tenant.cluster.kubeconfig))
    .toMatchObject({ services: [{ nodes: [truth] }], from });
  await expect
    .poll(async () => (await tenant.events('web')).toSorted())
    .toEqual(['AnnotatedRangesBypassed', 'IpModeDropped']);
});

test('the status is written once, and not again by the next writer', async () => {
  await svclb.kill();
  await tenant.run(node);
  await tenant.addService('later', 81);
  await tenant.published('later');
  await expect.poll(() => tenant.events('later')).toEqual(['IpModeDropped']);
  expect([tenant.writes('web'), tenant.writes('later')]).toEqual([1, 1]);
});
