import { once } from 'node:events';
import { readdirSync } from 'node:fs';
import { isBuiltin } from 'node:module';
import type { Socket } from 'node:net';
import { Worker } from 'node:worker_threads';
import { vi } from 'vitest';
import { DataPlane, type DataPlaneOptions } from '../../src/dataplane/dataplane.ts';
import { streamsCore } from '../../src/dataplane/cores/streams/core.ts';
import { zeroCopyCore } from '../../src/dataplane/cores/handles/core.ts';
import type { SocketAddress } from '../../src/model/address.ts';
import type { Backend, Pool, RelayedService, RelaySettings } from '../../src/model/relay.ts';
import {
  connectTcp,
  freePort,
  howItEnded,
  onCleanup,
  recordingLog,
  sleep,
  startBackend,
  waitFor,
} from '../support/index.ts';

const splice =
  isBuiltin('node:ffi') && process.platform === 'linux'
    ? await import('../../src/dataplane/cores/splice/core.ts')
    : undefined;

/** Empty on a Node that has no node:ffi. */
export const SPLICE_CORES = splice ? [splice.createSpliceCore(new splice.Pipes().open())] : [];
export const FAST_CORES = [...SPLICE_CORES, zeroCopyCore];
export const CORES = [...FAST_CORES, streamsCore];
/** For what depends on how bulk is moved. */
export const PIPELESS_CORES = splice
  ? [{ ...splice.createSpliceCore(new splice.Pipes()), name: 'pipeless splice' }]
  : [];

export const SETTINGS: RelaySettings = { ffi: 'auto', connectTimeoutMs: 10_000, busyHoldOffMs: 0 };
export const MIB = 1024 * 1024;
const SWEEP_MS = 20;

export const local = (port: number): SocketAddress => ({ address: '127.0.0.1', port });

type PoolOptions = Partial<Omit<Pool, 'drainingBackends'>> & { drainingBackends?: Backend[] };

export function tcp(port: number, backends: Backend[], more: PoolOptions = {}): Pool {
  const { drainingBackends = [] } = more;
  const targetPorts = [
    ...new Set([...backends, ...drainingBackends].map((backend) => backend.port)),
  ];
  const shared = (backend: Backend) => ({
    address: backend.address,
    tunnel: backend.tunnel,
    portIndex: targetPorts.indexOf(backend.port),
  });
  return {
    port,
    protocol: 'TCP',
    listeners: [local(port)],
    udpIdleTimeoutMs: 60_000,
    ...more,
    backends: backends.map(shared),
    drainingBackends: drainingBackends.map(shared),
    targetPorts,
  };
}

export function udp(port: number, backends: Backend[], more: PoolOptions = {}): Pool {
  return tcp(port, backends, { protocol: 'UDP', ...more });
}

export function relayed(name: string, pools: Pool[], more: Partial<RelayedService> = {}) {
  const service: RelayedService = {
    namespace: 'default',
    name,
    sourceRanges: null,
    balance: 'round-robin',
    pools,
  };
  return { ...service, ...more };
}

export type PlaneOptions = Partial<DataPlaneOptions> & { settings?: Partial<RelaySettings> };

export function startPlane({ settings, tuning, ...options }: PlaneOptions = {}) {
  const log = recordingLog();
  const plane = new DataPlane(
    { ...SETTINGS, ...settings },
    { core: CORES[0], log, tuning: { sweepMs: SWEEP_MS, ...tuning }, ...options },
  );
  onCleanup(() => plane.destroy());
  return Object.assign(plane, {
    log,
    serve: (...services: RelayedService[]) => plane.apply({ services, boundBySibling: [] }),
    /** The counters of a Service's first port. */
    counters: async (name = 'a') => (await plane.stats()).ports.find((p) => p.service === name)!,
    open: async () => (await plane.stats()).ports.reduce((sum, port) => sum + port.open, 0),
  });
}

export const namedBackends = (...names: string[]) =>
  Promise.all(names.map((name) => startBackend({ name })));

/** A relay to one backend, and a way to get both far ends of a new connection, neither reading. */
export async function startPairs(options: PlaneOptions, more: Partial<RelayedService> = {}) {
  const waiting: ((socket: Socket) => void)[] = [];
  const backend = await startBackend({ onConnection: (socket) => waiting.shift()?.(socket) });
  const port = await freePort();
  const plane = startPlane(options);
  await plane.serve(relayed('a', [tcp(port, [backend])], more));
  async function pair() {
    const accepted = new Promise<Socket>((resolve) => waiting.push(resolve));
    return { client: await connectTcp(port), server: await accepted };
  }
  return { plane, port, backend, pair };
}

/** Reads a socket. */
export function watch(socket: Socket) {
  const chunks: Buffer[] = [];
  const seen = {
    end: undefined as 'closed' | 'reset' | undefined,
    data: () => Buffer.concat(chunks),
    text: () => seen.data().toString('latin1'),
    ended: () => waitFor('the end of the stream', () => seen.end, 20_000),
  };
  if (socket.errored) seen.end = 'reset';
  socket.on('data', (chunk: Buffer) => chunks.push(chunk)).resume();
  socket.on('error', () => (seen.end ??= 'reset'));
  socket.prependListener('end', () => (seen.end = howItEnded(socket)));
  return seen;
}

/** Writes until every buffer on the way to a reader that is not reading is full. */
export async function writeUntilStalled(socket: Socket): Promise<number> {
  const chunk = Buffer.alloc(MIB, 'x');
  for (let written = MIB; written <= 128 * MIB; written += MIB) {
    const isSent = await new Promise((resolve) => {
      socket.write(chunk, () => resolve(true));
      // Behind a poll, so that a stall of this process does not pass for back-pressure.
      setTimeout(() => setImmediate(() => setTimeout(resolve, 100, false)), 200);
    });
    if (!isSent) return written;
  }
  throw new Error('there is no back-pressure');
}

/** Stops the data plane's clock, so that a stall of this process ages nothing. */
export function freezeClock() {
  let now = performance.now();
  const clock = vi.spyOn(performance, 'now').mockImplementation(() => now);
  onCleanup(() => clock.mockRestore());
  /** Lets a sweep see what came before, then moves on and lets one see that. */
  return async (ms: number): Promise<void> => {
    await sleep(2 * SWEEP_MS);
    now += ms;
    await sleep(2 * SWEEP_MS);
  };
}

export const descriptors = (): number => readdirSync('/dev/fd').length;

/** A listener that never accepts and whose backlog is full, so that the kernel drops each SYN. */
export async function startSynSwallower(): Promise<SocketAddress> {
  const port = await freePort();
  const worker = new Worker(
    `const { parentPort, workerData: port } = require('node:worker_threads');
    require('node:net').createServer().listen({ host: '127.0.0.1', port, backlog: 1 }, () => {
      parentPort.postMessage('listening');
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 60_000);
    });`,
    { eval: true, workerData: port },
  );
  onCleanup(() => worker.terminate());
  await once(worker, 'message');
  await connectTcp(port);
  while (await connectTcp(port, { timeoutMs: 200 }).catch(() => undefined));
  return local(port);
}
