import type { Socket } from 'node:net';
import { describe, expect, test, vi } from 'vitest';
import { RunQueue, Scheduler } from '../../src/dataplane/policy/scheduler.ts';
import { SHORT_READ_BYTES } from '../../src/dataplane/tuning.ts';
import {
  askTcp,
  askUdp,
  connectTcp,
  freePort,
  freePorts,
  onCleanup,
  openUdp,
  startBackend,
} from '../support/index.ts';
import {
  CORES,
  FAST_CORES,
  freezeClock,
  MIB,
  relayed,
  startPairs,
  startPlane,
  tcp,
  udp,
} from './harness.ts';

/** Makes far more short reads than one turn allows, and counts those that need not queue. */
function shortReadsPassed(queue: RunQueue) {
  const reads = Array.from({ length: 100_000 }, () => queue.chargeRead(1));
  expect([reads[0], reads.at(-1)]).toEqual([true, false]);
  return reads.filter(Boolean).length;
}

describe('the scheduler', () => {
  /** Each turn takes 10 ms. */
  function setUp() {
    const due: (() => void)[] = [];
    const served: string[] = [];
    const scheduler = new Scheduler((turn) => due.push(turn));
    let now = 1000;
    const clock = vi.spyOn(performance, 'now').mockImplementation(() => now);
    onCleanup(() => clock.mockRestore());
    /** A Service whose sockets always have a whole quantum to read. */
    function bulky(...sockets: string[]) {
      const queue = new RunQueue(scheduler);
      for (const name of sockets) {
        const run = () => {
          served.push(name);
          if (!queue.chargeRead(Infinity)) queue.add({ run });
        };
        queue.add({ run });
      }
    }
    function turns(count: number) {
      for (let turn = 0; turn < count; turn++) {
        now += 10;
        for (const callback of due.splice(0)) callback();
      }
      return served.splice(0).join(' ');
    }
    return { scheduler, due, bulky, turns };
  }

  test('gives Services equal turns, however many sockets each has', () => {
    const { bulky, turns } = setUp();
    bulky('a1', 'a2', 'a3');
    bulky('b');
    expect(turns(8)).toBe('a1 b a2 b a3 b a1 b');
  });

  test('takes a burst of new clients first, but not for ever', () => {
    const { scheduler, bulky, turns } = setUp();
    bulky('a');
    const served = Array.from({ length: 1000 }, () => (scheduler.onAccept(), turns(1) || '-'));
    expect(served.join('')).toMatch(/^(-{2,}a)\1+-*$/);
    expect(turns(2)).toBe('a a');
  });

  test('lets short reads through up to a limit, which is per Service and per turn', () => {
    const { scheduler, due, turns } = setUp();
    const [busy, light] = [new RunQueue(scheduler), new RunQueue(scheduler)];
    const limit = shortReadsPassed(busy);
    expect([light.chargeRead(1), light.chargeRead(SHORT_READ_BYTES)]).toEqual([true, false]);
    turns(1);
    expect(due).toEqual([]);
    expect(shortReadsPassed(busy)).toBe(limit);
  });

  test.each([
    ['its own Service', [['1', '2', '3', '4', '5']]],
    ['other Services', [['1'], ['2'], ['3'], ['4'], ['5']]],
  ])('reports, to within a turn, how long a socket waited behind those of %s', (_, services) => {
    const { scheduler, bulky, turns } = setUp();
    for (const sockets of services) bulky(...sockets);
    expect(turns(5)).toBe('1 2 3 4 5');
    expect(scheduler.takeLongestWaitMs()).toBeOneOf([40, 50]);
    expect(scheduler.takeLongestWaitMs()).toBe(0);
  });
});

test('a wait in a run queue shows in the delay', async () => {
  const advance = freezeClock();
  const due: (() => void)[] = [];
  const { plane, pair } = await startPairs({
    core: { ...CORES[0]!, afterPoll: (callback) => due.push(callback) },
  });
  const delaySeconds = async () => (await plane.stats()).delaySeconds;
  (await pair()).client.write(Buffer.alloc(MIB));
  await expect
    .poll(async () => (await plane.counters()).bytesFromClients)
    .toBeGreaterThanOrEqual(SHORT_READ_BYTES);

  // In steps, because a late sweep counts as a delay too.
  for (let step = 0; step < 3; step++) await advance(1000);
  expect(await delaySeconds()).toBeLessThan(2);
  for (const callback of due.splice(0)) callback();
  await expect.poll(delaySeconds).toBeCloseTo(3);
});

const CHUNK = Buffer.alloc(MIB);

function flood(socket: Socket): void {
  socket.write(CHUNK, (error) => error || setImmediate(flood, socket));
}

describe.each(CORES)('on the $name core', (core) => {
  test.each([
    { load: '32 downloads', count: 32, onConnection: flood },
    { load: '400 busy connections', count: 400, onConnection: undefined },
  ])('new clients of a light Service wait a few short turns beside $load', async (heavy) => {
    const [heavyPort, lightPort] = (await freePorts(2)) as [number, number];
    const backend = await startBackend({ onConnection: heavy.onConnection });
    const light = [await startBackend()];
    const plane = startPlane({ core });
    await plane.serve(
      relayed('a', [tcp(heavyPort, [backend])]),
      relayed('light', [tcp(lightPort, light), udp(lightPort, light)]),
    );
    const clients = await Promise.all(
      Array.from({ length: heavy.count }, () => connectTcp(heavyPort)),
    );
    // Node accepts one client in each turn, and the load is about to make the turns long.
    await expect.poll(() => backend.connections).toBe(heavy.count);
    const served = new Set<Socket>();
    for (const client of clients) {
      client.on('data', () => {
        served.add(client);
        if (heavy.onConnection === undefined) client.write('ping');
      });
      client.resume().write('ping');
    }
    await expect.poll(() => served.size).toBe(heavy.count);

    const heavyBytes = async () => (await plane.counters()).bytesToClients;
    for (const ask of [askTcp, askUdp]) {
      let answer: string | undefined;
      void ask(lightPort, { timeoutMs: 20_000 }).then((text) => (answer = text));
      const bytesByTurn: number[] = [];
      while (answer === undefined) {
        const before = await heavyBytes();
        await new Promise(setImmediate);
        bytesByTurn.push((await heavyBytes()) - before);
      }
      expect(answer).toBe('ping');
      expect(bytesByTurn.length).toBeLessThanOrEqual(20);
      // The quantum, the long read that overran it, and a first read of each socket.
      expect(Math.max(...bytesByTurn)).toBeLessThanOrEqual(4 * MIB + 32 * SHORT_READ_BYTES);
    }
    served.clear();
    await expect.poll(() => served.size).toBe(heavy.count);
  });
});

test.each(FAST_CORES)(
  "on the $name core, a light Service's datagram overtakes the backlog of a busy one, which loses none",
  async (core) => {
    const [PORTS, BACKLOG, LARGEST_BATCH] = [4, 250, 64];
    const [busyPorts, lightPort] = [await freePorts(PORTS), await freePort()];
    const backends = [await startBackend()];
    const order: string[] = [];
    const adoptListener = (socket, owner) => {
      const onDatagram = owner.onDatagram.bind(owner);
      const name = socket.address().port === lightPort ? 'light' : 'busy';
      owner.onDatagram = (...values) => order.push(name) && onDatagram(...values);
      return core.adoptListener(socket, owner);
    };
    await startPlane({ core: { ...core, adoptListener } }).serve(
      relayed(
        'a',
        busyPorts.map((port) => udp(port, backends)),
      ),
      relayed('light', [udp(lightPort, backends)]),
    );
    const senders = await Promise.all([...busyPorts, lightPort].map((port) => openUdp(port)));
    for (const sender of senders) expect(await sender.ask()).toBe('ping');

    order.length = 0;
    for (const { socket } of senders.slice(0, PORTS)) {
      for (let count = 0; count < BACKLOG; count++) socket.send('busy');
    }
    senders[PORTS]!.socket.send('light');
    await expect.poll(() => order.length).toBe(PORTS * BACKLOG + 1);
    // The Service's reads for one turn, and then one batch from each of its sockets.
    const readsPerTurn = shortReadsPassed(new RunQueue(new Scheduler(() => {})));
    expect(order.indexOf('light')).toBeLessThanOrEqual(readsPerTurn + PORTS * LARGEST_BATCH);
  },
);
