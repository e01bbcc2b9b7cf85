// `svclb/client-address: preserve` on a real API server, beside real kube-proxy, with real servers.
import { beforeAll, describe, expect, test } from 'vitest';
import { ref, requireDebian, startCluster } from '../lab/index.ts';
import { bridgeAddresses, createPodNetwork, type PodHost } from '../lab/pod-network.ts';
import {
  askBoth,
  askTcp,
  connectTcp,
  openTcp,
  runSvclb,
  service,
  slice,
  tempDir,
  tempFile,
} from '../support/index.ts';
import {
  addressesOf,
  CAN_PRESERVE,
  PRESERVE,
  preserving,
  returnRules,
  seenAs,
  startOn,
} from './client-address-support.ts';
import { addClient, EXTERNAL_IPS, routeThrough } from './hooks-support.ts';
import { at } from './serving.ts';

const NAT_ADDRESS = '198.51.100.7';
const DUAL_STACK = { ipFamilyPolicy: 'RequireDualStack' };

/** It logs each request as the client's address and the path. */
async function startNginx(pod: PodHost) {
  requireDebian('nginx');
  const dir = tempDir();
  const scratch = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map(
    (use) => `${use}_temp_path ${dir}/${use};`,
  );
  const config = `daemon off; master_process off; pid ${dir}/pid; events {}
    http { ${scratch.join(' ')} log_format who '$remote_addr $uri'; access_log ${dir}/log who;
    server { listen 80; listen [::]:80; return 200 hello; } }`;
  const nginx = pod.spawn(['nginx', '-e', 'stderr', '-c', tempFile('nginx.conf', config)]);
  await nginx.waitFor('nginx', () => connectTcp(at(pod.ipv4, 80), { on: pod }));
  return () => pod.exec(['cat', `${dir}/log`]);
}

async function startDnsmasq(pod: PodHost) {
  requireDebian('dnsmasq', 'dnsmasq-base');
  const log = `${tempDir()}/log`;
  const config = ['no-resolv', 'no-hosts', 'address=/test/192.0.2.80', 'log-queries', 'pid-file='];
  const file = tempFile('dnsmasq.conf', [...config, `log-facility=${log}`].join('\n'));
  const dnsmasq = pod.spawn(['dnsmasq', '--keep-in-foreground', '--user=root', '-C', file]);
  await dnsmasq.waitFor('dnsmasq', () => connectTcp(at(pod.ipv4, 53), { on: pod }));
  return () => pod.exec(['cat', log]);
}

describe.runIf(CAN_PRESERVE).each(['iptables', 'nftables'] as const)('beside %s mode', (mode) => {
  let cluster, node, client, svclb, pods, stateDir;

  beforeAll(async () => {
    cluster = await startCluster({ controllers: [] });
    node = await cluster.addNode('n1', { externalIPs: [NAT_ADDRESS] });
    await node.sysctl('net/bridge/bridge-nf-call-iptables', 1);
    await node.sysctl('net/bridge/bridge-nf-call-ip6tables', 1);
    const network = await createPodNetwork(node);
    const [bridge, routed] = await Promise.all([
      network.addPod('bridge'),
      network.addPod('routed'),
    ]);
    pods = { bridge, routed };
    await Promise.all([startOn(bridge), startOn(routed), node.startKubeProxy(mode)]);
    client = await addClient(cluster.lan, node);
    stateDir = tempDir();
    svclb = await node.startSvclb(['--state-dir', stateDir]);
  });

  const explain = async (name: string, ip: string, flags = ['--admin', svclb.admin]) => {
    const args = ['explain', name, '--from', ip, ...flags, '-o', 'json'];
    return JSON.parse((await runSvclb(args, { on: node })).stdout).from;
  };

  test('there is no rule until a Service asks, and the cure that ClientAddressHidden offers works', async () => {
    const options = { annotations: {}, spec: { externalTrafficPolicy: 'Local' } };
    await cluster.api.create(preserving('local', 8000, [pods.bridge], options));
    const hidden = async () =>
      (await svclb.findings('local')).find(({ code }) => code === 'ClientAddressHidden');
    await expect.poll(hidden).toMatchObject({
      next: expect.stringContaining('annotate service local svclb/client-address=preserve'),
    });
    await expect.poll(() => seenAs(client, node, 8000)).toEqual(addressesOf(bridgeAddresses()));
    expect(await returnRules(node)).toEqual([]);
    expect(await explain('local', client.ipv4)).toMatchObject({ podSees: 'node' });

    await cluster.api.patch(ref('Service', 'local'), { metadata: PRESERVE });
    await expect.poll(() => seenAs(client, node, 8000)).toEqual(addressesOf(client));
    expect(await hidden()).toBeUndefined();
    expect(await returnRules(node)).toHaveLength(6);
    expect(await explain('local', client.ipv4)).toMatchObject({ podSees: 'client' });
    expect(await explain('local', node.ipv4)).toMatchObject({ podSees: 'node' });
    const wholeCluster = ['--cluster', '--kubeconfig', cluster.kubeconfig];
    await expect
      .poll(() => explain('local', client.ipv4, wholeCluster))
      .toMatchObject({ podSees: 'client' });
  });

  test.each([
    ['bridge', 81],
    ['routed', 82],
  ])("nginx and dnsmasq in a %s pod log the outside client's address", async (name, port) => {
    const pod = pods[name];
    const [accessLog, queryLog] = await Promise.all([startNginx(pod), startDnsmasq(pod)]);
    const ports = (http: number, dns: number) => [
      { name: 'http', port: http },
      { name: 'dns', port: dns, protocol: 'UDP' },
      { name: 'dns-tcp', port: dns },
    ];
    await cluster.api.create(
      service(name, ports(port, port + 5300), { ...PRESERVE, spec: DUAL_STACK }),
      ['ipv4', 'ipv6'].map((family) =>
        slice(name, ports(80, 53), [{ address: pod[family], nodeName: 'n1' }], {
          name: `${name}-${family}`,
        }),
      ),
    );
    await expect.poll(async () => (await svclb.service(name))?.ports[0].backends).toHaveLength(2);

    for (const family of ['ipv4', 'ipv6']) {
      const url = `http://${family === 'ipv4' ? node.ipv4 : `[${node.ipv6}]`}:${port}/${family}`;
      expect(await client.exec(['curl', '-qsS', '--noproxy', '*', '-m', '5', url])).toBe('hello');
      await expect.poll(accessLog).toContain(`${client[family]} /${family}\n`);
      for (const transport of ['notcp', 'tcp']) {
        const question = `${transport}.${family}.test`;
        const dig = ['dig', '-r', `@${node[family]}`, '-p', String(port + 5300), '+tries=1'];
        expect(await client.exec([...dig, '+short', `+${transport}`, question])).toBe(
          '192.0.2.80\n',
        );
        await expect.poll(queryLog).toContain(`query[A] ${question} from ${client[family]}\n`);
      }
    }
    expect(await svclb.metric('svclb_client_address_hidden_total', { service: name })).toBe(0);
    expect(await svclb.metric('svclb_udp_flows_total', { service: name })).toBe(2);
  });

  test('it holds behind a hook', async () => {
    const spec = { type: 'ClusterIP', clusterIP: 'None', externalIPs: EXTERNAL_IPS };
    await cluster.api.create(preserving('hooked', 8001, [pods.routed], { spec }));
    const [ipv4, ipv6] = EXTERNAL_IPS;
    await expect.poll(() => seenAs(client, { ipv4, ipv6 }, 8001)).toEqual(addressesOf(client));
  });

  test('it holds behind NAT, with source ranges', async () => {
    const router = await cluster.lan.addHost(30);
    await router.sysctl('net/ipv4/ip_forward', 1);
    await router.sysctl('net/ipv4/conf/all/send_redirects', 0);
    await router.sysctl('net/ipv4/conf/eth0/send_redirects', 0);
    const dnat = `-t nat -A PREROUTING -d ${NAT_ADDRESS} -j DNAT --to-destination ${node.ipv4}`;
    await router.exec(['iptables', ...dnat.split(' ')]);
    await client.ip('address add 203.0.113.9/32 dev lo', 'address add 203.0.113.99/32 dev lo');
    await routeThrough(client, router, [NAT_ADDRESS]);
    await routeThrough(router, client, ['203.0.113.0/24']);
    await routeThrough(node, router, ['203.0.113.0/24']);
    const spec = { loadBalancerSourceRanges: ['203.0.113.0/28'], externalTrafficPolicy: 'Local' };
    await cluster.api.create(preserving('guarded', 8002, [pods.bridge], { spec }));

    const from = (address: string) => askBoth(at(NAT_ADDRESS, 8002), { on: client, from: address });
    await expect.poll(() => from('203.0.113.9')).toEqual(['203.0.113.9', '203.0.113.9']);
    expect(await from('203.0.113.99')).toEqual(['reset', 'timeout']);
  });

  test("a source port that the client's own flow through kube-proxy has too still works", async () => {
    const { spec } = await cluster.api.get(ref('Service', 'local'));
    const nodePort = at(node.ipv4, spec.ports[0].nodePort);
    await expect.poll(() => askTcp(nodePort, { on: client })).toBe(client.ipv4);
    const range = 'net/ipv4/ip_local_port_range';
    const direct = await openTcp(nodePort, { on: client, fromPort: 40_000 });
    await node.sysctl(range, '40000 40000');
    const relayed = await openTcp(at(node.ipv4, 8000), { on: client });
    const first = await relayed.ask().finally(() => node.sysctl(range, '32768 60999'));
    expect(await node.exec(['ss', '-tn'])).toContain(`${client.ipv4}:40000`);
    expect([first, await relayed.ask()]).toEqual([client.ipv4, client.ipv4]);
    // The kernel hands that flow's replies to our socket for as long as it is open.
    relayed.socket.resetAndDestroy();
    expect(await direct.ask()).toBe(client.ipv4);
  });

  test('lost replies raise an Event', async () => {
    await pods.routed.ip('route add blackhole 192.0.2.20');
    await cluster.api.create(preserving('lossy', 8003, [pods.routed]));
    await expect
      .poll(() => askTcp(at(node.ipv4, 8003), { on: client, timeoutMs: 20_000 }))
      .toBe('reset');
    const events = async () =>
      (await cluster.api.list('Event'))
        .filter((event) => event.involvedObject.name === 'lossy')
        .map(({ reason }) => reason);
    await expect.poll(events).toContain('DialsFailing');
  });

  test('a restart from the saved snapshot keeps it, and a clean exit leaves no rule', async () => {
    await Promise.all([svclb.kill(), cluster.apiServer.stop()]);
    svclb = await node.startSvclb(['--state-dir', stateDir], { ready: false });
    await expect.poll(() => seenAs(client, node, 8000)).toEqual(addressesOf(client));
    expect((await svclb.report()).source.stale).toBe(true);
    expect(await svclb.stop()).toBe(0);
    expect(await returnRules(node)).toEqual([]);
  });
});
