import { PassThrough } from 'node:stream';
import { describe, expect, test } from 'vitest';
import { asTunnelError } from '../../src/tunnel/failure.ts';
import {
  askTcp,
  askUdp,
  freePort,
  here,
  onCleanup,
  openUdp,
  startBackend,
} from '../support/index.ts';
import {
  CORES,
  freezeClock,
  local,
  type PlaneOptions,
  relayed,
  startPlane,
  startSynSwallower,
  tcp,
  udp,
} from './harness.ts';

const nobody = async () => local(await freePort());

async function start(pool: typeof tcp, backends: Parameters<typeof tcp>[1], options: PlaneOptions) {
  const port = await freePort();
  const plane = startPlane(options);
  const serve = (next: typeof backends) => plane.serve(relayed('a', [pool(port, next)]));
  await serve(backends);
  return { plane, port, serve, failing: () => plane.failingPorts() };
}

describe.each(CORES)('on the $name core', (core) => {
  test('a TCP port fails until a dial succeeds', async () => {
    const backend = await nobody();
    const { port, failing } = await start(tcp, [backend], { core });
    expect(await failing()).toEqual([]);
    expect(await askTcp(port)).toBe('reset');
    const name = { namespace: 'default', service: 'a', port, protocol: 'TCP' };
    expect(await failing()).toEqual([{ ...name, extent: 'all', backend, cause: 'ECONNREFUSED' }]);
    await startBackend(backend);
    expect(await askTcp(port)).toBe('ping');
    expect(await failing()).toEqual([]);
  });

  test('a dial that times out says so', async () => {
    const options = { core, settings: { connectTimeoutMs: 30 } };
    const { port, failing } = await start(tcp, [await startSynSwallower()], options);
    expect(await askTcp(port)).toBe('reset');
    expect(await failing()).toMatchObject([{ extent: 'all', cause: 'ETIMEDOUT' }]);
  });

  test('a UDP port fails from an ICMP error until a reply', async () => {
    const backend = await nobody();
    const { port, failing } = await start(udp, [backend], { core });
    const client = await openUdp(port);
    client.socket.send('ping');
    await expect.poll(failing).toMatchObject([{ extent: 'all', backend, cause: 'ECONNREFUSED' }]);
    await startBackend(backend);
    expect(await client.ask()).toBe('ping');
    expect(await failing()).toEqual([]);
  });

  test('an ICMP error counts when the next send takes it, as with a pair of DNS queries', async () => {
    const { port, failing } = await start(udp, [await nobody()], { core });
    const { socket } = await openUdp(port);
    socket.send('A');
    socket.send('AAAA');
    await expect.poll(failing).toMatchObject([{ extent: 'all', cause: 'ECONNREFUSED' }]);
  });
});

test('only some fail while another backend answers, and all once that stops too', async () => {
  const [dead, live] = [await nobody(), await startBackend()];
  const { port, failing } = await start(tcp, [dead, live], {});
  expect(await askTcp(port)).toBe('ping');
  expect(await failing()).toMatchObject([{ extent: 'some', backend: dead }]);
  live.close();
  expect(await askTcp(port)).toBe('reset');
  expect(await failing()).toMatchObject([{ extent: 'all', backend: dead }]);
});

test('one client that is turned away is enough, though it tried only three of five', async () => {
  const backends = await Promise.all([1, 2, 3, 4, 5].map(nobody));
  const { port, failing } = await start(tcp, [...backends, await startBackend()], {});
  expect(await askTcp(port)).toBe('reset');
  expect(await failing()).toMatchObject([{ extent: 'all' }]);
  expect(await askTcp(port)).toBe('ping');
  expect(await failing()).toMatchObject([{ extent: 'some' }]);
});

test('a UDP backend that has not been tried is not taken for a failing one', async () => {
  const { port, failing } = await start(udp, [await nobody(), await startBackend()], {});
  (await openUdp(port)).socket.send('ping');
  await expect.poll(failing).toMatchObject([{ extent: 'some' }]);
  expect(await askUdp(port)).toBe('ping');
});

test('a UDP backend that never replies has recovered once it draws no more errors', async () => {
  const advance = freezeClock();
  const backend = await nobody();
  const { port, failing } = await start(udp, [backend], {});
  const { socket } = await openUdp(port);
  socket.send('lost');
  await expect.poll(failing).toHaveLength(1);
  await advance(6000);
  expect(await failing()).toHaveLength(1);
  const sink = await here.bindUdp(backend);
  onCleanup(() => sink.close());
  await new Promise((resolve) => sink.once('message', resolve) && socket.send('taken'));
  await advance(6000);
  expect(await failing()).toEqual([]);
});

test('a failure is forgotten after a minute, or when its backend or Service leaves', async () => {
  const advance = freezeClock();
  const { plane, port, serve, failing } = await start(tcp, [await nobody()], {});
  const ways = [() => advance(2000), async () => serve([await nobody()]), () => plane.serve()];
  for (const forget of ways) {
    expect(await askTcp(port)).toBe('reset');
    await advance(59_000);
    expect(await failing()).toHaveLength(1);
    await forget();
    expect(await failing()).toEqual([]);
  }
});

describe('through a tunnel', () => {
  const backends = [{ ...local(80), tunnel: 'ns/pod' }];

  test("the cause is the tunnel's own message", async () => {
    let isAllowed = false;
    const openTunnel = async () => {
      if (!isAllowed) throw Object.assign(new Error('HTTP 403'), { code: 'TUNNEL_FORBIDDEN' });
      return new PassThrough();
    };
    const { port, failing } = await start(tcp, backends, { openTunnel });
    expect(await askTcp(port)).toBe('reset');
    expect(await failing()).toMatchObject([
      { extent: 'all', cause: 'HTTP 403', tunnelCode: 'TUNNEL_FORBIDDEN' },
    ]);
    isAllowed = true;
    expect(await askTcp(port)).toBe('ping');
    expect(await failing()).toEqual([]);
  });

  test.each(['EMFILE', 'EADDRNOTAVAIL'])(
    "this host's %s is no failure of the pod",
    async (code) => {
      const error = asTunnelError(Object.assign(new Error(`connect ${code}`), { code }));
      const openTunnel = () => Promise.reject(error);
      const { plane, port, failing } = await start(tcp, backends, { openTunnel });
      expect(await askTcp(port)).toBe('reset');
      expect(await failing()).toEqual([]);
      expect((await plane.counters()).refusals.process_limit).toBe(1);
    },
  );
});
