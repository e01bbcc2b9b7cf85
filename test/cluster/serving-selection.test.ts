import { beforeAll, expect, test } from 'vitest';
import { ref, startCluster } from '../lab/index.ts';
import { askTcp, onCleanup, serviceWith } from '../support/index.ts';
import { at } from './serving.ts';

const ENABLE = 'svccontroller.k3s.cattle.io/enablelb';
const POOL = 'svccontroller.k3s.cattle.io/lbpool';

let api, nodes, client, pod;

beforeAll(async () => {
  const cluster = await startCluster({ controllers: [] });
  api = cluster.api;
  nodes = [await cluster.addNode('node-1'), await cluster.addNode('node-2')];
  client = await cluster.lan.addHost(20);
  pod = await nodes[0].addPod('pod');
});

async function addService(name, port, options = {}) {
  const objects = serviceWith(name, port, [pod.backends[0]], options);
  await api.create(objects);
  onCleanup(() => Promise.all(objects.map((object) => api.delete(object))));
}

const label = (object, labels) => api.patch(object, { metadata: { labels } });
const labelNode = (index, labels) => label(ref('Node', nodes[index].name), labels);

/** Those of the candidates that answer. The others must refuse. */
async function answering(candidates, ask) {
  const answers = await Promise.all(candidates.map(ask));
  expect(answers.filter((answer) => answer !== 'pod' && answer !== 'refused')).toEqual([]);
  return candidates.filter((_, index) => answers[index] === 'pod');
}

const servingNodes = (port) =>
  answering([0, 1], (index) => askTcp(at(nodes[index].ipv4, port), { on: client }));
const servedPorts = (...ports) => answering(ports, (port) => askTcp(port, { on: nodes[0] }));

test('the report tells what the move from k3s changes, and the address that a pod then sees', async () => {
  const annotateNode = (value) =>
    api.patch(ref('Node', 'node-1'), { metadata: { annotations: { 'k3s.io/node-args': value } } });
  await annotateNode('["server","--disable","traefik"]');
  onCleanup(() => annotateNode(null));
  const witness = await nodes[0].addPod('witness', { tellsPeer: true });
  const annotations = { 'svccontroller.k3s.cattle.io/tolerations': '[{"operator":"Exists"}]' };
  const objects = serviceWith('moved', 8099, [witness.backends[0]], { annotations });
  await api.create(objects);
  onCleanup(() => Promise.all(objects.map((object) => api.delete(object))));
  const svclb = await nodes[0].startSvclb();
  const told = async () =>
    Object.fromEntries((await svclb.report()).findings.map(({ code, message }) => [code, message]));

  const peer = /\d+(?:\.\d+){3}/.exec(await askTcp(at(nodes[0].ipv4, 8099), { on: client }))![0];
  expect(peer).not.toBe(nodes[0].ipv4);
  expect(await told()).toMatchObject({
    BackendsSeeNode: expect.stringContaining(`pods see ${peer} `),
    TolerationsIgnored: expect.stringContaining('default/moved'),
    ServiceLbOn: expect.stringContaining('node-1'),
  });
  await annotateNode('["server","--disable","servicelb"]');
  await expect.poll(told).not.toHaveProperty('ServiceLbOn');
});

test("k3s's node and pool labels choose the nodes", async () => {
  const [, second] = await Promise.all(nodes.map((node) => node.startSvclb()));
  onCleanup(() =>
    Promise.all([0, 1].map((index) => labelNode(index, { [ENABLE]: null, [POOL]: null }))),
  );
  await addService('plain', 8001);
  await addService('pooled', 8002, { labels: { [POOL]: 'edge' } });
  const chosen = async () => ({
    plain: await servingNodes(8001),
    pooled: await servingNodes(8002),
  });
  // In k3s a pool counts only once some node has the enabling label.
  await expect.poll(chosen).toEqual({ plain: [0, 1], pooled: [0, 1] });

  await labelNode(0, { [ENABLE]: 'true' });
  await expect.poll(chosen).toEqual({ plain: [0], pooled: [] });
  expect(await second.reason('plain', 'NodeNotEnabled')).toContain(ENABLE);

  await labelNode(1, { [ENABLE]: 'true', [POOL]: 'edge' });
  await expect.poll(chosen).toEqual({ plain: [0, 1], pooled: [1] });

  await labelNode(0, { [ENABLE]: 'false' });
  await labelNode(1, { [ENABLE]: null });
  await expect.poll(chosen).toEqual({ plain: [], pooled: [] });

  await labelNode(0, { [ENABLE]: null });
  await expect.poll(chosen).toEqual({ plain: [0, 1], pooled: [0, 1] });
});

test('--class serves the Services of that class instead of those with none', async () => {
  await addService('classless', 8011);
  await addService('ours', 8012, { spec: { loadBalancerClass: 'example.com/ours' } });
  await addService('theirs', 8013, { spec: { loadBalancerClass: 'example.com/theirs' } });
  const byDefault = await nodes[0].startSvclb();
  expect(await servedPorts(8011, 8012, 8013)).toEqual([8011]);
  await byDefault.stop();

  await nodes[0].startSvclb(['--class', 'example.com/ours']);
  expect(await servedPorts(8011, 8012, 8013)).toEqual([8012]);
});

test('--namespace serves that namespace alone', async () => {
  await api.create({ apiVersion: 'v1', kind: 'Namespace', metadata: { name: 'team' } });
  await addService('outside', 8021);
  await addService('inside', 8022, { namespace: 'team' });
  await nodes[0].startSvclb(['--namespace', 'team']);
  expect(await servedPorts(8021, 8022)).toEqual([8022]);
});

test("--reserved-ports replaces the node's default list", async () => {
  await Promise.all([22, 6443, 10_250, 8031].map((port) => addService(`port-${port}`, port)));
  const byDefault = await nodes[0].startSvclb();
  expect(await servedPorts(22, 6443, 10_250, 8031)).toEqual([8031]);
  await byDefault.stop();

  await nodes[0].startSvclb(['--reserved-ports', '8030-8040,10250']);
  expect(await servedPorts(22, 6443, 10_250, 8031)).toEqual([22, 6443]);
});

test.each([
  ['unset', [], {}, [22, 8031]],
  ['set by its variable', [], { SVCLB_RESERVED_PORTS: 'default,8031' }, [22]],
  ['set by the flag', ['--reserved-ports', '1-1023', '--reserved-ports', '8031'], {}, [22, 6443]],
])(
  'with --reserved-ports %s, the suggested value frees port 22 alone',
  async (_, flags, env, served) => {
    await Promise.all([22, 6443, 8031].map((port) => addService(`port-${port}`, port)));
    const before = await nodes[0].startSvclb(flags, { env });
    const { next } = (await before.findings('port-22')).find(({ code }) => code === 'ReservedPort');
    // The Service's owner reads the same step in its status.
    const status = async () => JSON.stringify((await api.get(ref('Service', 'port-22'))).status);
    const setting = next.split(' ').at(-1);
    await expect.poll(status).toContain(setting);
    await before.stop();

    const [name, value] = setting.split('=');
    const after = await (flags.length > 0
      ? nodes[0].startSvclb([setting])
      : nodes[0].startSvclb([], { env: { [name]: value } }));
    expect(await servedPorts(22, 6443, 8031)).toEqual(served);
    expect(await askTcp(at(nodes[0].ipv4, 22), { on: client })).toBe('pod');
    await after.stop();
  },
);

test("an external IP that is another node's address, or outside the node's subnets, is not taken", async () => {
  const spec = {
    type: 'ClusterIP',
    clusterIP: 'None',
    externalIPs: [nodes[1].ipv4, '198.51.100.1', '192.0.2.70'],
  };
  await addService('greedy', 8041, { spec });
  const svclb = await nodes[0].startSvclb();
  await expect.poll(() => askTcp(at('192.0.2.70', 8041), { on: nodes[0] })).toBe('pod');
  expect(await askTcp(at(nodes[1].ipv4, 8041), { on: nodes[0] })).toBe('refused');
  expect(await svclb.reason('greedy', 'ExternalIPRefused')).toContain('198.51.100.1');
  expect(new Set((await svclb.report()).hooks.map((hook) => hook.from.address))).toEqual(
    new Set(['192.0.2.70']),
  );
  await svclb.stop();
});
