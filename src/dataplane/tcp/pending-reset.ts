import type { Tuning } from '../tuning.ts';

/** A reader takes this much in one read, so it needs no time for it. */
const FREE_BYTES = 64 * 1024;

/** What the resetting peer has sent, and how far that has got on its way to the other peer. */
export interface Delivery {
  /** Whether all of it has been read. */
  hasEnded: boolean;
  /** See `Leg.backlogBytes`. */
  backlogBytes: number;
  /** An estimate of what waits in buffers that we cannot see, if the reader is slow. */
  unseenBytes: number;
}

/**
 * One peer has sent RST. Passing it on would discard what that peer sent before, such as an error
 * message or the end of a download. So this decides how long the RST waits for those bytes.
 */
export class PendingReset {
  /** Whether FIN came first, so that the peer's stream is complete. */
  readonly isAfterFin: boolean;
  /** What the other peer has sent since, and we have dropped. */
  droppedBytes = 0;
  /** Whether the RST may only answer a keepalive probe, so that the other peer has lost nothing. */
  readonly #mayBeHarmless: boolean;
  readonly #since = performance.now();
  #progressAt = this.#since;
  #backlogBytes = 0;

  constructor({
    isAfterFin = false,
    mayBeHarmless = false,
  }: { isAfterFin?: boolean; mayBeHarmless?: boolean } = {}) {
    this.isAfterFin = isAfterFin;
    this.#mayBeHarmless = mayBeHarmless;
  }

  onProgress(): void {
    this.#progressAt = performance.now();
  }

  /** How to end the connection now, or undefined to go on waiting. */
  verdict(
    { hasEnded, backlogBytes, unseenBytes }: Delivery,
    tuning: Tuning,
  ): 'reset' | 'close' | undefined {
    if (backlogBytes !== this.#backlogBytes) this.onProgress();
    this.#backlogBytes = backlogBytes;
    const now = performance.now();
    const isSent = hasEnded && backlogBytes === 0;
    if (!this.isAfterFin)
      return isSent || now - this.#since >= tuning.abortGraceMs ? 'reset' : undefined;
    const isWaiting = isSent ? unseenBytes > FREE_BYTES : now - this.#progressAt < tuning.lingerMs;
    if (isWaiting) return undefined;
    if (this.droppedBytes > 0 || !this.#mayBeHarmless) return 'reset';
    return hasEnded ? 'close' : undefined;
  }
}
