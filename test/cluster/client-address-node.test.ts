// Who keeps their address, and how long the return rules stay.
import { release } from 'node:os';
import { join } from 'node:path';
import { describe, test } from 'vitest';
import { bridgeAddresses } from '../lab/pod-network.ts';
import {
  askBoth,
  askTcp,
  askUdp,
  keepAsking,
  onCleanup,
  openTcp,
  openUdp,
  runSvclb,
  sleep,
  slice,
  startBackend,
  tempDir,
  tempFile,
} from '../support/index.ts';
import { createLab, hiddenCause, hiddenCount } from './client-address-lab.ts';
import {
  addressesOf,
  CAN_PRESERVE,
  preserving,
  returnRules,
  seenAs,
  startOn,
} from './client-address-support.ts';
import { at } from './serving.ts';

const BRIDGE = bridgeAddresses();
const NOT_ASKING = { annotations: {} };
/** Longer than the rules outlast their last socket, so that a removal would show. */
const LINGER_MS = 8000;

describe.runIf(CAN_PRESERVE).concurrent('with the splice core', () => {
  test("the host, the pods' link and link-local clients get a plain dial, and a routed pod does not", async ({
    expect,
  }) => {
    const { node, client, network, pod, start } = await createLab();
    const [neighbour, routed] = await Promise.all([
      network.addPod('bridge'),
      network.addPod('routed'),
    ]);
    const { svclb } = await start(preserving('a', 80, [pod]));
    expect(await seenAs(node, { ipv4: '127.0.0.1', ipv6: '::1' }, 80)).toEqual(addressesOf(BRIDGE));
    for (const asker of [node, pod, neighbour]) {
      expect(await seenAs(asker, node, 80)).toEqual(addressesOf(BRIDGE));
    }
    await client.ip('address add 169.254.7.7/16 dev eth0');
    await node.ip('route add 169.254.7.7 dev eth0');
    const linkLocal = await askBoth(at(node.ipv4, 80), { on: client, from: '169.254.7.7' });
    expect(linkLocal).toEqual([BRIDGE.ipv4, BRIDGE.ipv4]);
    expect(await seenAs(routed, node, 80)).toEqual(addressesOf(routed));
    expect(await hiddenCount(svclb, 'client')).toBe(18);
  });

  test("the pod sees the client's port where it is free, and otherwise another", async ({
    expect,
  }) => {
    const { node, client, pod, backends, start } = await createLab();
    await start([...preserving('a', 80, [pod]), ...preserving('b', 81, [pod])]);
    const daemon = await node.bindUdp(at('0.0.0.0', 40_004));
    onCleanup(() => daemon.close());
    for (const [index, family] of ['ipv4', 'ipv6'].entries()) {
      const options = { on: client, from: client[family], fromPort: 40_003 };
      expect(await askUdp(at(node[family], 80), options)).toBe(client[family]);
      expect(backends[index].datagrams[0].port).toBe(40_003);
    }
    for (const fromPort of [40_004, 123]) {
      expect(await askUdp(at(node.ipv4, 80), { on: client, fromPort })).toBe(client.ipv4);
      expect(backends[0].datagrams.at(-1).port).not.toBe(fromPort);
    }
    for (const port of [80, 81]) {
      const open = await openTcp(at(node.ipv4, port), { on: client, fromPort: 40_005 });
      expect(await open.ask()).toBe(client.ipv4);
    }
    const [major, minor] = release().split('.').map(Number);
    if (major * 100 + minor < 603) return;
    expect([...backends[0].open].map(({ remotePort }) => remotePort === 40_005)).toEqual([
      true,
      false,
    ]);
  });

  test('a routed pod that is its own client gets a plain dial', async ({ expect }) => {
    const { node, network, start } = await createLab();
    const pod = await network.addPod('routed');
    await startOn(pod);
    const { svclb } = await start(preserving('a', 80, [pod]));
    expect(await seenAs(pod, node, 80)).toEqual(addressesOf({ ...BRIDGE, ipv4: '169.254.1.1' }));
    expect(await hiddenCount(svclb, 'client')).toBe(4);
  });

  test('a pod elsewhere, a hostNetwork pod and a pod of the other family get a plain dial', async ({
    expect,
  }) => {
    const { node, client, pod, start } = await createLab();
    await startBackend({ address: node.ipv4, port: 8080, tellsPeer: true, on: node });
    const only = (name: string, port: number, address: string, nodeName: string) => [
      preserving(name, port, [pod])[0],
      slice(name, 8080, [{ address, nodeName }]),
    ];
    const { svclb } = await start([
      ...only('a', 80, pod.ipv4, 'n2'),
      ...only('host', 81, node.ipv4, 'n1'),
      ...only('family', 82, pod.ipv6, 'n1'),
    ]);
    const answers = [80, 81, 82].map((port) => askBoth(at(node.ipv4, port), { on: client }));
    expect(await Promise.all(answers)).toEqual(
      [BRIDGE.ipv4, node.ipv4, BRIDGE.ipv6].map((address) => [address, address]),
    );
    expect(await hiddenCount(svclb, 'backend')).toBe(6);
    await expect.poll(() => hiddenCause(svclb)).toContain('none of them is on this node');
  });

  test('the flag asks for every Service, and the annotation opts one out', async ({ expect }) => {
    const { node, client, pod, start } = await createLab();
    const optedOut = { annotations: { 'svclb/client-address': 'node' } };
    const objects = [preserving('a', 80, [pod], NOT_ASKING), preserving('b', 81, [pod], optedOut)];
    const { svclb } = await start(objects.flat(), [
      '--client-address',
      'preserve',
      '--mark-bit',
      '20',
    ]);
    expect(await seenAs(client, node, 80)).toEqual(addressesOf(client));
    expect(await seenAs(client, node, 81)).toEqual(addressesOf(BRIDGE));
    expect(await returnRules(node)).toContainEqual(expect.stringContaining('0x100000/0x100000'));
    expect((await svclb.get('/metrics')).body).not.toMatch(/hidden_total\{.*service="b"/);

    await svclb.kill();
    expect((await runSvclb(['cleanup'], { on: node })).stdout).toBe('Removed 6 rules.\n');
    expect(await returnRules(node)).toEqual([]);
  });

  test('it works under src_valid_mark, with one more rule for as long as that is set', async ({
    expect,
  }) => {
    const { node, client, pod, start } = await createLab();
    await node.sysctl('net/ipv4/conf/all/src_valid_mark', 1);
    await start(preserving('a', 80, [pod]));
    expect(await seenAs(client, node, 80)).toEqual(addressesOf(client));
    expect(await returnRules(node)).toContain(
      '82: from all fwmark 0x10/0x10 iif lo lookup main proto 83',
    );
    await node.sysctl('net/ipv4/conf/all/src_valid_mark', 0);
    await expect.poll(() => returnRules(node)).toHaveLength(6);
  });

  test("another program's transparent sockets work beside ours, and do not keep our rules", async ({
    expect,
  }) => {
    const { node, client, pod, start } = await createLab();
    await node.exec(
      'iptables -t mangle -A PREROUTING -m socket --transparent -j MARK --set-mark 1'.split(' '),
    );
    await node.ip('rule add fwmark 1 lookup 100', 'route add local default dev lo table 100');
    const dir = tempDir();
    const scratch = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map(
      (use) => `${use}_temp_path ${dir}/${use};`,
    );
    const config = `daemon off; master_process off; pid ${dir}/pid; events {}
      http { access_log off; ${scratch.join(' ')} server { listen 81; location / {
      proxy_bind $remote_addr transparent; proxy_buffering off; proxy_pass http://${pod.ipv4}:8081; } } }`;
    node.spawn(['nginx', '-e', 'stderr', '-c', tempFile('nginx.conf', config)]);
    const onConnection = (socket) => socket.write(`HTTP/1.0 200 OK\r\n\r\n${socket.remoteAddress}`);
    await startBackend({ address: pod.ipv4, port: 8081, onConnection, on: pod });
    const throughNginx = async () =>
      (await openTcp(at(node.ipv4, 81), { on: client })).ask('GET / HTTP/1.0\r\n\r\n');

    const { update } = await start(preserving('a', 80, [pod]));
    expect(await seenAs(client, node, 80)).toEqual(addressesOf(client));
    await expect.poll(throughNginx).toContain(client.ipv4);
    await update(preserving('b', 82, [pod], NOT_ASKING));
    await expect.poll(() => returnRules(node)).toEqual([]);
    expect(await throughNginx()).toContain(client.ipv4);
  });

  test('the rules outlast the annotation for as long as a connection needs them, and a drain too', async ({
    expect,
  }) => {
    const { node, client, pod, start } = await createLab();
    const { svclb, update } = await start(preserving('a', 80, [pod]));
    const open = await openTcp(at(node.ipv4, 80), { on: client });
    expect(await open.ask()).toBe(client.ipv4);
    await update(preserving('a', 80, [pod], NOT_ASKING));
    expect(await seenAs(client, node, 80)).toEqual(addressesOf(BRIDGE));
    await sleep(LINGER_MS);
    expect(await returnRules(node), "only IPv4's").toHaveLength(3);
    expect(await open.ask()).toBe(client.ipv4);

    svclb.signal('SIGTERM');
    await expect.poll(() => askTcp(at(node.ipv4, 80), { on: client })).toBe('refused');
    expect(await open.ask()).toBe(client.ipv4);
    open.close();
    await svclb.exited;
    expect(await returnRules(node)).toEqual([]);
  });

  test('an update keeps every address and changes no rule, even to a successor that does not ask', async ({
    expect,
  }) => {
    const { node, client, network, pod, backends, start } = await createLab();
    const slow = await network.addPod('bridge');
    await startOn(slow);
    const flags = ['--state-dir', join(tempDir(), 'state'), '--connect-timeout', '30s'];
    const objects = (options = {}) => [
      ...preserving('a', 80, [pod], options),
      ...preserving('slow', 81, [slow], options),
    ];
    const target = at(node.ipv4, 80);
    const { svclb: first } = await start(objects(), flags);
    const monitors = [
      node.spawn(['stdbuf', '-oL', 'xtables-monitor', '--event']),
      node.spawn(['ip', 'monitor', 'rule']),
    ];
    const open = [await openTcp(target, { on: client }), await openUdp(target, { on: client })];
    const stops = [
      ...open.map((each) => keepAsking(() => each.ask())),
      keepAsking(() => askTcp(target, { on: client })),
    ];
    const { svclb: second } = await start(objects(), flags);
    await slow.exec('iptables -A INPUT -p tcp -j DROP'.split(' '));
    const dialling = (await openTcp(at(node.ipv4, 81), { on: client, timeoutMs: 30_000 })).ask();
    await expect.poll(() => first.metric('svclb_open_connections', { service: 'slow' })).toBe(1);
    await first.stop();
    await slow.exec('iptables -F INPUT'.split(' '));
    expect(await dialling).toBe(client.ipv4);
    expect(await Promise.all(stops.map((stop) => stop()))).toEqual(stops.map(() => [client.ipv4]));
    expect(new Set(backends[0].datagrams.map(({ port }) => port)).size).toBe(1);
    expect(await askUdp(target, { on: client })).toBe(client.ipv4);
    expect(await second.metric('svclb_client_address_hidden_total')).toBe(0);
    expect(monitors.map(({ stdout }) => stdout.match(/^.*(?:svclb|proto 83).*$/gm))).toEqual([
      null,
      null,
    ]);

    await start(objects(NOT_ASKING), flags);
    await second.stop();
    await sleep(LINGER_MS);
    expect(await Promise.all(open.map((each) => each.ask()))).toEqual([client.ipv4, client.ipv4]);
    expect(await returnRules(node), "only IPv4's").toHaveLength(3);
  });

  test('an answered flow keeps its socket through silence after an update', async ({ expect }) => {
    const { lan, network, node, client, start } = await createLab();
    const [pod, other] = await Promise.all([network.addPod('bridge'), lan.addHost(21)]);
    const server = await pod.bindUdp(at(pod.ipv4, 8080));
    onCleanup(() => server.close());
    server.on('message', (data, { address, port }) => {
      if (String(data) === 'ping') server.send(`${address}:${port}`, port, address);
    });
    const flags = ['--state-dir', join(tempDir(), 'state')];
    const target = at(node.ipv4, 80);
    const { svclb } = await start(preserving('a', 80, [pod]), flags);
    const flow = await openUdp(target, { on: client });
    const before = await flow.ask();
    expect(before).toContain(client.ipv4);
    await start(preserving('a', 80, [pod]), flags);
    await svclb.stop();
    expect(await askUdp(target, { on: other })).toContain(other.ipv4);
    // Each waits 2 s, which is the silence after which a flow's source is checked.
    for (let round = 0; round < 3; round++) expect(await flow.ask('ignored')).toBe('timeout');
    expect(await flow.ask()).toBe(before);
  });
});
