/** How long Linux keeps a socket in TIME_WAIT. */
const TIME_WAIT_MS = 60_000;

/** Estimates how many sockets are in TIME_WAIT, by a sliding window over our active closes. */
export class TimeWaitEstimator {
  #windowStart = 0;
  #current = 0;
  #previous = 0;

  add(now: number): void {
    this.#slide(now);
    this.#current++;
  }

  count(now: number): number {
    this.#slide(now);
    return this.#current + this.#previous * (1 - (now - this.#windowStart) / TIME_WAIT_MS);
  }

  #slide(now: number): void {
    const age = now - this.#windowStart;
    if (age < TIME_WAIT_MS) return;
    const isAdjacent = age < 2 * TIME_WAIT_MS;
    this.#previous = isAdjacent ? this.#current : 0;
    this.#current = 0;
    this.#windowStart = isAdjacent ? this.#windowStart + TIME_WAIT_MS : now;
  }
}
