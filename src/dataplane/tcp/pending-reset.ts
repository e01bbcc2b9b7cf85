import type { Tuning } from '../tuning.ts';

/** Of a longer stream, a slow reader may have much left in buffers that we cannot see. */
export const SHORT_STREAM_BYTES = 64 * 1024;

/** How far the resetting peer's bytes have got on their way to the other peer. */
export interface Delivery {
  /** Whether all of them have been read. */
  hasEnded: boolean;
  readBytes: number;
  /** See `Leg.backlogBytes`. */
  backlogBytes: number;
}

/**
 * One peer has sent RST. Passing it on would discard what that peer sent before, such as an error
 * message or the end of a download. So this decides how long the RST waits for those bytes.
 */
export class PendingReset {
  /** Whether FIN came first, so that the peer's stream is complete. */
  readonly isAfterFin: boolean;
  /** Whether the other peer may have sent bytes that never arrived. Only RST can tell it so. */
  hasLostBytes: boolean;
  readonly #since = performance.now();
  #sentBytes = 0;
  #progressAt = this.#since;

  constructor(isAfterFin: boolean, hasLostBytes: boolean) {
    this.isAfterFin = isAfterFin;
    this.hasLostBytes = hasLostBytes;
  }

  /** How to end the connection now, or undefined to go on waiting. */
  verdict(delivery: Delivery, tuning: Tuning): 'reset' | 'close' | undefined {
    const { hasEnded, readBytes, backlogBytes } = delivery;
    const now = performance.now();
    const isSent = hasEnded && backlogBytes === 0;
    if (!this.isAfterFin) {
      return isSent || now - this.#since >= tuning.abortGraceMs ? 'reset' : undefined;
    }
    const sentBytes = readBytes - backlogBytes;
    if (sentBytes !== this.#sentBytes) this.#progressAt = now;
    this.#sentBytes = sentBytes;
    const isDelivered = isSent && readBytes < SHORT_STREAM_BYTES;
    if (!isDelivered && now - this.#progressAt < tuning.lingerMs) return undefined;
    if (this.hasLostBytes) return 'reset';
    return hasEnded ? 'close' : undefined;
  }
}
