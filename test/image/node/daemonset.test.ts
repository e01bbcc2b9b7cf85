// The tests tell one story, in order: install, serve, update, delete.
import { randomBytes } from 'node:crypto';
import { beforeAll, describe, expect, test } from 'vitest';
import type { SocketAddress } from '../../../src/model/address.ts';
import { PRESERVE, returnRules } from '../../cluster/client-address-support.ts';
import { addClient } from '../../cluster/hooks-support.ts';
import { End, keepSending } from '../../handover/traffic.ts';
import { type Host, type LanHost, ref, requireDebian } from '../../lab/index.ts';
import {
  askBoth,
  askTcp,
  askUdp,
  connectTcp,
  httpGet,
  keepAsking,
  onCleanup,
  openTcp,
  openUdp,
  type Program,
  readAll,
  serviceWith,
  startBackend,
  tempDir,
  type TestBackend,
  waitFor,
} from '../../support/index.ts';
import { klipperPod } from './klipper-pod.ts';
import { type RealCluster, startRealCluster } from './kubelet.ts';
import { expectPolicyToHold } from './pods.ts';

const NAMESPACE = 'svclb-system';
const ACCOUNT = `system:serviceaccount:${NAMESPACE}:svclb`;
const EXTERNAL_IP = '192.0.2.50';
const ADMIN_PORT = 9470;
const SAMPLE_MS = 50;
const SLOW = { timeout: 90_000 };

let cluster: RealCluster;
let client: LanHost;
let backend: TestBackend;
let ruleMonitor: Program;
let routes: { name: string; ask(): Promise<string> }[];

function svclbPods(): Promise<any[]> {
  return cluster.api.list('Pod', { namespace: NAMESPACE });
}

function kubectl(...args: string[]): Promise<string> {
  return cluster.kubectl('--namespace', NAMESPACE, ...args);
}

function ourRequests(): any[] {
  return cluster.auditLog().filter((event) => event.user.username === ACCOUNT);
}

function serviceWrites(): unknown[] {
  return ourRequests().filter(
    ({ verb, objectRef }) => objectRef.resource === 'services' && !/list|watch/.test(verb),
  );
}

async function ourRules(): Promise<string[]> {
  const saved = await Promise.all(
    ['iptables-nft-save', 'ip6tables-nft-save', 'iptables-legacy-save'].map((save) =>
      cluster.node.exec([save]),
    ),
  );
  return saved.join('').match(/^.*SVCLB.*$/gm) ?? [];
}

function ruleChanges(): string[] {
  return ruleMonitor.stdout.match(/^.*SVCLB.*$/gm) ?? [];
}

function routesTo(target: SocketAddress, on: Host): typeof routes {
  return [
    { name: `${target.address} TCP`, ask: () => askTcp(target, { on }) },
    { name: `${target.address} UDP`, ask: () => askUdp(target, { on }) },
  ];
}

async function expectEveryRouteToAnswer(): Promise<void> {
  for (const route of routes) {
    await expect.poll(() => route.ask(), { message: route.name }).toBe('ping');
  }
}

/**
 * Asks every 50 ms until `stop`, which gives the length of the longest run of failures. No question
 * waits for the last one, since a datagram to a closed port may only time out.
 */
function watchOutage(route: (typeof routes)[number]): { stop(): Promise<number> } {
  const samples: Promise<{ at: number; answer: string }>[] = [];
  const timer = setInterval(() => {
    const at = performance.now();
    samples.push(route.ask().then((answer) => ({ at, answer })));
  }, SAMPLE_MS);
  onCleanup(() => clearInterval(timer));
  return {
    async stop() {
      clearInterval(timer);
      let [longest, since] = [0, Infinity];
      for (const { at, answer } of await Promise.all(samples)) {
        since = answer === 'ping' ? Infinity : Math.min(since, at);
        longest = Math.max(longest, at - since + SAMPLE_MS);
      }
      return longest;
    },
  };
}

/** Resolves with the new pod's log, once the old pod has gone. */
async function rollOut(): Promise<string> {
  const [old] = await svclbPods();
  await kubectl('rollout', 'restart', 'ds/svclb');
  const isOver = async (): Promise<boolean> =>
    (await svclbPods()).every((pod) => pod.metadata.uid !== old.metadata.uid);
  await waitFor('the old pod to go', isOver, SLOW.timeout);
  return kubectl('logs', 'ds/svclb');
}

/** Sends a numbered datagram every 10 ms from one port. */
async function streamNumbers(target: SocketAddress) {
  const { socket } = await openUdp(target, { on: client });
  const unanswered = new Set<string>();
  let count = 0;
  socket.on('message', (data) => unanswered.delete(String(data)));
  const timer = setInterval(() => {
    unanswered.add(String(++count));
    socket.send(String(count));
  }, 10);
  const stop = (): void => clearInterval(timer);
  onCleanup(stop);
  return { unanswered, stop };
}

beforeAll(async () => {
  requireDebian('redis-server');
  requireDebian('redis-cli', 'redis-tools');
  cluster = await startRealCluster();
  const { api, node, lan } = cluster;
  ruleMonitor = node.spawn(['stdbuf', '-oL', 'xtables-monitor', '--event']);
  client = await addClient(lan, node);
  backend = await startBackend({ on: node.pods, address: '10.42.1.2', port: 8080 });
  const headless = { type: 'ClusterIP', clusterIP: 'None', externalIPs: [EXTERNAL_IP] };
  await api.create(
    serviceWith('web', 80, [backend]),
    serviceWith('hooked', 9000, [backend], { spec: headless }),
    // A port that is refused, so that there is an Event to write.
    serviceWith('ssh', 22, [backend]),
  );
  routes = [
    ...routesTo({ address: node.ipv4, port: 80 }, client),
    ...routesTo({ address: '127.0.0.1', port: 80 }, node),
    ...routesTo({ address: EXTERNAL_IP, port: 9000 }, client),
  ];
});

describe('the DaemonSet', () => {
  test('turns ready from the manifest alone', async () => {
    await cluster.kubectl('apply', '--validate=strict', '-f', 'image/svclb.yaml');
    const { metadata } = await waitFor('a pod', async () => (await svclbPods())[0]);
    const pod = await cluster.podReady(metadata.name, NAMESPACE);
    expect(pod.status.containerStatuses).toMatchObject([{ ready: true, restartCount: 0 }]);
  });

  test('serves an outside client, 127.0.0.1 and a hooked external IP', async () => {
    await expectEveryRouteToAnswer();
  });

  test("runs the splice core under the manifest's seccomp profile and capabilities", async () => {
    const status = await kubectl('exec', 'ds/svclb', '--', 'cat', '/proc/1/status');
    expect(status).toMatch(/^Name:\s+svclb$/m);
    expect(status, 'a seccomp filter').toMatch(/^Seccomp:\s+2$/m);
    expect(status, 'NET_BIND_SERVICE, NET_ADMIN and NET_RAW').toMatch(/^CapEff:\s+0+3400$/m);
    const { body } = await httpGet(ADMIN_PORT, '/metrics', cluster.node);
    expect(body.match(/^svclb_build_info.*/m)?.[0]).toContain('core="splice"');
  });

  test("lets a pod see the client's address, with those capabilities alone", async () => {
    const { api, node } = cluster;
    const pod = await startBackend({
      on: node.pods,
      address: backend.address,
      port: 8082,
      tellsPeer: true,
    });
    await api.create(serviceWith('seen', 83, [{ ...pod, nodeName: node.name }], PRESERVE));
    const seen = (): Promise<string[]> => askBoth({ address: node.ipv4, port: 83 }, { on: client });
    await expect.poll(seen).toEqual(['192.0.2.20', '192.0.2.20']);
    expect(await returnRules(node)).toHaveLength(3);
    await api.delete(ref('Service', 'seen'));
    await expect.poll(() => returnRules(node)).toEqual([]);
  });

  test('relays 64 MiB each way intact', async () => {
    const payload = randomBytes(64 * 2 ** 20);
    const transfer = await connectTcp({ address: cluster.node.ipv4, port: 80 }, { on: client });
    const { data, end } = await readAll(transfer.end(payload));
    expect({ end, intact: data.equals(payload) }).toEqual({ end: 'closed', intact: true });
  });

  test("publishes the node's address", async () => {
    const ingress = async (): Promise<unknown> =>
      (await cluster.api.get(ref('Service', 'web'))).status.loadBalancer.ingress;
    await expect.poll(ingress, SLOW).toMatchObject([{ ip: cluster.node.ipv4, ipMode: 'Proxy' }]);
  });

  test('answers `svclb status` through kubectl exec', async () => {
    expect(await kubectl('exec', 'ds/svclb', '--', 'svclb', 'status')).toMatch(/\bweb\b/);
  });

  test('passes its liveness probe time after time', async () => {
    const [{ spec }] = await svclbPods();
    const probe = (): Promise<string> =>
      kubectl('exec', 'ds/svclb', '--', ...spec.containers[0].livenessProbe.exec.command);
    await expect.poll(probe).toBe('');
    await expect.poll(probe).toBe('');
  });

  test('enforces a NetworkPolicy', async () => {
    await expectPolicyToHold(cluster, client, await cluster.lan.addHost(21));
  });

  test('uses every verb that it is granted, and is forbidden nothing', async () => {
    const roles = [ref('ClusterRole', 'svclb'), ref('Role', 'svclb', NAMESPACE)];
    const granted = (await Promise.all(roles.map((role) => cluster.api.get(role))))
      .flatMap((role) => role.rules)
      .flatMap(({ verbs, resources }) =>
        verbs.flatMap((verb: string) => resources.map((name: string) => `${verb} ${name}`)),
      );
    const used = (): Set<string> =>
      new Set(
        ourRequests().map(({ verb, objectRef: { resource, subresource } }) =>
          subresource ? `${verb} ${resource}/${subresource}` : `${verb} ${resource}`,
        ),
      );
    await expect.poll(used, SLOW).toEqual(new Set(granted));
    expect(ourRequests().filter((event) => event.responseStatus.code === 403)).toEqual([]);
    expect(await kubectl('logs', 'ds/svclb')).not.toMatch(/forbidden|"level":"error"/i);
  });

  test('three rollouts in a row refuse, reset and change nothing', async () => {
    const { api, node } = cluster;
    const at = (port: number): SocketAddress => ({ address: node.ipv4, port });
    const redis = { address: backend.address, port: 6379 };
    const settings = ['--bind', redis.address, '--protected-mode', 'no', '--dir', tempDir()];
    node.pods.spawn(['redis-server', ...settings, '--save', '']);
    const streamed = await startBackend({ on: node.pods, address: backend.address, port: 8081 });
    await api.create(serviceWith('redis', 6379, [redis]), serviceWith('stream', 82, [streamed]));
    for (const name of ['redis', 'stream']) {
      const status = async (): Promise<unknown> => (await api.get(ref('Service', name))).status;
      await expect.poll(status, SLOW).toMatchObject({ loadBalancer: { ingress: [{}] } });
    }
    await expect.poll(() => askTcp(at(6379), { on: client, send: 'PING\r\n' })).toBe('+PONG\r\n');
    const [rules, changes, writes] = [await ourRules(), ruleChanges(), serviceWrites()];

    const subscriber = client.spawn(['redis-cli', '-h', node.ipv4, 'subscribe', 'news']);
    await expect.poll(() => subscriber.stdout).toContain('subscribe');
    const publisher = await openTcp(at(6379), { on: client });
    const published: string[] = [];
    const stopPublishing = keepAsking(() => {
      published.push(`headline-${published.length}`);
      return publisher.ask(`PUBLISH news ${published.at(-1)}\r\n`);
    });
    const transfers = [
      new End(await connectTcp(at(80), { on: client })),
      new End(await connectTcp({ address: EXTERNAL_IP, port: 9000 }, { on: client })),
    ];
    keepSending(transfers);
    const stream = await streamNumbers(at(82));
    const stopAsking = [
      keepAsking(() => askTcp(at(80), { on: client }), 0),
      ...routes.map((route) => keepAsking(() => route.ask(), SAMPLE_MS)),
    ];

    for (let round = 0; round < 3; round++) {
      expect(await rollOut()).toContain('took over from the predecessor');
    }

    stream.stop();
    const answers = await Promise.all(stopAsking.map((stop) => stop()));
    expect(answers).toEqual(stopAsking.map(() => ['ping']));
    expect(await stopPublishing(), 'one subscriber each time').toEqual([':1\r\n']);
    await expect.poll(() => subscriber.stdout.match(/^headline-.*/gm)).toEqual(published);
    expect(subscriber.stdout.match(/^subscribe$/gm)).toHaveLength(1);
    expect(await Promise.all(transfers.map((end) => end.finish()))).toEqual(['whole', 'whole']);
    await expect.poll(() => [...stream.unanswered]).toEqual([]);
    expect(new Set(streamed.datagrams.map((sender) => sender.port)).size).toBe(1);
    expect([await ourRules(), ruleChanges(), serviceWrites()]).toEqual([rules, changes, writes]);
  });

  test('a rollout that has to drain closes no port for 1 s, finishes a transfer, keeps the hooks and writes no Service', async () => {
    const [old] = await svclbPods();
    const [rules, writes] = [await ourRules(), serviceWrites()];
    const payload = randomBytes(8 * 2 ** 20);
    const transfer = await connectTcp({ address: cluster.node.ipv4, port: 80 }, { on: client });
    const echoed = readAll(transfer);
    transfer.write(payload.subarray(0, payload.length / 2));
    const outages = routes.map(watchOutage);
    const changes = ruleChanges();
    expect(changes).not.toEqual([]);

    await kubectl('set', 'env', 'ds/svclb', 'SVCLB_FFI=off');
    const successorListens = async (): Promise<boolean> => {
      const { metadata } = (await svclbPods()).find((pod) => pod.metadata.uid !== old.metadata.uid);
      return /"service":"default\/web".*"192\.0\.2\.10:80"/.test(
        await kubectl('logs', metadata.name),
      );
    };
    await waitFor('the new pod to take the ports', successorListens, SLOW.timeout);
    expect(await svclbPods(), 'the old pod waits for the transfer').toHaveLength(2);
    transfer.end(payload.subarray(payload.length / 2));
    const { data, end } = await echoed;
    expect({ end, intact: data.equals(payload) }).toEqual({ end: 'closed', intact: true });

    await expect.poll(svclbPods, SLOW).toHaveLength(1);
    expect(await ourRules()).toEqual(rules);
    expect(ruleChanges(), 'not even for a moment').toEqual(changes);
    await expectEveryRouteToAnswer();
    const longest = await Promise.all(outages.map((outage) => outage.stop()));
    for (const [index, route] of routes.entries()) {
      expect(longest[index], route.name).toBeLessThan(1000);
    }
    expect(serviceWrites()).toEqual(writes);
  });

  test('the successor goes on writing status', async () => {
    await cluster.api.create(serviceWith('later', 81, [backend]));
    const status = async (): Promise<unknown> =>
      (await cluster.api.get(ref('Service', 'later'))).status.loadBalancer;
    await expect.poll(status, SLOW).toMatchObject({ ingress: [{ ip: cluster.node.ipv4 }] });
  });

  test('has what the legacy iptables backend needs', async () => {
    const list = ['iptables-legacy', '--wait', '--table', 'nat', '--list-rules'];
    expect(await kubectl('exec', 'ds/svclb', '--', ...list)).toContain('-P PREROUTING');
  });

  test('leaves no rule behind when it is deleted', async () => {
    expect(await ourRules()).not.toEqual([]);
    await cluster.kubectl('delete', '--wait=false', '-f', 'image/svclb.yaml');
    await expect.poll(svclbPods, SLOW).toEqual([]);
    await expect.poll(ourRules).toEqual([]);
    expect(await askTcp(80, { on: cluster.node })).toBe('refused');
  });
});

test("the image stands in for klipper-lb's, under k3s's pod spec", async () => {
  const { api, lan, node } = cluster;
  await api.create(serviceWith('classic', 443, [backend], { spec: { type: 'ClusterIP' } }));
  const { spec } = await api.get(ref('Service', 'classic'));
  await api.create(klipperPod(443, spec.clusterIP, '192.0.2.20/32'));
  await cluster.podReady('klipper');

  const target = { address: node.ipv4, port: 443 };
  await expect.poll(() => askTcp(target, { on: client })).toBe('ping');
  await expect.poll(() => askUdp(target, { on: client })).toBe('ping');
  const stranger = await lan.addHost(21);
  expect(await askTcp(target, { on: stranger })).toBe('reset');
  expect(await askUdp(target, { on: stranger })).toBe('timeout');
});
