import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { onCleanup, openUdp, PROJECT_CORE, startBackend } from '../support/index.ts';
import { createHosts, POD, POD_IPV6, SERVICE, serveOn } from './relay-support.ts';

test.each([
  ['IPv4', POD, '10.42.1.1/24', '10.42.1.3/24'],
  ['IPv6', POD_IPV6, 'fd00:42:1::1/64', 'fd00:42:1::3/64'],
])(
  "a sender with a fixed port recovers in seconds when the node's %s address towards the pod changes",
  async (_, endpoint, before, after) => {
    const { client, node, pod } = await createHosts();
    await startBackend({ ...endpoint, on: pod, tellsPeer: true });
    await serveOn(node, endpoint);
    const sender = await openUdp(SERVICE, { on: client, timeoutMs: 200 });
    await expect.poll(() => sender.ask()).toBe(before.split('/')[0]);

    await node.ip(`address del ${before} dev cni0`, `address add ${after} dev cni0`);
    await expect.poll(() => sender.ask(), { timeout: 10_000 }).toBe(after.split('/')[0]);
  },
);

// Datagrams that wait for ARP count against the listener's send buffer, up to 208 KiB for each
// neighbour. Only the splice core can raise that buffer past this limit of the machine's.
const sendBufferLimit = Number(readFileSync('/proc/sys/net/core/wmem_max', 'utf8'));

test.runIf(PROJECT_CORE === 'splice' || sendBufferLimit >= 4 * 2 ** 20).each([2, 16])(
  'a client gets all its replies while the pod streams to %i that no longer answer ARP',
  async (count) => {
    const { client, node, pod } = await createHosts();
    const absent = Array.from({ length: count }, (_, index) => `192.0.2.${21 + index}`);
    await client.ip(...absent.map((address) => `address add ${address}/24 dev eth0`));

    // Each request to the pod sends a datagram to every subscriber, and then the reply.
    const server = await pod.bindUdp(POD);
    onCleanup(() => server.close());
    const subscribers = [];
    server.on('message', (request, peer) => {
      if (String(request) === 'subscribe') subscribers.push(peer);
      else
        for (const { port, address } of subscribers) server.send(Buffer.alloc(1200), port, address);
      server.send('ok', peer.port, peer.address);
    });
    await serveOn(node);
    for (const from of absent) {
      expect(await (await openUdp(SERVICE, { on: client, from })).ask('subscribe')).toBe('ok');
    }

    await client.ip(...absent.map((address) => `address del ${address}/24 dev eth0`));
    await node.ip('neighbour flush dev eth0');
    const healthy = await openUdp(SERVICE, { on: client });
    for (let request = 1; request <= 768; request++) {
      expect(await healthy.ask(), `request ${request}`).toBe('ok');
    }
    const unresolved = (await node.ip('neighbour show dev eth0')).match(/INCOMPLETE|FAILED/g);
    expect(unresolved).toHaveLength(count);
  },
);

test.runIf(PROJECT_CORE === 'splice').each([
  ['IPv4', POD, 'iptables'],
  ['IPv6', POD_IPV6, 'ip6tables'],
])("each datagram's DSCP is kept both ways, to an %s pod", async (_, endpoint, podTables) => {
  const { client, node, pod } = await createHosts();
  await startBackend({ ...endpoint, on: pod });
  await serveOn(node, endpoint);
  // Each end marks its long datagrams, and drops a long one without the other's mark or a short one with any.
  for (const [host, program, own, other] of [
    [client, 'iptables', 'EF', 'AF41'],
    [pod, podTables, 'AF41', 'EF'],
  ] as const) {
    for (const rule of [
      `-t mangle -A OUTPUT -p udp -m length --length 100: -j DSCP --set-dscp-class ${own}`,
      `-A INPUT -p udp -m length --length 100: -m dscp ! --dscp-class ${other} -j DROP`,
      '-A INPUT -p udp -m length --length :99 -m dscp ! --dscp 0 -j DROP',
    ]) {
      await host.exec([program, '-w', ...rule.split(' ')]);
    }
  }
  const sender = await openUdp(SERVICE, { on: client });
  for (const text of ['x'.repeat(200), 'short', 'y'.repeat(200)])
    expect(await sender.ask(text)).toBe(text);
});
