import { constants } from 'node:os';
import { maxPipeSize } from '../../../host/limits.ts';
import type { Logger } from '../../../util/log.ts';
import { readBuffer } from '../read-buffer.ts';
import * as C from './abi.ts';
import { errno, libc, NULL, pointerTo } from './libc.ts';

/** The most that Linux grants by default, in fs.pipe-max-size. */
const PIPE_BYTES = 1024 * 1024;

/** Together they hold no more than the read buffer. */
const MAX_PIPES = readBuffer.length / PIPE_BYTES;
const RETRY_MS = 2000;

const readBufferPointer = pointerTo(readBuffer);

interface Pipe {
  readEnd: number;
  writeEnd: number;
  /** The bytes in it. */
  length: number;
}

/** Gives an errno unless the kernel grants the whole size. Through a small pipe, copying is faster. */
function openPipe(): Pipe | number {
  const ends = new Int32Array(new ArrayBuffer(8));
  if (libc.pipe2(pointerTo(ends), C.O_NONBLOCK | C.O_CLOEXEC) < 0) return errno();
  const [readEnd = -1, writeEnd = -1] = ends;
  if (libc.fcntl(writeEnd, C.F_SETPIPE_SZ, PIPE_BYTES) >= 0)
    return { readEnd, writeEnd, length: 0 };
  const code = errno();
  libc.close(readEnd);
  libc.close(writeEnd);
  return code;
}

/** What to raise. The limit of one pipe and that of a user's pipes both give EPERM. */
function limitBehind(code: number): string {
  if (code !== constants.errno.EPERM) return 'the limits of descriptors and memory';
  return maxPipeSize() < PIPE_BYTES ? 'fs.pipe-max-size' : 'fs.pipe-user-pages-soft';
}

function splice(from: number, to: number, length: number): number {
  return libc.splice(from, NULL, to, NULL, BigInt(length), C.SPLICE_F_NONBLOCK);
}

/**
 * splice(2) moves bytes between sockets only through a pipe. Several pipes are filled one after
 * another, as if they were one large pipe, because larger steps wake the peers less often.
 *
 * All connections share them, and they are emptied after each use. So no stalled peer can tie one
 * up, and no connection can see another's bytes.
 */
export class Pipes {
  /** The bytes in them, which `drainTo` must take before anything else happens. */
  length = 0;
  /** The errno with which the socket refused the last `drainTo`, or 0. */
  drainError = 0;
  readonly #pipes: Pipe[] = [];

  get isOpen(): boolean {
    return this.#pipes.length > 0;
  }

  /** Opens what the kernel grants, and goes on trying for the rest. Until then, bulk is copied. */
  open(log?: Logger): this {
    while (this.#pipes.length < MAX_PIPES) {
      const pipe = openPipe();
      if (typeof pipe === 'number') {
        if (!this.isOpen)
          log?.warn(
            {},
            `bulk is copied until a pipe of 1 MiB is to be had; see ${limitBehind(pipe)}`,
          );
        setTimeout(() => this.open(), RETRY_MS).unref();
        break;
      }
      this.#pipes.push(pipe);
    }
    return this;
  }

  /** Reads from a socket. Returns the errno that stopped it, or 0. Either way, see `length`. */
  fillFrom(fd: number, maxLength: number): number {
    for (const pipe of this.#pipes) {
      const length = splice(fd, pipe.writeEnd, Math.min(PIPE_BYTES, maxLength - this.length));
      if (length < 0) return errno();
      pipe.length = length;
      this.length += length;
      if (length === 0 || this.length === maxLength) break;
    }
    return 0;
  }

  /**
   * Empties the pipes into a socket. What the socket does not take is moved to the read buffer, and
   * its length is returned.
   */
  drainTo(fd: number): number {
    let rest = 0;
    this.length = this.drainError = 0;
    for (const pipe of this.#pipes) {
      if (pipe.length === 0) break;
      const sent = rest > 0 ? 0 : splice(pipe.readEnd, fd, pipe.length);
      if (sent < 0) this.drainError = errno();
      const unsent = pipe.length - Math.max(0, sent);
      const into = readBufferPointer + BigInt(rest);
      if (unsent > 0 && libc.read(pipe.readEnd, into, BigInt(unsent)) !== unsent) {
        throw new Error('a pipe could not be emptied');
      }
      pipe.length = 0;
      rest += unsent;
    }
    return rest;
  }
}
