import type { DialFailure } from '../../model/relay.ts';
import type { Tuning } from '../tuning.ts';

/**
 * Dials to a dead pod fail with ETIMEDOUT and EHOSTUNREACH by turns. The reported cause is kept for
 * this long, so that the report does not flap.
 */
const CAUSE_STABLE_MS = 10_000;

/** An unbroken run of failed dials. */
export interface Streak {
  since: number;
  lastAt: number;
  failure: DialFailure;
  causeSeenAt: number;
  /** Whether the latest was from a client's address. */
  isTransparent: boolean;
  /** UDP: when the first datagram after the last error was sent. */
  retriedAt: number;
}

/** When clients last got an answer from a backend. */
export class LastAnswers {
  #client = '';
  #at = -Infinity;
  /** For the last client before `#client`. */
  #previousAt = -Infinity;

  add(client: string, now: number): void {
    if (client !== this.#client) this.#previousAt = this.#at;
    this.#client = client;
    this.#at = now;
  }

  toAnyoneBut(client: string): number {
    return client === this.#client ? this.#previousAt : this.#at;
  }
}

/** The recent dials to one backend. `Health` is what steers traffic. */
export class DialHistory {
  succeededAt = -Infinity;
  readonly answers = new LastAnswers();
  readonly transparentAnswers = new LastAnswers();
  #streak: Streak | undefined;

  onAnswer(
    { client, isTransparent }: { client: string; isTransparent: boolean },
    now: number,
  ): void {
    this.succeededAt = now;
    this.answers.add(client, now);
    if (isTransparent) this.transparentAnswers.add(client, now);
    // An answer to the host's address says nothing about the way back from a client's.
    if (isTransparent || !this.#streak?.isTransparent) this.#streak = undefined;
  }

  /** A UDP backend need never reply, so a datagram that gets no ICMP error counts as a success. */
  onDatagramSent(now: number): void {
    if (this.#streak === undefined) this.succeededAt = now;
    else if (now < this.#streak.retriedAt) this.#streak.retriedAt = now;
  }

  onFailure(failure: DialFailure, isTransparent: boolean, now: number): void {
    const last = this.#streak;
    const isKept =
      last && last.failure.cause !== failure.cause && now - last.causeSeenAt < CAUSE_STABLE_MS;
    this.#streak = {
      since: last?.since ?? now,
      lastAt: now,
      failure: isKept ? last.failure : failure,
      causeSeenAt: isKept ? last.causeSeenAt : now,
      isTransparent,
      retriedAt: Infinity,
    };
  }

  /** The current run of failures, or undefined if it has ended or is too old to report. */
  streak(now: number, { recentFailureMs, icmpWaitMs }: Tuning): Streak | undefined {
    const streak = this.#streak;
    if (streak === undefined) return undefined;
    const hasRecovered = now - streak.retriedAt >= icmpWaitMs;
    if (hasRecovered) this.succeededAt = streak.retriedAt;
    if (hasRecovered || now - streak.lastAt >= recentFailureMs) this.#streak = undefined;
    return this.#streak;
  }
}
