import type { Service } from '../model/snapshot.ts';
import {
  type DesiredStatus,
  currentStatus,
  type StatusDecision,
  fingerprint,
  needsWrite,
  showsStatus,
} from './desired-status.ts';

/**
 * How long an `incomplete` decision waits for the other nodes, so that a new Service is written
 * once.
 */
export const INCOMPLETE_WAIT_MS = 3000;

const INITIAL_RETRY_MS = 1000;
const MAX_RETRY_MS = 60_000;

/** A manual edit or two is reverted at once. More suggests a second controller. */
const OVERWRITES_BEFORE_BACKOFF = 2;
const INITIAL_OVERWRITE_BACKOFF_MS = 10_000;
const MAX_OVERWRITE_BACKOFF_MS = 300_000;
const OVERWRITE_COUNT_RESET_MS = 2 * MAX_OVERWRITE_BACKOFF_MS;

/**
 * Decides when one Service's status may next be written. It backs off exponentially after failed
 * writes, and when another controller keeps overwriting ours. The caller passes in the time.
 */
export class WriteSchedule {
  service: Service;
  decision: StatusDecision;
  #neededSince: number | undefined;
  /** The same write, on the same resourceVersion, is not repeated before `retryAt`. */
  #lastAttempt: { key: string; failures: number; retryAt: number } | undefined;
  /**
   * Our last write and the resourceVersion that it replaced, until it is seen to be overwritten.
   */
  #written: { baseVersion: string; result: Service } | undefined;
  #overwrites = 0;
  #overwrittenAt = -Infinity;

  constructor(service: Service, decision: StatusDecision) {
    this.service = service;
    this.decision = decision;
  }

  /** Infinity if no write is needed. */
  dueAt(now: number): number {
    if (!needsWrite(this.service, this.decision)) {
      this.#neededSince = undefined;
      return Infinity;
    }
    this.#neededSince ??= now;
    const isCleanup = this.decision.condition === undefined;
    return Math.max(
      this.#neededSince + (this.decision.incomplete ? INCOMPLETE_WAIT_MS : 0),
      this.#lastAttempt?.key === keyOf(this.service, this.decision) ? this.#lastAttempt.retryAt : 0,
      isCleanup ? 0 : this.#overwrittenAt + this.overwriteBackoffMs(),
    );
  }

  /** `result` is the Service as the write left it. The watch will soon show the same. */
  succeeded(service: Service, desired: DesiredStatus, result: Service, now: number): void {
    this.#lastAttempt = { key: keyOf(service, desired), failures: 0, retryAt: now + MAX_RETRY_MS };
    this.#written = { baseVersion: service.resourceVersion, result };
  }

  failed(service: Service, desired: DesiredStatus, now: number): void {
    const key = keyOf(service, desired);
    const failures = this.#lastAttempt?.key === key ? this.#lastAttempt.failures : 0;
    const delayMs = Math.min(MAX_RETRY_MS, INITIAL_RETRY_MS * 2 ** failures);
    this.#lastAttempt = { key, failures: failures + 1, retryAt: now + delayMs };
  }

  /** The Service as it is in the API, as far as we know, which may be ahead of the watch. */
  latest(): Service {
    return this.#written?.baseVersion === this.service.resourceVersion
      ? this.#written.result
      : this.service;
  }

  /** Returns true once for each write of ours that someone else has overwritten. */
  detectOverwrite(now: number): boolean {
    if (this.#written === undefined || this.decision.condition === undefined) return false;
    if (showsStatus(this.latest(), currentStatus(this.#written.result))) return false;
    this.#written = undefined;
    this.#overwrites =
      now - this.#overwrittenAt < OVERWRITE_COUNT_RESET_MS ? this.#overwrites + 1 : 1;
    this.#overwrittenAt = now;
    return true;
  }

  /** How long we leave the Service alone after the last overwrite. */
  overwriteBackoffMs(): number {
    const doublings = this.#overwrites - OVERWRITES_BEFORE_BACKOFF - 1;
    return doublings < 0
      ? 0
      : Math.min(MAX_OVERWRITE_BACKOFF_MS, INITIAL_OVERWRITE_BACKOFF_MS * 2 ** doublings);
  }
}

function keyOf(service: Service, desired: DesiredStatus): string {
  return `${service.resourceVersion} ${fingerprint(desired)}`;
}
