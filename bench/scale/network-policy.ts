import { type Cluster, type Host, type LabNode, ref, startCluster } from '../../test/lab/index.ts';
import {
  askTcp,
  fromBlocks,
  type KubeObject,
  networkPolicy,
  service,
  sleep,
  slice,
  type Svclb,
} from '../../test/support/index.ts';
import { spread, table } from '../common/format.ts';
import { inParallel, range } from '../common/parallel.ts';
import { pollClosely } from '../common/poll.ts';
import { type Remote, startRemote } from '../common/remote.ts';
import { comparePairs, orderFor, summarize } from '../common/stats.ts';
import { progress } from '../common/tool.ts';
import { cpuStopwatch } from '../common/usage.ts';
import type { BackendApi } from '../traffic/backend.ts';
import type { LoadApi } from '../traffic/load.ts';
import type { Ports } from '../traffic/protocol.ts';
import { CHOSEN_CORE } from './core.ts';
import type { Section } from './section.ts';

const SERVICES = 1000;
const POLICIES = 100;
const PODS = 110;
const FIRST_PORT = 1000;
const WRITERS = 8;
/** Each change meets an idle svclb, and not the tail of the last one. */
const PAUSE_MS = 250;
const CLIENTS = 16;
const ROUNDS = 15;
const ROUND_MS = 1500;
const WARM_UP_MS = 3000;
const CLIENT_HOST = 20;
const CLIENT_RANGE = `192.0.2.${CLIENT_HOST}/32`;
/** The instance with `--network-policy off` listens here, beside the other. */
const SECOND_ADDRESS = '192.0.2.30';

interface Instance {
  svclb: Svclb;
  address: string;
  /** CPU for a connection, in each round. */
  microseconds: number[];
}

const podAddress = (pod: number): string => `10.200.0.${pod + 1}`;
const appOf = (pod: number): Record<string, string> => ({ app: `app-${pod % POLICIES}` });

/** Admits every pod of the namespace and a few outside ranges, so that no list of ranges is short. */
function policyOf(index: number, admitsClient: boolean): KubeObject {
  const offices = range(8).map((office) => `198.18.${index}.${office * 16}/29`);
  return networkPolicy(`policy-${index}`, appOf(index), [
    { from: [{ podSelector: {} }] },
    fromBlocks(...offices, ...(admitsClient ? [CLIENT_RANGE] : [])),
  ]);
}

/** Every Service leads to one guarded pod. The last is for the load, and the others say who answers. */
async function populate(
  { api }: Cluster,
  { name: nodeName }: LabNode,
  ports: Ports,
): Promise<void> {
  await inParallel(range(PODS), WRITERS, async (index) => {
    const pod = ref('Pod', `pod-${index}`);
    const spec = { nodeName, containers: [{ name: 'backend', image: 'none' }] };
    await api.create({ ...pod, metadata: { ...pod.metadata, labels: appOf(index) }, spec });
    const ip = podAddress(index);
    await api.patchStatus(pod, { phase: 'Running', podIP: ip, podIPs: [{ ip }] });
  });
  await inParallel(range(POLICIES), WRITERS, (index) => api.create(policyOf(index, true)));
  await inParallel(range(SERVICES), WRITERS, (index) => {
    const [name, pod] = [`service-${index}`, index % PODS];
    const port = index === SERVICES - 1 ? ports.once : ports.whoami;
    const endpoints = slice(name, [{ port }], [{ address: podAddress(pod), nodeName }]);
    endpoints.endpoints[0].targetRef = { kind: 'Pod', name: `pod-${pod}` };
    return api.create(service(name, [{ port: FIRST_PORT + index }]), endpoints);
  });
}

/** Shuts the client out, and returns the time from the write that lets it in to its first answer. */
async function timeChange(
  { api }: Cluster,
  node: LabNode,
  client: Host,
  index: number,
): Promise<number> {
  const target = { address: node.ipv4, port: FIRST_PORT + index };
  const write = (admitsClient: boolean): Promise<unknown> => {
    const policy = policyOf(index, admitsClient);
    return api.patch(policy, { spec: policy.spec });
  };
  await write(false);
  const until = (answer: string): Promise<void> =>
    pollClosely(
      `the answer ${answer}`,
      2,
      async () => (await askTcp(target, { on: client, send: '' })) === answer,
    );
  await until('reset');
  await sleep(PAUSE_MS);
  const answered = until(podAddress(index));
  const start = performance.now();
  const [elapsed] = await Promise.all([
    answered.then(() => performance.now() - start),
    write(true),
  ]);
  return elapsed;
}

async function connectionMicroseconds(
  load: Remote<LoadApi>,
  { svclb, address }: Instance,
  ms: number,
): Promise<number> {
  await load.call('open', 'connections', { address, port: FIRST_PORT + SERVICES - 1 }, CLIENTS);
  const cpuSeconds = cpuStopwatch([svclb.pid]);
  await load.call('run', ms);
  const seconds = cpuSeconds();
  return (seconds / (await load.call('close')).work) * 1e6;
}

/** How soon a change of policy reaches traffic, and what judging a client adds to a connection. */
export async function policyCosts(changes: number): Promise<Section> {
  progress(`NetworkPolicy: ${SERVICES} Services, ${POLICIES} policies and ${PODS} pods`);
  const cluster = await startCluster({ controllers: [] });
  const [node, client] = [await cluster.addNode('node'), await cluster.lan.addHost(CLIENT_HOST)];
  await node.ip(
    'route add local 10.200.0.0/24 dev lo',
    `address add ${SECOND_ADDRESS}/24 dev eth0`,
  );
  const load = await startRemote<LoadApi>('load', client.prefix);
  const backend = await startRemote<BackendApi>('backend', node.prefix);
  await populate(cluster, node, await backend.call('listen', '0.0.0.0'));

  const start = async (address: string, ...flags: string[]): Promise<Instance> => {
    const common = ['--no-publish', '--hooks', 'off', '--bind', address];
    const svclb = await node.startSvclb([...common, ...flags], CHOSEN_CORE);
    return { svclb, address, microseconds: [] };
  };
  const on = await start(node.ipv4);
  const changeMs: number[] = [];
  for (const change of range(changes)) {
    changeMs.push(await timeChange(cluster, node, client, change % POLICIES));
  }

  // Another scope keeps it from being taken for the first one's successor.
  const off = await start(SECOND_ADDRESS, '--network-policy', 'off', '--namespace', 'default');
  for (const each of [off, on]) await connectionMicroseconds(load, each, WARM_UP_MS);
  for (const round of range(ROUNDS)) {
    progress(`NetworkPolicy: round ${round + 1} of ${ROUNDS}`);
    for (const each of orderFor([off, on], round)) {
      each.microseconds.push(await connectionMicroseconds(load, each, ROUND_MS));
    }
  }
  const change = summarize(changeMs);
  const cost = comparePairs(on.microseconds, off.microseconds, (ours, theirs) => ours / theirs);
  const [withPolicies, without] = [summarize(on.microseconds), summarize(off.microseconds)];
  return {
    title: 'NetworkPolicy',
    table: table(
      ['Change of policy to traffic, ms', 'CPU for a connection, µs', 'With it off', 'On ÷ off'],
      [[change, withPolicies, without, cost].map((summary) => spread(summary))],
    ),
    note: `${SERVICES} Services lead to ${PODS} pods on the node, under ${POLICIES} policies.`,
    targets: [
      { what: 'NetworkPolicy: change to traffic, ms', measured: change.median, atMost: 100 },
      {
        what: 'NetworkPolicy: CPU for a connection, on ÷ off',
        measured: cost.median,
        atMost: 1.05,
      },
    ],
  };
}
