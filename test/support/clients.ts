import type { Socket as UdpSocket } from 'node:dgram';
import { once } from 'node:events';
import { readSync } from 'node:fs';
import { isIPv6, type Socket } from 'node:net';
import { isLoopback, LOOPBACK, familyOf } from '../../src/model/address.ts';
import { codeOf } from '../../src/util/errors.ts';
import { onCleanup } from './cleanup.ts';
import { addressOf, here, type Network, type Target } from './network.ts';

/** What a client sees in place of an answer. `closed` is a clean close. */
export type Failure = 'refused' | 'reset' | 'closed' | 'timeout' | 'unreachable';

export interface ClientOptions {
  /** The source address and port. */
  from?: string;
  fromPort?: number;
  /** 5 s for TCP, 2 s for UDP. */
  timeoutMs?: number;
  on?: Network;
}

export interface Client<S> {
  readonly socket: S;
  /** Sends, and resolves with the next chunk or datagram as text, or with a `Failure`. */
  ask(payload?: string | Buffer): Promise<string>;
  close(): void;
}

const FAILURES: Record<string, Failure> = {
  ECONNREFUSED: 'refused',
  ECONNRESET: 'reset',
  EPIPE: 'reset',
  ETIMEDOUT: 'timeout',
  EHOSTUNREACH: 'unreachable',
  ENETUNREACH: 'unreachable',
};

/** Rethrows an error that is the test's own mistake, such as a source address that is in use. */
export function failureOf(error: unknown): Failure {
  const failure = FAILURES[codeOf(error) ?? ''];
  if (failure === undefined) throw error;
  return failure;
}

/** The next `event` as text. Rejects on the socket's error. */
async function next(socket: Socket | UdpSocket, event: string, timeoutMs: number): Promise<string> {
  const late = new AbortController();
  // Behind a poll, so that an answer which came while this process was stalled still counts.
  const timer = setTimeout(() => setImmediate(() => late.abort()), timeoutMs).unref();
  try {
    return String((await once(socket, event, { signal: late.signal }))[0]);
  } catch (error) {
    return late.signal.aborted ? 'timeout' : failureOf(error);
  } finally {
    clearTimeout(timer);
  }
}

/** A paused, half-open socket whose errors cannot end the process. Rejects if it cannot connect. */
export async function connectTcp(target: Target, options: ClientOptions = {}): Promise<Socket> {
  const { on = here, from, fromPort, timeoutMs = 5000 } = options;
  const { address, port } = addressOf(target);
  const socket = await on.connect(
    { host: address, port, localAddress: from, localPort: fromPort },
    timeoutMs,
  );
  socket.allowHalfOpen = true;
  onCleanup(() => socket.destroy());
  return socket.on('error', () => {});
}

/** Call it first thing on `end`. It asks the kernel, since libuv may hide a reset behind data. */
export function howItEnded(socket: Socket): 'closed' | 'reset' {
  try {
    readSync(Reflect.get(socket, '_handle').fd, Buffer.alloc(1));
    return 'closed';
  } catch {
    return 'reset';
  }
}

/** Reads to the end of the stream, and says how it ended. */
export function readAll(socket: Socket): Promise<{ data: Buffer; end: Failure }> {
  const chunks: Buffer[] = [];
  return new Promise((resolve) => {
    const finish = (end: Failure): void => resolve({ data: Buffer.concat(chunks), end });
    if (socket.errored) return finish(failureOf(socket.errored));
    socket.on('data', (chunk: Buffer) => chunks.push(chunk)).resume();
    socket.prependListener('end', () => finish(howItEnded(socket)));
    socket.on('error', (error) => finish(failureOf(error)));
  });
}

/** A connection that stays open between questions. */
export async function openTcp(
  target: Target,
  options: ClientOptions = {},
): Promise<Client<Socket> & { ended: Promise<Failure> }> {
  const socket = await connectTcp(target, options);
  const ended = readAll(socket).then(({ end }) => end);
  return {
    socket,
    ended,
    ask(payload = 'ping') {
      socket.write(payload);
      return Promise.race([ended, next(socket, 'data', options.timeoutMs ?? 5000)]);
    },
    close: () => socket.destroy(),
  };
}

/** A sender with a fixed source port. It is connected, so it hears only the address that it asked. */
export async function openUdp(
  target: Target,
  options: ClientOptions = {},
): Promise<Client<UdpSocket>> {
  const { address, port } = addressOf(target);
  const anyAddress = isIPv6(address) ? '::' : '0.0.0.0';
  const { on = here, fromPort = 0, timeoutMs = 2000 } = options;
  const from = options.from ?? (isLoopback(address) ? LOOPBACK[familyOf(address)] : anyAddress);
  const socket = await on.bindUdp({ address: from, port: fromPort });
  let open = true;
  const close = (): void => {
    if (open) socket.close();
    open = false;
  };
  onCleanup(close);
  socket.on('error', () => {}).connect(port, address);
  await once(socket, 'connect');
  return {
    socket,
    ask(payload = 'ping') {
      const answer = next(socket, 'message', timeoutMs);
      socket.send(payload, (error) => error && socket.emit('error', error));
      return answer;
    },
    close,
  };
}

type AskOptions = ClientOptions & { send?: string | Buffer };

function askOnce(opening: Promise<Client<unknown>>, payload?: string | Buffer): Promise<string> {
  return opening.then((client) => client.ask(payload).finally(() => client.close()), failureOf);
}

/** One question on a new connection: the answer, or a `Failure`. An echo backend answers `ping`. */
export function askTcp(target: Target, options: AskOptions = {}): Promise<string> {
  return askOnce(openTcp(target, options), options.send);
}

/** One datagram from a new socket: the answer, or a `Failure`. */
export function askUdp(target: Target, options: AskOptions = {}): Promise<string> {
  return askOnce(openUdp(target, options), options.send);
}

/** One question over each protocol: `[tcp, udp]`. */
export function askBoth(target: Target, options: AskOptions = {}): Promise<[string, string]> {
  return Promise.all([askTcp(target, options), askUdp(target, options)]);
}
