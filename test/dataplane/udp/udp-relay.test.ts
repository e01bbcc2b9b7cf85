import { randomBytes } from 'node:crypto';
import type { Socket } from 'node:dgram';
import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { once } from 'node:events';
import { describe, expect, test, vi } from 'vitest';
import {
  askUdp,
  freePort,
  freePorts,
  here,
  onCleanup,
  openUdp,
  sleep,
  startBackend,
} from '../../support/index.ts';
import {
  CORES,
  descriptors,
  freezeClock,
  local,
  namedBackends,
  relayed,
  startPlane as startAnyPlane,
  udp,
} from '../harness.ts';

async function bindUdp(port: number) {
  const socket = await here.bindUdp(local(port));
  onCleanup(() => socket.close());
  return socket;
}

/** The node:dgram sockets that this thread makes from now on. `prepare` gets the first one. */
function newUdpSockets(prepare?: (socket: Socket) => void) {
  const sockets: Socket[] = [];
  const onSocket = (message) => {
    if (sockets.push(message.socket) === 1) prepare?.(message.socket);
  };
  subscribe('udp.socket', onSocket);
  onCleanup(() => unsubscribe('udp.socket', onSocket));
  return sockets;
}

describe.each(CORES)('the $name core', (core) => {
  const startPlane = () => startAnyPlane({ core });

  async function startEcho(more = {}) {
    const [port, backend] = [await freePort(), await startBackend()];
    const plane = startPlane();
    await plane.serve(relayed('a', [udp(port, [backend], more)]));
    return { plane, port, backend };
  }

  test('the first datagrams of a flow come back whole and in order, from empty to the largest', async () => {
    const { plane, port } = await startEcho();
    const { socket } = await openUdp(port);
    const sent = [65_507, 0, 1473, 10].map((size) => randomBytes(size));
    const received: Buffer[] = [];
    socket.on('message', (datagram) => received.push(datagram));
    for (const datagram of sent) socket.send(datagram);
    await expect.poll(() => received.length).toBe(4);
    expect(received.map((datagram, index) => datagram.equals(sent[index]!))).not.toContain(false);
    const bytes = { bytesFromClients: 66_990, bytesToClients: 66_990 };
    expect(await plane.counters()).toMatchObject({ total: 1, open: 1, drops: 0, ...bytes });
    expect(plane.log.lines).toEqual([]);
  });

  test('a burst that starts a flow arrives whole and in order', async () => {
    const { plane, port } = await startEcho();
    const { socket } = await openUdp(port);
    const sent = Array.from({ length: 200 }, (_, index) => `${index}`);
    const received: string[] = [];
    socket.on('message', (datagram) => received.push(String(datagram)));
    for (const datagram of sent) socket.send(datagram);
    await expect.poll(() => received, { timeout: 5000 }).toEqual(sent);
    expect((await plane.counters()).drops).toBe(0);
  });

  test('each reply comes from the address that was asked, across families', async () => {
    const [port, backend] = [await freePort(), await startBackend({ address: '::1' })];
    const listeners = ['127.0.0.1', '127.0.0.2', '::1'].map((address) => ({ address, port }));
    await startPlane().serve(relayed('a', [udp(port, [backend], { listeners })]));
    const fromPort = await freePort();
    for (const listener of listeners) expect(await askUdp(listener, { fromPort })).toBe('ping');
    expect(new Set(backend.datagrams.map((sender) => sender.port)).size).toBe(3);
  });

  test('a flow stays while its backend serves or lingers, and moves when it goes', async () => {
    const port = await freePort();
    const [a, b] = await namedBackends('a', 'b');
    const plane = startPlane();
    await plane.serve(relayed('a', [udp(port, [a!])]));
    const client = await openUdp(port);
    const answers = [await client.ask()];
    await plane.serve(relayed('a', [udp(port, [b!, a!])]));
    answers.push(await client.ask());
    await plane.serve(relayed('a', [udp(port, [b!], { drainingBackends: [a!] })]));
    answers.push(await client.ask(), await askUdp(port), await askUdp(port));
    await plane.serve(relayed('a', [udp(port, [b!])]));
    answers.push(await client.ask());
    expect(answers).toEqual(['a', 'a', 'a', 'b', 'b', 'b']);
  });

  test('a flow ends when its port goes to another Service with the same backend', async () => {
    const { plane, port, backend } = await startEcho();
    const client = await openUdp(port);
    await client.ask();
    await plane.serve(relayed('b', [udp(port, [backend])]));
    expect(await client.ask()).toBe('ping');
    expect((await plane.stats()).ports).toMatchObject([{ service: 'b', total: 1, open: 1 }]);
  });

  test('tightened ranges end the flows that they deny, and a denied datagram makes none', async () => {
    const { plane, port, backend } = await startEcho();
    const kept = await openUdp(port, { from: '127.0.0.2' });
    const denied = await openUdp(port, { from: '127.0.0.3' });
    await Promise.all([kept.ask(), denied.ask()]);
    await plane.serve(relayed('a', [udp(port, [backend])], { sourceRanges: ['127.0.0.2/32'] }));
    denied.socket.send('let me in');
    expect(await kept.ask()).toBe('ping');
    await expect
      .poll(plane.counters)
      .toMatchObject({ total: 2, open: 1, refusals: { source_range: 1 } });
    expect(backend.datagrams).toHaveLength(3);
  });

  test.each(['client', 'backend'])(
    'traffic from the %s alone keeps a flow until it stops',
    async (sender) => {
      const [port, backendPort] = (await freePorts(2)) as [number, number];
      const backend = await bindUdp(backendPort);
      const plane = startPlane();
      await plane.serve(
        relayed('a', [udp(port, [local(backendPort)], { udpIdleTimeoutMs: 1000 })]),
      );
      const client = await openUdp(port);
      const before = descriptors();
      const advance = freezeClock();
      client.socket.send('open');
      const [, flow] = await once(backend, 'message');
      for (let beat = 0; beat < 15; beat++) {
        await advance(100);
        if (sender === 'client') client.socket.send('.');
        else backend.send('.', flow.port, flow.address);
        await once(sender === 'client' ? backend : client.socket, 'message');
      }
      expect(await plane.counters()).toMatchObject({ total: 1, open: 1 });
      await advance(1100);
      await expect.poll(plane.open).toBe(0);
      expect(descriptors()).toBeLessThanOrEqual(before);
    },
  );

  test('a datagram arrives although the very next one evicts its flow', async () => {
    const [port, backend] = [await freePort(), await startBackend()];
    const plane = startAnyPlane({ core, settings: { maxUdpFlows: 1 } });
    await plane.serve(relayed('a', [udp(port, [backend])]));
    const [first, second] = [await openUdp(port), await openUdp(port)];
    await first.ask('open');
    first.socket.send('last');
    expect(await second.ask('next')).toBe('next');
    expect(backend.datagrams).toHaveLength(3);
    expect(await plane.counters()).toMatchObject({ evictions: 1, drops: 0 });
  });

  test('a shorter idle timeout applies to the flows that exist', async () => {
    const { plane, port, backend } = await startEcho();
    await askUdp(port);
    await plane.serve(relayed('a', [udp(port, [backend], { udpIdleTimeoutMs: 10 })]));
    await expect.poll(plane.counters).toMatchObject({ total: 1, open: 0 });
  });

  test("a stranger's datagram to a flow's socket does not reach the client", async () => {
    const { plane, port, backend } = await startEcho();
    const client = await openUdp(port);
    await client.ask();
    expect(await askUdp(backend.datagrams[0]!.port, { send: 'forged' })).toBe('refused');
    expect(await client.ask('real')).toBe('real');
    expect((await plane.counters()).bytesToClients).toBe(8);
  });

  test("a flow gives up its socket's port to a listener that wants it", async () => {
    const { plane, port, backend } = await startEcho();
    const [client, bystander] = [await openUdp(port), await openUdp(port)];
    await client.ask();
    await bystander.ask();
    const wanted = backend.datagrams[0]!.port;
    const services = [relayed('a', [udp(port, [backend])]), relayed('b', [udp(wanted, [backend])])];
    expect(await plane.serve(...services)).toEqual({});
    expect(await plane.counters()).toMatchObject({ total: 2, open: 1 });
    expect([await askUdp(wanted), await client.ask()]).toEqual(['ping', 'ping']);
  });

  test('a datagram from source port 0 is forwarded, and the reply is dropped', async () => {
    const [port, backend] = [await freePort(), await startBackend()];
    // Only a raw socket can send from port 0.
    function adoptListener(bound, owner) {
      const socket = core.adoptListener(bound, owner);
      vi.spyOn(socket, 'sender').mockReturnValueOnce(local(0));
      return socket;
    }
    const plane = startAnyPlane({ core: { ...core, adoptListener } });
    await plane.serve(relayed('a', [udp(port, [backend])]));
    (await openUdp(port)).socket.send('zero');
    await expect.poll(plane.counters).toMatchObject({ drops: 1, bytesToClients: 0 });
    expect(backend.datagrams).toHaveLength(1);
    expect(await askUdp(port)).toBe('ping');
  });

  test('after an ICMP error new flows avoid the backend, and its flow works once it is back', async () => {
    const [port, down] = (await freePorts(2)) as [number, number];
    const plane = startPlane();
    await plane.serve(relayed('a', [udp(port, [local(down), await startBackend({ name: 'up' })])]));
    const client = await openUdp(port);
    client.socket.send('anyone?');
    await expect.poll(plane.counters).toMatchObject({ dialFailures: 1, open: 1 });
    expect([await askUdp(port), await askUdp(port)]).toEqual(['up', 'up']);
    await startBackend({ port: down, name: 'back' });
    expect(await client.ask()).toBe('back');
  });

  // The splice core makes its own sockets. test/cluster/relay-limits covers it.
  test.skipIf(core.name === 'splice')(
    'a flow that gets no ephemeral port is refused and freed, and the next one works',
    async () => {
      const { plane, port } = await startEcho();
      const client = await openUdp(port);
      const before = descriptors();
      const flowSockets = newUdpSockets((socket) => {
        socket.bind = () => {
          socket.emit('error', Object.assign(new Error('bind'), { code: 'EADDRINUSE' }));
          return socket;
        };
      });
      client.socket.send('lost');
      await expect
        .poll(plane.counters)
        .toMatchObject({ open: 0, drops: 1, dialFailures: 0, refusals: { process_limit: 1 } });
      expect(descriptors()).toBeLessThanOrEqual(before);
      expect(await client.ask()).toBe('ping');
      expect(flowSockets).toHaveLength(2);
    },
  );

  // The splice core has no queue but the kernel's.
  test.skipIf(core.name === 'splice').each(['flowSockets', 'udpListeners'] as const)(
    'datagrams are dropped and counted, not queued, behind full %s',
    async (kind) => {
      const [port, backend] = [await freePort(), await startBackend()];
      const plane = startPlane();
      const udpListeners = newUdpSockets();
      await plane.serve(relayed('a', [udp(port, [backend])]));
      const client = await openUdp(port);
      const sockets = { udpListeners, flowSockets: newUdpSockets() };
      await client.ask();
      // Loopback never fills a send buffer.
      const queue = vi.spyOn(sockets[kind][0]!, 'getSendQueueCount').mockReturnValue(1000);
      client.socket.send('dropped');
      await expect.poll(plane.counters).toMatchObject({ drops: 1 });
      queue.mockRestore();
      expect(await client.ask('next')).toBe('next');
    },
  );

  test('a datagram too large for the family of the backend is counted as dropped', async () => {
    const [port, backend] = [await freePort(), await startBackend()];
    const listener = { address: '::1', port };
    const plane = startPlane();
    await plane.serve(relayed('a', [udp(port, [backend], { listeners: [listener] })]));
    const client = await openUdp(listener);
    client.socket.send(Buffer.alloc(65_520));
    expect(await client.ask()).toBe('ping');
    expect(await plane.counters()).toMatchObject({ drops: 1, dialFailures: 0 });
  });

  test('a listener keeps more of a burst than a socket with the default buffer does', async () => {
    const datagram = Buffer.alloc(4000);
    /** All of it is sent before this thread reads any, so it has to wait in the kernel. */
    async function sendBurst(port: number) {
      const { socket } = await openUdp(port);
      for (let count = 0; count < 400; count++) socket.send(datagram);
      return socket;
    }
    const [plainPort, port] = (await freePorts(2)) as [number, number];
    const lengths: number[] = [];
    (await bindUdp(plainPort)).on('message', ({ length }) => lengths.push(length));
    const sender = await sendBurst(plainPort);
    // An empty datagram that gets through shows that all of the burst has been read.
    await expect.poll(() => (sender.send(''), lengths.includes(0))).toBe(true);
    const keptByDefault = lengths.reduce((sum, length) => sum + length);

    const plane = startPlane();
    await plane.serve(relayed('a', [udp(port, [await startBackend()])]));
    await sendBurst(port);
    await expect
      .poll(async () => (await plane.counters()).bytesFromClients)
      .toBeGreaterThan(keptByDefault);
  });

  test('a datagram is never sent to a listener of our own', async () => {
    const port = await freePort();
    const plane = startPlane();
    await plane.serve(relayed('a', [udp(port, [local(port)])]));
    (await openUdp(port)).socket.send('round and round');
    await expect.poll(plane.counters).toMatchObject({ total: 0, refusals: { no_backend: 1 } });
  });

  test('backends that come and go under first datagrams leak no socket', async () => {
    const { plane, port, backend } = await startEcho();
    const other = await startBackend();
    const clients = await Promise.all(Array.from({ length: 10 }, () => openUdp(port)));
    const before = descriptors();
    for (let round = 0; round < 100; round++) {
      for (const { socket } of clients) socket.send('first');
      await sleep(round % 2);
      await plane.serve(relayed('a', [udp(port, [[other], [], [backend]][round % 3]!)]));
    }
    expect(await askUdp(port)).toBe('ping');
    await plane.drain(60_000);
    expect(await plane.open()).toBe(0);
    expect(descriptors()).toBeLessThan(before);
  });
});
