// Discovery: how the old and the new pod of an update find each other. Each listens on an abstract
// Unix socket, which needs only the node's network namespace, and answers every connection with a
// `Description` of itself. docs/formats.md has the format.
import { createHash, randomBytes } from 'node:crypto';
import { createSocket, type Socket as UdpSocket } from 'node:dgram';
import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import { connect, createServer, type Server, type Socket } from 'node:net';
import { parseJson } from '../util/json.ts';
import * as shape from '../model/shape.ts';
import { proofAddresses, withoutProof } from './owner-proof.ts';

const VERSION = 1;
/** Node 20 pads a shorter abstract name with zeros and later versions do not. */
const NAME_LENGTH = 107;
const ANSWER_TIMEOUT_MS = 2000;
const ANSWER_LIMIT = 8 * 1024 * 1024;
/** The last answer of a sibling that has stopped answering stays valid for this long. */
const SILENCE_LIMIT_MS = 15_000;
const MAX_SIBLINGS = 16;
const MAX_CONNECTIONS = 64;

/** What a process tells its siblings about itself. */
export interface Description {
  /** The `socketKey` of each listener that it has bound. */
  listeners: string[];
  /** It is not going to serve: it is stopping, or has applied no plan. The name is in the format. */
  draining: boolean;
  /** The `socketKey`s that it found busy (EADDRINUSE), or that are still in their hold-off. */
  heldOff?: string[];
  /** Why it does not replace its predecessor. */
  heldBack?: string;
  /** The admin port that it has or waits for, or 0 if it wants none. */
  adminPort?: number;
}

export interface Sibling extends Description {
  /** Whether it started after this process. */
  newer: boolean;
}

interface Answer extends Description {
  version: number;
  /** Microseconds on the host's monotonic clock. */
  started: number;
}

/** A listening socket. The inode tells it from a later one that took the same name. */
interface Candidate {
  name: string;
  inode: string;
}

/** An optional field that cannot be read counts as absent. */
const readAnswer = shape.lenient(
  shape.object<Answer>({
    version: shape.count,
    started: shape.count,
    listeners: shape.list(shape.text),
    draining: shape.boolean,
    heldOff: shape.lenient(shape.list(shape.text)),
    heldBack: shape.lenient(shape.text),
    adminPort: shape.lenient(shape.count),
  }),
);

function ask(name: string): Promise<Answer | undefined> {
  return new Promise((resolve) => {
    let text = '';
    const socket = connect(`\0${name}`).setEncoding('utf8');
    const timer = setTimeout(() => socket.destroy(), ANSWER_TIMEOUT_MS);
    socket.on('data', (chunk: string) => {
      text += chunk;
      if (text.length > ANSWER_LIMIT) socket.destroy();
    });
    // An error leaves the answer incomplete, and 'close' follows it.
    socket.on('error', () => {});
    socket.on('close', () => {
      clearTimeout(timer);
      resolve(readAnswer(parseJson(text)));
    });
  });
}

/** The other svclb processes on this node that have the same identity. */
export class Siblings {
  readonly #describe: () => Description;
  readonly #prefix: string;
  readonly #name: string;
  readonly #started = Number(process.hrtime.bigint() / 1000n);
  /** By inode: the sockets whose owner is proven, and the last answer of each. */
  #known = new Map<string, { answer?: Answer; heardAt: number }>();
  #server: Server | undefined;
  #proof: UdpSocket | undefined;
  #closed = false;

  constructor(identity: string, describe: () => Description) {
    this.#describe = describe;
    this.#prefix = `svclb/${createHash('sha256').update(identity).digest('hex').slice(0, 16)}/`;
    this.#name = `${this.#prefix}${randomBytes(16).toString('hex')}`.padEnd(NAME_LENGTH, '.');
  }

  /** Starts listening, so that siblings can find this process. If the host forbids it, none will. */
  async announce(): Promise<void> {
    if (process.platform !== 'linux' || this.#closed || this.#proof !== undefined) return;
    const { local, remote, port } = proofAddresses(this.#name);
    const proof = createSocket('udp4').unref();
    const server = createServer((socket) => this.#answer(socket)).unref();
    server.maxConnections = MAX_CONNECTIONS;
    this.#proof = proof.on('error', () => {});
    this.#server = server.on('error', () => {});
    const signal = AbortSignal.timeout(ANSWER_TIMEOUT_MS);
    try {
      await once(proof.bind(0, local.join('.')), 'listening', { signal });
      proof.connect(port, remote.join('.'));
      await once(proof, 'connect', { signal });
      if (!this.#closed) await once(server.listen(`\0${this.#name}`), 'listening');
    } catch {
      this.close();
    }
  }

  /** Never rejects. */
  async list(): Promise<Sibling[]> {
    if (process.platform !== 'linux') return [];
    const found = await this.#find().catch(() => []);
    const heard = await Promise.all(
      found.map(async ({ name, inode }) => {
        const answer = await ask(name);
        const last = this.#known.get(inode) ?? { heardAt: 0 };
        return [inode, answer ? { answer, heardAt: performance.now() } : last] as const;
      }),
    );
    this.#known = new Map(heard);
    return heard.flatMap(([, { answer, heardAt }]) => {
      if (answer === undefined || performance.now() - heardAt > SILENCE_LIMIT_MS) return [];
      const { version: _version, started, ...description } = answer;
      return [{ ...description, newer: started > this.#started }];
    });
  }

  close(): void {
    if (this.#closed) return;
    this.#closed = true;
    // The proof closes first, so that it never covers another process that takes the name next.
    this.#proof?.close();
    this.#server?.close();
  }

  async #find(): Promise<Candidate[]> {
    const tail = `[\\da-f.]{${NAME_LENGTH - this.#prefix.length}}`;
    const listening = new RegExp(` 00010000 0001 01 +(\\d+) @(${this.#prefix}${tail})$`, 'gm');
    const candidates = [...(await readFile('/proc/net/unix', 'latin1')).matchAll(listening)]
      .map(([, inode = '', name = '']) => ({ inode, name }))
      .filter(({ name }) => name !== this.#name);
    const unproven = new Set(
      await withoutProof(candidates.filter(({ inode }) => !this.#known.has(inode))),
    );
    return candidates.filter((candidate) => !unproven.has(candidate)).slice(0, MAX_SIBLINGS);
  }

  #answer(socket: Socket): void {
    const answer = { version: VERSION, started: this.#started, ...this.#describe() };
    socket.on('error', () => {}).unref();
    socket.setTimeout(ANSWER_TIMEOUT_MS, () => socket.destroy());
    socket.end(`${JSON.stringify(answer)}\n`, () => socket.destroy());
  }
}
