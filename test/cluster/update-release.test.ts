import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { decode } from '../../src/status/lease-format.ts';
import { buildRelease, HAS_RELEASE } from '../handover/release.ts';
import { End, keepSending } from '../handover/traffic.ts';
import { CAN_HAND_OVER } from '../handover/update.ts';
import {
  askBoth,
  connectTcp,
  keepAsking,
  openTcp,
  openUdp,
  type SvclbOptions,
  tempDir,
  waitFor,
} from '../support/index.ts';
import { PRESERVE, returnRules } from './client-address-support.ts';
import { addClient, answers, chainLines, EXTERNAL_IPS } from './hooks-support.ts';
import {
  LEASE_NAMESPACE,
  Tenant,
  type TenantCluster,
  startTenantCluster,
} from './status-tenant.ts';

const CURRENT = {};

let release: SvclbOptions;
let cluster: TenantCluster;

/** A node with one Service, and a state folder that both versions use. */
async function setUp(namespace: string) {
  const tenant = await Tenant.create(cluster, namespace, [{}]);
  const [node] = tenant.nodes;
  const pod = await tenant.addPod(node, 'web', 'web', { echo: true });
  await tenant.addService('web', 80);
  const folder = tempDir();
  const flags = ['--kubeconfig', cluster.svclbKubeconfig, '--state-dir', folder];
  flags.push('--namespace', namespace, '--lease-namespace', LEASE_NAMESPACE);
  const start = (version: SvclbOptions, ready = true) =>
    node.startSvclb(flags, { ...version, ready });
  const savedSince = (time: number) =>
    waitFor('a snapshot with an endpoint', () => {
      const name = readdirSync(folder).find((each) => /^snapshot-\w+\.json$/.test(each));
      const text = readFileSync(join(folder, name), 'utf8');
      return new Date(JSON.parse(text).savedAt).getTime() >= time && text.includes(pod.ipv4);
    });
  return { tenant, node, pod, start, savedSince };
}

describe.runIf(HAS_RELEASE)('between the release and this build', () => {
  beforeAll(async () => {
    [release, cluster] = await Promise.all([buildRelease(), startTenantCluster()]);
  });

  test.runIf(CAN_HAND_OVER)(
    'an update and a rollback cut nothing, and keep the Lease, the rules and the status',
    async () => {
      const { tenant, node, pod, start, savedSince } = await setUp('update');
      const on = await addClient(cluster.lan, node);
      const addresses = [node.ipv4, EXTERNAL_IPS[0]];
      const headless = { type: 'ClusterIP', clusterIP: 'None', externalIPs: [EXTERNAL_IPS[0]] };
      await tenant.addService('hooked', 80, { spec: { ...headless, selector: { app: 'web' } } });
      const seenPod = await tenant.addPod(node, 'seen', 'seen', { tellsPeer: true });
      await tenant.addService('seen', 81, PRESERVE);
      const seen = { address: node.ipv4, port: 81 };

      let old = await start(release);
      await Promise.all([tenant.published('web'), tenant.published('seen'), savedSince(0)]);
      await expect.poll(() => answers(on, 80, addresses)).toEqual(['ping']);
      await expect.poll(() => askBoth(seen, { on })).toEqual([on.ipv4, on.ipv4]);

      const lease = () => cluster.api.get(tenant.leaseOf(node.name));
      const stopReadingLease = keepAsking(async () => {
        const { uid, annotations } = (await lease()).metadata;
        return JSON.stringify({ uid, ...decode(annotations) });
      }, 50);
      const monitor = node.spawn(['stdbuf', '-oL', 'xtables-monitor', '--event']);
      const ourRules = async () => [await chainLines(node), await returnRules(node)];
      const [rules, writes] = [await ourRules(), tenant.writes()];
      expect(rules).not.toContainEqual([]);

      const transfers: End[] = [];
      const clients: { ask(): Promise<string>; answer: string }[] = [];
      const askAll = async () => {
        for (const client of clients) expect(await client.ask()).toBe(client.answer);
      };
      const backends = [...pod.backends, ...seenPod.backends];
      const sourcesAtPods = () =>
        new Set(backends.flatMap(({ datagrams }) => datagrams.map(({ port }) => port)));
      keepSending(transfers);

      for (const version of [CURRENT, release]) {
        // Each version also passes on what it opened itself.
        for (const address of addresses) {
          transfers.push(new End(await connectTcp({ address, port: 80 }, { on })));
          clients.push({ ...(await openUdp({ address, port: 80 }, { on })), answer: 'ping' });
        }
        for (const open of [openTcp, openUdp]) {
          clients.push({ ...(await open(seen, { on })), answer: on.ipv4 });
        }
        await askAll();
        const sources = sourcesAtPods();

        const next = await start(version);
        expect(await old.stop()).toBe(0);
        expect(old.output).toContain('handed over to the successor');
        await askAll();
        expect(sourcesAtPods(), 'no flow starts again').toEqual(sources);
        expect(await next.metric('svclb_udp_flows_total')).toBe(0);

        expect(await answers(on, 80, addresses)).toEqual(['ping']);
        expect(await askBoth(seen, { on })).toEqual([on.ipv4, on.ipv4]);
        const { renewTime } = (await lease()).spec;
        await expect.poll(async () => (await lease()).spec.renewTime).not.toBe(renewTime);
        old = next;
      }

      const outcomes = await Promise.all(transfers.map((transfer) => transfer.finish()));
      expect(new Set(outcomes)).toEqual(new Set(['whole']));
      expect(await stopReadingLease()).toHaveLength(1);
      expect(await ourRules()).toEqual(rules);
      expect(monitor.stdout, 'not even for a moment').not.toMatch(/svclb/i);
      expect(tenant.writes()).toBe(writes);
    },
  );

  test("with the API server away, each serves from the other's snapshot", async () => {
    const { node, start, savedSince } = await setUp('snapshot');
    let running = await start(release);
    let syncedAfter = 0;
    for (const version of [CURRENT, release]) {
      await savedSince(syncedAfter);
      await running.kill();
      await cluster.apiServer.stop();
      running = await start(version, false);
      await expect.poll(() => askBoth(80, { on: node })).toEqual(['ping', 'ping']);
      expect(await running.report()).toMatchObject({ source: { stale: true } });
      syncedAfter = Date.now();
      await cluster.apiServer.start();
      await running.ready();
    }
  });
});
