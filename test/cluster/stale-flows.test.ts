// A UDP sender keeps its conntrack entry while its port passes from others' NAT rules to svclb.
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, test } from 'vitest';
import { readDnatRules } from '../../src/firewall/foreign-dnat.ts';
import { hostExecOptions } from '../../src/firewall/program.ts';
import { StaleFlows } from '../../src/firewall/stale-flows.ts';
import { type Cluster, Host, type LanHost, startCluster } from '../lab/index.ts';
import {
  askUdp,
  onCleanup,
  recordingLog,
  sleep,
  tempDir,
  tempFile,
  waitFor,
} from '../support/index.ts';
import { streamUdp, trackConnections, udpEntries } from './hooks-support.ts';
import { addPodOf, at, selecting } from './serving.ts';

const DELETED = 'Deleted conntrack entries';

let cluster: Cluster;
let client: LanHost;

beforeAll(async () => {
  cluster = await startCluster();
  client = await cluster.lan.addHost(20);
});

/** Each node's svclb has a namespace, and so a status, to itself. */
async function setUp(name: string, annotations = {}) {
  const node = await cluster.addNode(name);
  await cluster.api.create({ apiVersion: 'v1', kind: 'Namespace', metadata: { name } });
  const addPod = (pod: string) => addPodOf('dns', node, pod, { namespace: name });
  const object = selecting('dns', 5300, { namespace: name, annotations });
  const start = () => node.startSvclb(['--namespace', name]);
  await cluster.api.create(object);
  const pod = await waitFor('a service account', () => addPod('old'));
  async function replacePod() {
    await addPod('new');
    await pod.delete();
    pod.close();
  }
  return { node, object, pod, start, replacePod };
}

test.concurrent.for(['iptables', 'nftables'] as const)(
  'F2: a sender outlives the move from VIP to Proxy and then its pod, beside kube-proxy in %s mode',
  async (mode, { expect }) => {
    const { node, object, start, replacePod } = await setUp(mode, { 'svclb/ip-mode': 'VIP' });
    const [svclb] = await Promise.all([start(), node.startKubeProxy(mode)]);
    const rules = () =>
      node.exec(mode === 'iptables' ? ['iptables-save'] : ['nft', 'list', 'ruleset']);
    await expect.poll(rules, { timeout: 60_000 }).toMatch(new RegExp(`${node.ipv4}.* udp .*5300`));
    const heard = await streamUdp(client, at(node.ipv4, 5300));
    await expect.poll(() => heard.at(-1)).toBe('old');
    expect(await svclb.metric('svclb_udp_flows_total')).toBe(0);

    await cluster.api.patch(object, { metadata: { annotations: { 'svclb/ip-mode': 'Proxy' } } });
    await expect.poll(() => svclb.metric('svclb_udp_flows_total')).toBe(1);
    await replacePod();
    await expect.poll(() => heard.at(-1)).toBe('new');
  },
);

test.concurrent(
  "a svclb that starts and finds Proxy deletes a hostPort's entries once its rule has gone, and no others",
  async ({ expect }) => {
    const { node, object, pod, start, replacePod } = await setUp('klipper');
    const nat = (command: string) =>
      node.exec(['iptables', '-w', '-t', 'nat', ...command.split(' ')]);
    await trackConnections(node);
    await nat('-N CNI-HOSTPORT-DNAT');
    await nat('-A PREROUTING -m addrtype --dst-type LOCAL -j CNI-HOSTPORT-DNAT');
    await nat(
      `-A CNI-HOSTPORT-DNAT -p udp -m multiport --dports 5300,5301 -j DNAT --to ${pod.ipv4}:8080`,
    );
    const ingress = [{ ip: node.ipv4, ipMode: 'Proxy' }];
    await cluster.api.patchStatus(object, { loadBalancer: { ingress } });
    const heard = await streamUdp(client, at(node.ipv4, 5300));
    await streamUdp(client, at(node.ipv4, 5301));
    await expect.poll(() => heard.at(-1)).toBe('old');

    const svclb = await start();
    // Long enough for two looks.
    await sleep(2500);
    expect(svclb.output).not.toContain(DELETED);
    await nat('-F CNI-HOSTPORT-DNAT');
    expect(await askUdp(at(node.ipv4, 5300), { on: client, fromPort: 4000 })).toBe('old');
    await expect.poll(() => svclb.metric('svclb_udp_flows_total')).toBe(2);
    await expect.poll(() => svclb.output).toContain(DELETED);
    expect(await udpEntries(node)).toMatch(new RegExp(`dport=5301 .*src=${pod.ipv4} `));
    expect(await udpEntries(node)).toContain('sport=4000 dport=5300');
    await replacePod();
    await expect.poll(() => heard.at(-1)).toBe('new');
  },
);

test.concurrent(
  '1,000 ports are cleared after one listing, and what our own hook made is spared',
  async ({ expect }) => {
    const host = await Host.create();
    const folder = tempDir();
    const calls = join(folder, 'calls');
    const script = `#!/bin/sh\necho "$1" >>${calls}\nexec ${host.prefix.join(' ')} conntrack "$@"\n`;
    writeFileSync(join(folder, 'conntrack'), script, { mode: 0o755 });
    const routes = Array.from({ length: 1000 }, (_, index) => ({
      from: at('203.0.113.1', 1000 + index),
      to: at('192.0.2.10', 1000 + index),
    }));
    const entry = (from: string, port: number, to: string) =>
      `-I -p udp -t 100 -s ${from} -d 203.0.113.1 --sport 4000 --dport ${port} --dst-nat ${to}\n`;
    const entries = routes.map(({ from }) =>
      entry('192.0.2.20', from.port, `10.42.0.5:${from.port}`),
    );
    entries.push(entry('192.0.2.21', 1000, '192.0.2.10:1000'));
    await host.exec(['conntrack', '--load-file', tempFile('entries', entries.join(''))]);
    const left = async () => (await udpEntries(host)).trim().split('\n');
    expect(await left()).toHaveLength(1001);

    const staleFlows = new StaleFlows(recordingLog(), { ...hostExecOptions(), folders: [folder] });
    onCleanup(() => staleFlows.stop());
    staleFlows.apply(routes);
    await expect
      .poll(left, { timeout: 60_000, interval: 500 })
      .toEqual([expect.stringContaining('src=192.0.2.21 ')]);
    expect(readFileSync(calls, 'utf8')).toMatch(/^-L\n(?:-D\n){1000}(?:-L\n)*$/);
  },
);

test.concurrent(
  'a chain that iptables cannot read is not taken for a missing one',
  async ({ expect }) => {
    const host = await Host.create();
    const folder = tempDir();
    for (const program of ['iptables-nft', 'nft']) {
      const script = `#!/bin/sh\nexec ${host.prefix.join(' ')} ${program} "$@"\n`;
      writeFileSync(join(folder, program), script, { mode: 0o755 });
    }
    const read = () => readDnatRules({ ...hostExecOptions(), folders: [folder] }, 'IPv4');
    expect((await read())(at('192.0.2.10', 53))).toBe(false);
    expect(await host.exec(['nft', 'list', 'ruleset'])).toBe('');

    await host.exec(['iptables-nft', '-t', 'nat', '-N', 'KUBE-SERVICES']);
    await host.exec(['nft', 'add rule ip nat KUBE-SERVICES meta mark set numgen inc mod 2']);
    await expect(read()).rejects.toThrow('iptables-nft failed');
  },
);
