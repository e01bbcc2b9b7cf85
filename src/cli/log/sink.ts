import type { Writable } from 'node:stream';
import { withDeadline } from '../../timing/deadline.ts';

export const LOG_BUFFER_BYTES = 1024 * 1024;
const FLUSH_TIMEOUT_MS = 1000;

type Output = Writable & { isTTY?: boolean; _handle?: { setBlocking?(on: boolean): void } };

/**
 * The destination of log lines. It never blocks: once its buffer is full, it counts and drops them.
 */
export class LogSink {
  /** Called when the stream drains again, with the number of lines that were dropped. */
  onDropped: (lines: number) => void = () => {};
  readonly isTTY: boolean;
  readonly #stream: Writable;
  #dropped = 0;
  #closed = false;

  constructor(stream: Output) {
    this.#stream = stream;
    this.isTTY = stream.isTTY === true;
    // Node writes to a terminal synchronously, so Ctrl-S (XOFF) would block the main thread.
    if (this.isTTY) stream._handle?.setBlocking?.(false);
    stream.on('error', () => {
      // A file may recover from ENOSPC, but a pipe never recovers from EPIPE. Of the two, only a
      // pipe's stream is a Duplex, with `readable`.
      this.#closed = 'readable' in stream;
    });
    stream.on('drain', () => {
      const lines = this.#dropped;
      this.#dropped = 0;
      if (lines > 0) this.onDropped(lines);
    });
  }

  write(line: string): void {
    if (this.#closed) return;
    if (this.#stream.writableLength > LOG_BUFFER_BYTES) this.#dropped += 1;
    else this.#stream.write(line);
  }

  /** Waits briefly for the queued lines to be written. */
  async flush(): Promise<void> {
    if (this.#closed || this.#stream.writableLength === 0) return;
    const written = new Promise((resolve) => this.#stream.write('', resolve));
    await withDeadline(() => written, { timeoutMs: FLUSH_TIMEOUT_MS }).catch(() => {});
  }
}
