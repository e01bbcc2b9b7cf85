import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { closeSync, openSync, readdirSync, readlinkSync } from 'node:fs';
import { unlink } from 'node:fs/promises';
import { connect, createServer, type Server, type Socket } from 'node:net';
import type { HandoverOutcome, HandoverRelay } from '../model/relay.ts';
import { withDeadline } from '../timing/deadline.ts';
import { codeOf, messageOf } from '../util/errors.ts';
import type { Logger } from '../util/log.ts';
import { encodeGreeting, refusalIn, STEP_TIMEOUT_MS } from './format.ts';

// The main thread's part of a hand-over. Each process listens on a Unix socket in the state folder.
// On SIGTERM it connects to the others, the newest first, and passes the connected socket to its
// relay thread, which sends the state (transfer.ts).
//
// The successor speaks first. Its main thread writes a refusal, or else its relay thread writes the
// greeting. The predecessor's main thread reads either.

const MAX_GREETING_BYTES = 4096;
const NEEDS_SPLICE = 'does not run the splice core';

export interface RendezvousParts {
  folder: string;
  /** The node's name, class and namespace. */
  nodeAndScope: string;
  relay: HandoverRelay;
  isReady: () => boolean;
  log: Logger;
}

function descriptorOf(socket: Socket): number {
  return (socket as unknown as { _handle: { fd: number } })._handle.fd;
}

/** Connects and reads the greeting. The socket is then paused, since the relay thread reads the rest. */
function readGreeting(
  path: string,
  signal: AbortSignal,
): Promise<{ socket: Socket; greeting: string }> {
  return new Promise((resolve, reject) => {
    const buffer = Buffer.alloc(MAX_GREETING_BYTES);
    const callback = (length: number): boolean => {
      resolve({ socket, greeting: buffer.toString('utf8', 0, length) });
      return false; // Tells node:net to stop reading.
    };
    const socket = connect({ path, onread: { buffer, callback } }).on('error', reject);
    socket.on('close', () =>
      reject(new Error('the successor closed the socket; its log says why')),
    );
    signal.addEventListener('abort', () => socket.destroy());
  });
}

/** Where the svclb processes of one node meet, to pass their sockets on. */
export class Rendezvous {
  readonly #parts: RendezvousParts;
  readonly #identity: string;
  readonly #prefix: string;
  readonly #name: string;
  readonly #folderFd: number;
  readonly #server: Server;

  /** Linux only. Starts listening. */
  constructor(parts: RendezvousParts) {
    this.#parts = parts;
    // A socket stays in its network namespace, so it is of no use to a process in another.
    this.#identity = `${readlinkSync('/proc/self/ns/net')} ${parts.nodeAndScope}`;
    const hash = createHash('sha256').update(this.#identity).digest('hex');
    this.#prefix = `handover-${hash.slice(0, 16)}-`;
    this.#name = `${this.#prefix}${String(process.hrtime.bigint()).padStart(20, '0')}.sock`;
    this.#folderFd = openSync(parts.folder, 'r');
    this.#server = createServer({ pauseOnConnect: true }, (socket) => void this.#take(socket))
      .on('error', (error) => {
        const fields = { folder: parts.folder, cause: codeOf(error) ?? messageOf(error) };
        parts.log.warn(fields, 'cannot listen in --state-dir, so a predecessor will have to drain');
      })
      .listen(this.#pathOf(this.#name));
  }

  /** Stops listening, and hands the sockets to a ready successor if there is one. Never rejects. */
  async handOver(): Promise<void> {
    const { log, folder } = this.#parts;
    this.#server.close();
    const outcome = await this.#give().catch((error: unknown): HandoverOutcome => ({
      kind: 'failed',
      cause: messageOf(error),
    }));
    if (outcome.kind === 'failed') {
      log.info({ folder }, `draining instead of handing over, since ${outcome.cause}`);
    } else {
      log.info({ ...outcome.summary }, 'handed over to the successor');
    }
  }

  close(): void {
    this.#server.close();
    closeSync(this.#folderFd);
  }

  /** Goes through the folder's descriptor, since a Unix socket's path is limited to 107 bytes. */
  #pathOf(name: string): string {
    return `/proc/self/fd/${this.#folderFd}/${name}`;
  }

  async #give(): Promise<HandoverOutcome> {
    if ((await this.#parts.relay.core()) !== 'splice')
      throw new Error(`this svclb ${NEEDS_SPLICE}`);
    const names = readdirSync(this.#pathOf('')).filter(
      (name) => name.startsWith(this.#prefix) && name !== this.#name,
    );
    let first: HandoverOutcome | undefined;
    for (const name of names.toSorted().toReversed()) {
      const outcome = await this.#giveTo(this.#pathOf(name));
      if (outcome?.kind === 'done') return outcome;
      first ??= outcome;
    }
    const cause = 'no successor of this node, class and namespace listens in --state-dir';
    return first ?? { kind: 'failed', cause };
  }

  /** Undefined if nobody listens there. */
  async #giveTo(path: string): Promise<HandoverOutcome | undefined> {
    try {
      const { socket, greeting } = await withDeadline((signal) => readGreeting(path, signal), {
        timeoutMs: STEP_TIMEOUT_MS,
        message: 'the successor does not answer',
      });
      const cause = refusalIn(greeting, this.#identity);
      const outcome: HandoverOutcome =
        cause === undefined
          ? await this.#parts.relay.give(descriptorOf(socket))
          : { kind: 'failed', cause };
      socket.destroy();
      return outcome;
    } catch (error) {
      if (codeOf(error) !== 'ECONNREFUSED' && codeOf(error) !== 'ENOENT') {
        return { kind: 'failed', cause: messageOf(error) };
      }
      // A killed process left this socket file behind. Removing it fails if it is another user's.
      await unlink(path).catch(() => {});
      return undefined;
    }
  }

  async #refusal(): Promise<string | undefined> {
    if ((await this.#parts.relay.core()) !== 'splice') return `the successor ${NEEDS_SPLICE}`;
    return this.#parts.isReady() ? undefined : 'the successor is not ready';
  }

  async #take(socket: Socket): Promise<void> {
    const { relay, log } = this.#parts;
    socket.on('error', () => {});
    try {
      const refusal = await this.#refusal();
      if (refusal !== undefined) {
        await once(socket.end(encodeGreeting(this.#identity, refusal)), 'finish');
        return;
      }
      const outcome = await relay.take(descriptorOf(socket), this.#identity);
      if (outcome.kind === 'failed') throw new Error(outcome.cause);
      log.info({ ...outcome.summary }, 'took over from the predecessor');
    } catch (error) {
      log.warn({}, `took nothing over from the predecessor, since ${messageOf(error)}`);
    } finally {
      socket.destroy();
    }
  }
}
