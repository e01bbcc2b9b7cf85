import { isDeepStrictEqual } from 'node:util';
import type { NodeLeaseTimings } from '../timing/timings.ts';
import { compareText } from '../util/text.ts';
import type { Lease } from './lease.ts';
import { decode, type NodeContent } from './lease-format.ts';

/**
 * Counted from the last renewal. It outlasts the longest CrashLoopBackOff, five minutes. See
 * grace.ts.
 */
const GRACE_MS = 600_000;

/**
 * The leader renews its own Lease too, so a watch with no event for this many intervals is broken.
 */
const STALE_WATCH_INTERVALS = 1.5;

/**
 * `unconfirmed`: not yet seen to be renewed, so it may be left from a node that died long ago.
 * `expired`: not renewed in time, or released at a clean exit.
 */
export type Liveness = 'live' | 'unconfirmed' | 'expired';

export interface TrackedNode {
  liveness: Liveness;
  content: NodeContent;
  /** Expired without being released, and still within the grace period: svclb may have crashed. */
  inGrace?: boolean;
}

interface Entry extends TrackedNode {
  lease: Lease;
  renewedAt: number;
  graceEndsAt: number;
}

/** Compares the node's wall clock with ours. A `renewTime` in the future, or invalid, gives 0. */
function ageOf({ renewTime }: Lease): number {
  return Math.max(0, Date.now() - Date.parse(renewTime)) || 0;
}

/**
 * The leader's record of each node's Lease: what it advertises, and whether it is live. A renewal
 * is dated when the leader sees `renewTime` change, on its own monotonic clock, so clock skew
 * between nodes cannot expire a Lease.
 */
export class NodeLeaseTracker {
  readonly #timings: NodeLeaseTimings;
  readonly #entries = new Map<string, Entry>();
  /** The names of the Leases that exist. An entry outlives its Lease until it expires. */
  #listed = new Set<string>();
  #lastEventAt: number | undefined;
  #nodes: TrackedNode[] | undefined;

  constructor(timings: NodeLeaseTimings) {
    this.#timings = timings;
  }

  /** Called on each watch event, with all the node Leases that now exist. */
  observe(leases: readonly Lease[], now: number): void {
    if (this.isWatchStale(now)) this.resetExpiry(now);
    for (const lease of leases) this.#observeOne(lease, now);
    this.#listed = new Set(leases.map((lease) => lease.name));
    this.#lastEventAt = now;
  }

  /**
   * Gives each Lease its full duration again, since renewals may have been missed while the watch
   * was down.
   */
  resetExpiry(now: number): void {
    for (const entry of this.#entries.values()) entry.renewedAt = now;
  }

  isWatchStale(now: number): boolean {
    const staleAfterMs = this.#timings.renewIntervalMs * STALE_WATCH_INTERVALS;
    return this.#lastEventAt !== undefined && now - this.#lastEventAt > staleAfterMs;
  }

  /**
   * Sorted by name. Returns the same array while nothing changes. Nothing expires on a stale watch.
   */
  nodes(now: number): TrackedNode[] {
    if (!this.isWatchStale(now)) this.#expire(now);
    this.#nodes ??= [...this.#entries.values()]
      .map(({ liveness, content, inGrace }) => ({ liveness, content, inGrace }))
      .sort((a, b) => compareText(a.content.node, b.content.node));
    return this.#nodes;
  }

  #observeOne(lease: Lease, now: number): void {
    const before = this.#entries.get(lease.name);
    if (before?.lease.resourceVersion === lease.resourceVersion) return;
    // A Lease that appears after the initial list has just been created, which counts as a renewal.
    const renewed = before
      ? before.lease.renewTime !== lease.renewTime
      : this.#lastEventAt !== undefined;
    let liveness = renewed ? 'live' : (before?.liveness ?? 'unconfirmed');
    if (lease.holder === '') liveness = 'expired';
    const unchanged = before && isDeepStrictEqual(before.lease.annotations, lease.annotations);
    const content = unchanged ? before.content : decode(lease.annotations);
    const renewedAt = before && !renewed ? before.renewedAt : now;
    // For a renewal that we did not see, use `renewTime`. Otherwise each change of leader would
    // restart the grace period.
    const graceEndsAt = renewed
      ? now + GRACE_MS
      : (before?.graceEndsAt ?? now + GRACE_MS - ageOf(lease));
    const inGrace = liveness === 'expired' && before?.inGrace === true;
    this.#entries.set(lease.name, { lease, liveness, content, inGrace, renewedAt, graceEndsAt });
    if (!unchanged || liveness !== before.liveness) this.#nodes = undefined;
  }

  /** A deleted Lease counts until it expires, since a node that still runs creates it again. */
  #expire(now: number): void {
    for (const [name, entry] of this.#entries) {
      if (entry.liveness !== 'expired' && now - entry.renewedAt >= this.#timings.leaseDurationMs) {
        entry.liveness = 'expired';
        this.#nodes = undefined;
      }
      const inGrace =
        entry.liveness === 'expired' && entry.lease.holder !== '' && now < entry.graceEndsAt;
      if (inGrace !== entry.inGrace) {
        entry.inGrace = inGrace;
        this.#nodes = undefined;
      }
      if (entry.liveness === 'expired' && !this.#listed.has(name)) {
        this.#entries.delete(name);
        this.#nodes = undefined;
      }
    }
  }
}
