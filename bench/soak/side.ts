import { randomInt } from 'node:crypto';
import type { Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../../src/util/errors.ts';
import { KIB } from '../common/format.ts';
import { patternBytes, PatternChecker } from '../common/pattern.ts';

const LARGEST_WRITE = 256 * KIB;
const SLOW_READ_PAUSE_MS = 10;
const STALL_MS = 1000;

/** One end of a connection. It sends the pattern from one offset and expects it from another. */
export class Side {
  readonly name: string;
  readonly socket: Socket;
  readonly checker: PatternChecker;
  /** Rejects at the first wrong byte, and never resolves. */
  readonly corrupted: Promise<never>;
  /** How the incoming stream ended: with an error, or cleanly. */
  private readonly ending: Promise<Error | undefined>;
  private position: number;

  constructor(name: string, socket: Socket, sendsFrom: number, expectsFrom: number) {
    this.name = name;
    this.socket = socket;
    this.position = sendsFrom;
    this.checker = new PatternChecker(expectsFrom);
    this.corrupted = new Promise((_, reject) => {
      socket.on('data', (chunk: Buffer) => {
        if (this.checker.accept(chunk)) return;
        reject(new Error(`the ${name} got a wrong byte after byte ${this.checker.received}`));
      });
    });
    this.ending = new Promise((resolve) => {
      socket.on('end', () => resolve(undefined)).on('error', resolve);
    });
    socket.resume();
  }

  /** Stalls at first and then pauses after each chunk, so that the relay must hold back. */
  readSlowly(): void {
    const pause = (ms: number): void => {
      this.socket.pause();
      void sleep(ms).then(() => this.socket.resume());
    };
    pause(STALL_MS);
    this.socket.on('data', () => pause(SLOW_READ_PAUSE_MS));
  }

  /** Writes in pieces of random size. */
  async send(bytes: number): Promise<void> {
    for (let left = bytes; left > 0;) {
      const piece = patternBytes(this.position, Math.min(left, randomInt(1, LARGEST_WRITE)));
      this.position += piece.length;
      left -= piece.length;
      const error = await this.write(piece);
      if (error) throw new Error(`the ${this.name} could not write: ${messageOf(error)}`);
    }
  }

  async sendAndEnd(bytes: number): Promise<void> {
    await this.send(bytes);
    this.socket.end();
  }

  async expectEndAfter(bytes: number): Promise<void> {
    const error = await this.ending;
    const got = `the ${this.name} got ${this.checker.received} of ${bytes} bytes`;
    if (error) throw new Error(`${got}, then ${messageOf(error)}`);
    if (this.checker.received !== bytes) throw new Error(`${got}, then a clean close`);
  }

  async expectReset(): Promise<void> {
    // libuv reports a reset that comes right behind data as a clean end. A write tells them apart.
    const error = (await this.ending) ?? (await this.write(patternBytes(this.position, 1)));
    if (!error) throw new Error(`the ${this.name} saw a clean close in place of a reset`);
  }

  private write(piece: Buffer): Promise<Error | null | undefined> {
    return new Promise((resolve) => this.socket.write(piece, resolve));
  }
}
