import { randomBytes } from 'node:crypto';
import { mkdirSync, readdirSync } from 'node:fs';
import type { Socket } from 'node:net';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { MIB, startSynSwallower, watch, writeUntilStalled } from '../dataplane/harness.ts';
import { namedBackends } from '../e2e/serve.ts';
import {
  askBoth,
  askTcp,
  connectTcp,
  freePort,
  freePorts,
  inTurn,
  openTcp,
  openUdp,
  serviceWith,
  startBackend,
  Svclb,
  tempDir,
} from '../support/index.ts';
import { CAN_HAND_OVER, node } from './update.ts';

/** A Service whose connections the test holds at both ends. */
async function pairedService(options = {}) {
  const waiting: ((socket: Socket) => void)[] = [];
  const backend = await startBackend({ onConnection: (socket) => waiting.shift()?.(socket) });
  const port = await freePort();
  async function pair() {
    const accepted = new Promise<Socket>((resolve) => waiting.push(resolve));
    return { client: await connectTcp(port), server: await accepted };
  }
  return { objects: serviceWith('a', port, [backend], options), port, pair };
}

async function expectHandedOver(old) {
  expect(await old.stop()).toBe(0);
  expect(old.output).toContain('handed over to the successor');
}

describe.runIf(CAN_HAND_OVER)('a successor', { timeout: 90_000 }, () => {
  test('takes the connections and flows, three times in a row, and counts them', async () => {
    const [port, backend, { start, stateDir }] = [await freePort(), await startBackend(), node()];
    const objects = serviceWith('a', port, [backend]);
    let running = await start(objects);
    const connections = await inTurn(300, () => openTcp(port));
    const flow = await openUdp(port);
    await flow.ask();
    for (let round = 0; round < 3; round++) {
      const next = await start(objects);
      await expectHandedOver(running);
      running = next;
      const answers = await Promise.all([...connections, flow].map((client) => client.ask()));
      expect(new Set(answers)).toEqual(new Set(['ping']));
    }
    expect(new Set(backend.datagrams.map((sender) => sender.port)).size).toBe(1);
    expect(backend.connections).toBe(300);
    expect(await running.metric('svclb_open_connections')).toBe(300);
    expect(await running.metric('svclb_open_udp_flows')).toBe(1);
    expect(await running.metric('svclb_connections_total')).toBe(0);
    expect(await askBoth(port)).toEqual(['ping', 'ping']);
    expect(readdirSync(stateDir).filter((name) => name.endsWith('.sock'))).toHaveLength(1);
  });
});

describe.runIf(CAN_HAND_OVER)('a successor', { tags: 'slow' }, () => {
  test('takes the clients that wait in the listen queue', async () => {
    const [port, backend, { start }] = [await freePort(), await startBackend(), node()];
    const objects = serviceWith('a', port, [backend]);
    const [old] = [await start(objects), await start(objects)];
    old.signal('SIGSTOP');
    const clients = await inTurn(1500, () => openTcp(port, { timeoutMs: 20_000 }));
    old.signal('SIGTERM');
    old.signal('SIGCONT');
    await old.exited;
    expect(new Set(await Promise.all(clients.map((each) => each.ask())))).toEqual(
      new Set(['ping']),
    );
  });

  test.each([
    ['client', 'server'],
    ['server', 'client'],
  ])('delivers what the %s sent to a stalled %s, and keeps a half-close', async (from, to) => {
    const [{ objects, pair }, { start }] = [await pairedService(), node()];
    const old = await start(objects);
    const ends = await pair();
    const atSender = watch(ends[from]);
    ends[to].end('my last words');
    expect(await atSender.ended()).toBe('closed');
    // Small writes are copied, so the relay itself is left holding some.
    const chunks: Buffer[] = [];
    ends[from].setNoDelay();
    for (let isTaken = true; isTaken;) {
      chunks.push(randomBytes(12_000));
      isTaken = ends[from].write(chunks.at(-1));
      await new Promise(setImmediate);
    }
    const rest = await writeUntilStalled(ends[from]);
    ends[from].end();

    const next = await start(objects);
    await expectHandedOver(old);
    const atReader = watch(ends[to]);
    expect(await atReader.ended()).toBe('closed');
    expect(atReader.data().equals(Buffer.concat([...chunks, Buffer.alloc(rest, 'x')]))).toBe(true);
    await expect.poll(() => next.metric('svclb_open_connections')).toBe(0);
  });

  test('delivers an answer that came ahead of a reset, though the client is still sending', async () => {
    const [{ objects, pair }, { start }] = [await pairedService(), node()];
    const old = await start(objects);
    const pairs = await inTurn(10, pair);
    for (const { server } of pairs) server.write('>');
    const seen = pairs.map(({ client }) => watch(client));
    await expect.poll(() => seen.map((each) => each.text()).join('')).toHaveLength(10);
    await start(objects);
    await old.freeze();
    for (const { client, server } of pairs) {
      client.write('more');
      server.write('-ERR');
      server.resetAndDestroy();
    }
    old.signal('SIGTERM');
    old.signal('SIGCONT');
    for (const each of seen) expect([await each.ended(), each.text()]).toEqual(['reset', '>-ERR']);
  });

  test('passes on a reset as a reset, and resets what it took when it is killed', async () => {
    const [{ objects, pair }, { start }] = [await pairedService(), node()];
    const old = await start(objects);
    const [first, second] = [await pair(), await pair()];
    const next = await start(objects);
    await expectHandedOver(old);
    first.server.write(Buffer.alloc(MIB / 64));
    first.server.resetAndDestroy();
    expect(await watch(first.client).ended()).toBe('reset');
    await next.kill();
    const ends = [watch(second.client), watch(second.server)];
    expect(await Promise.all(ends.map((end) => end.ended()))).toEqual(['reset', 'reset']);
  });

  test('goes on with a dial, and sends its PROXY header once', async () => {
    const [port, backend, { start }] = [await freePort(), await startBackend(), node()];
    const annotations = { 'svclb/proxy-protocol': 'v1' };
    const silent = serviceWith('a', port, [await startSynSwallower()], { annotations });
    const old = await start(silent, ['--connect-timeout', '10m']);
    await start(serviceWith('a', port, [backend], { annotations }), ['--connect-timeout', '1s']);
    const client = await connectTcp(port);
    await expect.poll(() => old.metric('svclb_open_connections')).toBe(1);
    await expectHandedOver(old);
    const header = `PROXY TCP4 127.0.0.1 127.0.0.1 ${client.localPort} ${port}\r\n`;
    const echo = watch(client.end('hello'));
    expect([await echo.ended(), echo.text()]).toEqual(['closed', `${header}hello`]);
  });

  test("takes a deleted Service's connections, and closes its port", async () => {
    const [port, backend, { start }] = [await freePort(), await startBackend(), node()];
    const old = await start(serviceWith('a', port, [backend]));
    const connection = await openTcp(port);
    await connection.ask();
    const next = await start([]);
    await expectHandedOver(old);
    expect([await connection.ask(), ...(await askBoth(port))]).toEqual([
      'ping',
      'refused',
      'refused',
    ]);
    expect(await next.metric('svclb_open_connections', { service: 'a' })).toBe(1);
    connection.close();
    await expect.poll(async () => (await next.get('/metrics')).body).not.toContain('service="a"');
  });

  test('applies its own plan to what is new, and its limits count what it took', async () => {
    const [[a, b], port, { start }] = [await namedBackends('a', 'b'), await freePort(), node()];
    const old = await start(serviceWith('a', port, [a]));
    const [connection, flow] = [await openTcp(port), await openUdp(port)];
    expect([await connection.ask(), await flow.ask()]).toEqual(['a', 'a']);
    await start(serviceWith('a', port, [b], { annotations: { 'svclb/max-connections': '1' } }));
    await expectHandedOver(old);
    expect([await connection.ask(), await flow.ask(), await askTcp(port)]).toEqual([
      'a',
      'b',
      'reset',
    ]);
    connection.close();
    await expect.poll(() => askTcp(port)).toBe('b');
  });

  test('ends a flow that its source ranges deny', async () => {
    const [port, backend, { start }] = [await freePort(), await startBackend(), node()];
    const old = await start(serviceWith('a', port, [backend]));
    const flow = await openUdp(port, { from: '127.0.0.3', timeoutMs: 300 });
    await expect.poll(() => flow.ask()).toBe('ping');
    const spec = { loadBalancerSourceRanges: ['127.0.0.2/32'] };
    const next = await start(serviceWith('a', port, [backend], { spec }));
    await expectHandedOver(old);
    expect([await flow.ask(), await next.metric('svclb_open_udp_flows')]).toEqual(['timeout', 0]);
  });

  test('keeps affinity, and flows over IPv6', async () => {
    const [backends, port, { start }] = [
      await namedBackends('a', 'b', 'c'),
      await freePort(),
      node(),
    ];
    const objects = serviceWith('a', port, backends, { spec: { sessionAffinity: 'ClientIP' } });
    const old = await start(objects);
    const askFrom = (hosts) => inTurn(3, (at) => askTcp(port, { from: `127.0.0.${hosts[at]}` }));
    const before = await askFrom([2, 3, 4]);
    const flow = await openUdp({ address: '::1', port });
    await flow.ask();
    const next = await start(objects);
    await expectHandedOver(old);
    expect(await askFrom([4, 3, 2])).toEqual(before.toReversed());
    expect(await flow.ask()).toMatch(/^[abc]$/);
    expect(await next.metric('svclb_udp_flows_total')).toBe(0);
  });

  test('is found in a folder whose path is too long for a socket', async () => {
    const stateDir = join(tempDir(), 'x'.repeat(150));
    mkdirSync(stateDir);
    const { start } = node(stateDir);
    const [old] = [await start([]), await start([])];
    await expectHandedOver(old);
  });

  test('is found behind the socket of one that was killed, which is removed', async () => {
    const { start, stateDir } = node();
    const [old, , killed] = [await start([]), await start([]), await start([])];
    await killed.kill();
    await expectHandedOver(old);
    expect(readdirSync(stateDir).filter((name) => name.endsWith('.sock'))).toHaveLength(1);
  });
});

test.runIf(CAN_HAND_OVER)(
  'a second svclb that fails to start is not noticed by the first',
  { tags: 'slow' },
  async () => {
    const [port, backend, { start, stateDir }] = [await freePort(), await startBackend(), node()];
    const first = await start(serviceWith('a', port, [backend]));
    const second = new Svclb(
      ['-f', join(tempDir(), 'missing.yaml'), '--state-dir', stateDir],
      await freePort(),
      {},
    );
    expect((await second.exited).code).toBe(2);
    expect(second.output).toContain('missing.yaml');
    expect(second.output).not.toMatch(/hand(ed|ing) over/);
    expect(await askTcp(port)).toBe('ping');
    expect(readdirSync(stateDir).filter((name) => name.endsWith('.sock'))).toHaveLength(1);
    expect(await first.stop()).toBe(0);
    expect(first.output).not.toContain('predecessor');
  },
);

describe.runIf(CAN_HAND_OVER)('a predecessor drains, and says why,', { tags: 'slow' }, () => {
  const lowLimit = { wrapper: ['sh', '-c', 'ulimit -n 128 && exec "$@"', 'sh'] };
  test.each([
    ['with --ffi off', ['--ffi', 'off'], [], {}, 'this svclb does not run the splice core'],
    ['if the successor has --ffi off', [], ['--ffi', 'off'], {}, 'the successor does not run'],
    ['if the other has another class', [], ['--class', 'x.io/y'], {}, 'no successor of this'],
    ['if the other has another namespace', [], ['-n', 'default'], {}, 'no successor of this'],
    ['if the successor has too few descriptors', [], [], lowLimit, /did not take|EPIPE/],
  ])('%s', async (_, oldFlags, newFlags, options, cause) => {
    const [[port], backend, { start }] = [await freePorts(1), await startBackend(), node()];
    const objects = serviceWith('a', port, [backend]);
    const old = await start(objects, oldFlags);
    const connections = await inTurn(50, () => openTcp(port));
    await Promise.all(connections.map((connection) => connection.ask()));
    await start(objects, newFlags, options);
    old.signal('SIGTERM');
    await expect.poll(() => old.output).toMatch(/draining instead of handing over, since/);
    expect(old.output).toMatch(cause);
    for (const connection of connections) {
      expect(await connection.ask()).toBe('ping');
      connection.socket.end();
      expect(await connection.ended).toBe('closed');
    }
    expect((await old.exited).code).toBe(0);
  });
});
