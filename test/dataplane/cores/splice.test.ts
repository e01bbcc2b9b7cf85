import { execFileSync, spawnSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { PassThrough } from 'node:stream';
import { describe, expect, test, vi } from 'vitest';
import { IPPROTO_TCP, TCP_NODELAY } from '../../../src/dataplane/cores/splice/abi.ts';
import { selfTest } from '../../../src/dataplane/cores/self-test.ts';
import {
  askTcp,
  askUdp,
  exec,
  freePort,
  freePorts,
  openTcp,
  inTurn,
  onCleanup,
  sleep,
  startBackend,
} from '../../support/index.ts';
import {
  MIB,
  relayed,
  SPLICE_CORES,
  startPairs,
  startPlane,
  tcp,
  udp,
  watch,
  writeUntilStalled,
} from '../harness.ts';

const [core] = SPLICE_CORES;
const HAS_SS = spawnSync('ss', ['--version']).status === 0;

async function spyOnLibc(name: 'splice' | 'epoll_wait' | 'recvmmsg' | 'setsockopt') {
  const { libc } = await import('../../../src/dataplane/cores/splice/libc.ts');
  const spy = vi.spyOn(libc, name);
  onCleanup(() => spy.mockRestore());
  return spy;
}

describe.runIf(core)('the splice core', () => {
  test('moves bulk by splice(2), and a short message without it', async () => {
    const { client, server } = await (await startPairs({ core })).pair();
    const splice = await spyOnLibc('splice');
    const atServer = watch(server);
    client.write('ping');
    await expect.poll(atServer.text).toBe('ping');
    expect(splice).not.toHaveBeenCalled();

    const [data, atClient] = [randomBytes(32 * MIB), watch(client)];
    server.end(data);
    expect(await atClient.ended()).toBe('closed');
    expect(atClient.data().equals(data)).toBe(true);
    // Each byte is spliced twice: into a pipe, and out of it.
    const spliced = splice.mock.results.reduce((sum, { value }) => sum + Math.max(0, value), 0);
    expect(spliced / 2).toBeGreaterThan(0.9 * data.length);
  });

  test('sleeps while its connections are idle, half-closed or stalled', async () => {
    const { plane, port, backend, pair } = await startPairs({ core, tuning: { sweepMs: 100 } });
    await plane.serve(relayed('a', [tcp(port, [backend]), udp(port, [backend])]));
    expect(await askUdp(port)).toBe('ping');
    await pair();
    (await pair()).client.end();
    await writeUntilStalled((await pair()).server);

    const waits = await spyOnLibc('epoll_wait');
    const turns = () => Reflect.get(performance.nodeTiming, 'uvMetricsInfo').loopCount;
    const turnsBefore = turns();
    await sleep(500);
    // A few for each sweep. A loop that spins, or wakes each millisecond, makes hundreds.
    expect(turns() - turnsBefore).toBeLessThan(60);
    expect(waits.mock.calls.length).toBeGreaterThan(0);
    expect(waits.mock.calls.length).toBeLessThan(60);
  });

  test('serves an open connection and another Service in the middle of a flood of clients', async () => {
    const [[a, b], backend] = [await freePorts(2), await startBackend()];
    const plane = startPlane({ core });
    await plane.serve(relayed('a', [tcp(a, [backend])]), relayed('b', [tcp(b, [backend])]));
    const open = await openTcp(a);
    await open.ask();
    // This blocks the relay's thread, so all the clients are in the listen queues when it wakes.
    const flood = `const dial = (port) => new Promise((done) => net.connect(port, '127.0.0.1', done));
      Promise.all(Array(1500).fill(${a}).map(dial)).then(() => dial(${b})).then(() => process.exit())`;
    execFileSync(process.execPath, ['-e', flood]);
    expect(await open.ask()).toBe('ping');
    const totals = async () => (await plane.stats()).ports.map(({ total }) => total);
    const [ofA, ofB] = await totals();
    expect([ofA < 1000, ofB]).toEqual([true, 1]);
    await expect.poll(totals).toEqual([1501, 1]);
  });

  describe.runIf(HAS_SS).each([
    ['client', 'server'],
    ['server', 'client'],
  ])('lets the kernel hold little of what the %s sends', (from, to) => {
    /** The MiB in the relay's queues once each of `count` readers has stopped after `bytes`. */
    async function heldAfter(count: number, bytes: number) {
      const { pair, port, backend } = await startPairs({ core });
      for (const ends of await inTurn(count, pair)) {
        ends[to].resume();
        await new Promise((written) => ends[from].write(Buffer.alloc(bytes), written));
        ends[to].pause();
        await writeUntilStalled(ends[from]);
      }
      const sockets = await exec(['ss', '-tmn', `sport = :${port} or dport = :${backend.port}`]);
      const queues = [...sockets.matchAll(/skmem:\(r(\d+),.*?,w(\d+),/g)].flatMap((match) =>
        match.slice(1),
      );
      expect(queues).toHaveLength(4 * count);
      return queues.reduce((sum, each) => sum + Number(each), 0) / MIB;
    }

    test('to a reader that was never fast', async () => {
      expect(await heldAfter(1, MIB)).toBeLessThan(2.4);
    });

    test('to fast readers that stop, beyond the first four', { tags: 'slow' }, async () => {
      expect(await heldAfter(10, 64 * MIB)).toBeLessThan(4 * 12.5 + 6 * 2.4);
    });
  });

  test("sends a second short message at once, without waiting for the first one's ACK", async () => {
    const { client, server } = await (await startPairs({ core })).pair();
    const [setsockopt, atServer] = [await spyOnLibc('setsockopt'), watch(server)];
    for (const text of ['a', 'aa']) {
      client.write('a');
      await expect.poll(atServer.text).toBe(text);
    }
    expect(setsockopt.mock.calls.map((call) => call.slice(1, 3))).toContainEqual([
      IPPROTO_TCP,
      TCP_NODELAY,
    ]);
  });

  test('fails its self-test, and does not spin, where recvmmsg(2) always fails', async () => {
    const { libc } = await import('../../../src/dataplane/cores/splice/libc.ts');
    const receive = await spyOnLibc('recvmmsg');
    // As under a seccomp filter, but it relents in the end, so that a spin fails and does not hang.
    for (let count = 0; count < 1000; count++) receive.mockImplementationOnce(() => libc.close(-1));
    await expect(selfTest(core!)).rejects.toThrow('recvmmsg EBADF');
    expect(receive.mock.calls.length).toBeLessThan(10);
  });

  test('does not sleep on the promises and ticks of a new flow or a tunnel', async () => {
    const [port, backend] = [await freePort(), await startBackend()];
    const openTunnel = async () => new PassThrough();
    await startPlane({ core, openTunnel, tuning: { sweepMs: 600_000 } }).serve(
      relayed('a', [udp(port, [backend]), tcp(port, [{ ...backend, tunnel: 'ns/pod' }])]),
    );
    for (let count = 0; count < 10; count++) {
      expect([await askUdp(port), await askTcp(port)]).toEqual(['ping', 'ping']);
    }
  });
});
