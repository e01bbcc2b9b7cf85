import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { Budget } from '../../src/dataplane/policy/budget.ts';
import { askTcp, askUdp, freePorts, openTcp, openUdp, startBackend } from '../support/index.ts';
import { CORES, local, type PlaneOptions, relayed, startPlane, tcp, udp } from './harness.ts';

/** Opens connections until one is reset. */
async function fill(port: number, from?: string) {
  const clients = [];
  for (;;) {
    const client = await openTcp(port, { from }).catch(() => undefined);
    if ((await client?.ask()) !== 'ping') return clients;
    clients.push(client!);
  }
}

describe.each(CORES)('the $name core', (core) => {
  /** Services `a` and `b`, each on TCP and UDP. */
  async function startTwo(options: PlaneOptions, moreOfA = {}) {
    const [a, b] = (await freePorts(2)) as [number, number];
    const backends = [await startBackend()];
    const plane = startPlane({ core, ...options });
    const both = (port: number) => [tcp(port, backends), udp(port, backends)];
    await plane.serve(relayed('a', both(a), moreOfA), relayed('b', both(b)));
    return { plane, a, b, backend: backends[0]! };
  }

  test("past a Service's own limit the excess is reset and counted, and service returns", async () => {
    const { plane, a, b } = await startTwo({}, { maxConnections: 3 });
    const clients = await fill(a);
    expect(clients).toHaveLength(3);
    expect(await plane.counters()).toMatchObject({ total: 3, refusals: { service_limit: 1 } });
    expect([await clients[0]!.ask(), await askTcp(b), await askUdp(a)]).toEqual([
      'ping',
      'ping',
      'ping',
    ]);
    clients[0]!.close();
    await expect.poll(() => askTcp(a)).toBe('ping');
  });

  test('below the limit, one address of one Service may take it all', async () => {
    const { plane, a } = await startTwo({ settings: { maxConnections: 20 } });
    expect(await fill(a)).toHaveLength(20);
    expect(await plane.counters()).toMatchObject({ evictions: 0, refusals: { process_limit: 1 } });
  });

  test.each([
    ['--max-connections', { settings: { maxConnections: 30 } }, {}],
    ['svclb/max-connections', {}, { maxConnections: 30 }],
  ])('at %s, an address gives way until it holds under twice as many', async (_, options, more) => {
    const { plane, a } = await startTwo(options, more);
    const [busy, idlest] = await fill(a, '127.0.0.2');
    await busy!.ask();
    expect(await fill(a, '127.0.0.3')).toHaveLength(10);
    expect([await idlest!.ended, await busy!.ask()]).toEqual(['reset', 'ping']);
    expect(await fill(a, '127.0.0.2')).toHaveLength(0);
    expect(await plane.counters()).toMatchObject({ open: 30, evictions: 10 });
    expect(plane.log.lines).toContainEqual(
      expect.objectContaining({ fields: { service: 'default/a', port: a, client: '127.0.0.2' } }),
    );
  });

  test('a Service gives way to one that holds few, though no address of its holds many', async () => {
    const { plane, a, b } = await startTwo({ settings: { maxConnections: 12 } });
    for (let host = 1; host <= 12; host++)
      await (await openTcp(a, { from: `127.0.1.${host}` })).ask();
    expect(await fill(a, '127.0.0.2')).toHaveLength(0);
    expect(await fill(b)).toHaveLength(4);
    expect(await plane.counters()).toMatchObject({ open: 8, evictions: 4 });
  });

  test('an address that fills six Services keeps nobody from them, or from a seventh', async () => {
    const [ports, backend] = [await freePorts(7), await startBackend()];
    const plane = startPlane({ core, settings: { maxConnections: 30 } });
    await plane.serve(...ports.map((port) => relayed(`${port}`, [tcp(port, [backend])])));
    for (const port of ports.slice(0, 6)) await fill(port, '127.0.0.2');
    for (const port of ports) expect(await (await openTcp(port)).ask()).toBe('ping');
    expect(await plane.open()).toBe(30);
  });

  test("an address that spreads over six Services neither pushes out a busy Service's clients, nor keeps new ones from it", async () => {
    const [[busy, ...others], backend] = [await freePorts(7), await startBackend()];
    const plane = startPlane({ core, settings: { maxConnections: 60 } });
    await plane.serve(
      ...[busy, ...others].map((port) => relayed(`${port}`, [tcp(port, [backend])])),
    );
    const join = async (host) => (await openTcp(busy, { from: `127.0.1.${host}` })).ask();
    for (let host = 1; host <= 36; host++) await join(host);
    for (const port of others) await fill(port, '127.0.0.2');
    for (let host = 37; host <= 46; host++) expect(await join(host)).toBe('ping');
    expect(await plane.counters(`${busy}`)).toMatchObject({ open: 46, evictions: 0 });
  });

  test("a flood of new addresses at one Service takes nothing from another's small client", async () => {
    const { plane, a, b } = await startTwo({ settings: { maxConnections: 64 } });
    for (let count = 0; count < 4; count++) await (await openTcp(b)).ask();
    for (let host = 1; host <= 60; host++)
      await (await openTcp(a, { from: `127.0.1.${host}` })).ask();
    expect(await askTcp(a, { from: '127.0.0.2' })).toBe('reset');
    expect(await plane.counters('b')).toMatchObject({ open: 4, evictions: 0 });
  });

  test('svclb/max-connections-per-client caps each address below any limit', async () => {
    const { plane, a } = await startTwo({}, { maxConnectionsPerClient: 3 });
    expect([(await fill(a)).length, (await fill(a, '127.0.0.2')).length]).toEqual([3, 3]);
    expect(await plane.counters()).toMatchObject({ evictions: 0, refusals: { client_limit: 2 } });
  });

  test("an address that floods a Service with flows replaces its own, and nobody else's", async () => {
    const { a, backend } = await startTwo({ settings: { maxUdpFlows: 5 } });
    const flood = async () => {
      for (let count = 0; count < 10; count++)
        await (await openUdp(a, { from: '127.0.0.2' })).ask();
    };
    await flood();
    const quiet = await openUdp(a);
    expect(await quiet.ask()).toBe('ping');
    const { port } = backend.datagrams.at(-1)!;
    await flood();
    await quiet.ask();
    expect(backend.datagrams.at(-1)!.port).toBe(port);
  });

  test('a table full of addresses with one flow each still lets a new one in', async () => {
    const { plane, a } = await startTwo({ settings: { maxUdpFlows: 5 } });
    for (let host = 1; host <= 8; host++)
      expect(await askUdp(a, { from: `127.0.1.${host}` })).toBe('ping');
    expect(await plane.open()).toBe(5);
  });

  test('a full flow table evicts from the Service with the most flows', async () => {
    const { plane, a, b, backend } = await startTwo({ settings: { maxUdpFlows: 5 } });
    const quiet = await openUdp(a);
    await quiet.ask();
    for (let count = 0; count < 30; count++) {
      expect(await (await openUdp(b)).ask()).toBe('ping');
      expect(await plane.open()).toBeLessThanOrEqual(5);
    }
    await quiet.ask();
    expect(backend.datagrams.at(-1)!.port).toBe(backend.datagrams[0]!.port);
    expect((await plane.stats()).ports.map((port) => port.evictions)).toEqual([0, 0, 0, 26]);
    expect(plane.log.messages('warn')[0]).toContain('the UDP flow table is full');
  });

  test('with few descriptors, neither protocol can starve the other', async () => {
    const { plane, a, b } = await startTwo({
      limits: { descriptors: 164, ephemeralPorts: 28_000 },
    });
    expect(await plane.stats()).toMatchObject({ maxConnections: 28, maxUdpFlows: 32 });
    const connections = await fill(a);
    for (let count = 0; count < 40; count++) expect(await (await openUdp(b)).ask()).toBe('ping');
    // Of the 64 descriptors, the last four are kept for new listeners.
    expect((await plane.open()) + connections.length).toBe(60);
    for (const client of connections) client.close();
    await expect.poll(async () => (await plane.counters()).open).toBe(0);
    for (let count = 0; count < 40; count++) expect(await (await openUdp(b)).ask()).toBe('ping');
    expect((await fill(a)).length).toBeGreaterThan(12);
  });

  test('listeners that would use up the descriptors fail, and those before them serve', async () => {
    const [ports, backend] = [await freePorts(40), await startBackend()];
    const plane = startPlane({ core, limits: { descriptors: 128, ephemeralPorts: 28_000 } });
    const results = await plane.serve(
      relayed('a', [tcp(80, [backend], { listeners: ports.map(local) })]),
    );
    expect(Object.values(results)).toEqual(Array(12).fill({ kind: 'failed', code: 'EMFILE' }));
    expect(await askTcp(ports[0]!)).toBe('ping');
  });
});

test('a limit that the descriptors do not allow gets a warning, and one that they do none', () => {
  const { log } = startPlane({
    settings: { maxConnections: 1000, maxUdpFlows: 32 },
    limits: { descriptors: 160, ephemeralPorts: 28_000 },
  });
  expect(log.lines).toMatchObject([
    { level: 'warn', fields: { flag: '--max-connections', asked: 1000, limit: 28 } },
  ]);
});

test('flows get at most half the ephemeral ports unless the operator says otherwise', () => {
  const host = { descriptors: 1_000_000, ephemeralPorts: 28_232 };
  expect(new Budget({}, host).maxFlows).toBe(14_116);
  expect(new Budget({ maxUdpFlows: 20_000 }, host).maxFlows).toBe(20_000);
});

test('whatever comes first, and whatever the flags allow, the descriptors are never used up', () => {
  const burst = fc.tuple(fc.constantFrom('listeners', 'connections', 'flows'), fc.nat(600));
  const property = fc.property(
    fc.integer({ min: 128, max: 2048 }),
    fc.array(burst),
    (limit, bursts) => {
      const flags = { maxConnections: 1e6, maxUdpFlows: 1e6 };
      const budget = new Budget(flags, { descriptors: limit, ephemeralPorts: 28_000 });
      const admits = {
        listeners: () => budget.hasRoomForListener(),
        connections: () => budget.hasRoomForConnection(),
        flows: () => budget.hasRoomForFlow(),
      };
      for (const [kind, count] of bursts) {
        for (let made = 0; made < count && admits[kind](); made++) budget[kind]++;
      }
      expect(budget.listeners + 2 * budget.connections + budget.flows).toBeLessThanOrEqual(
        limit - 64,
      );
    },
  );
  fc.assert(property, { seed: 7 });
});
