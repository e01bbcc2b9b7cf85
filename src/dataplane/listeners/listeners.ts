import { setImmediate } from 'node:timers/promises';
import { socketKey } from '../../model/address.ts';
import type { BindFailures, Listener, RelayPlan } from '../../model/relay.ts';
import type { LivePool } from '../policy/live-service.ts';
import type { Saver } from '../saved.ts';
import { type HoldOff, type ListenerOptions, LiveListener } from './listener.ts';

/** After binding for this long, we yield to the event loop so that traffic is not stalled. */
const SLICE_MS = 1;

/** All listeners of the plan. It binds the new ones, retries failures, and closes the old. */
export class Listeners {
  readonly #options: ListenerOptions;
  readonly #byKey = new Map<string, LiveListener>();
  readonly #toBind = new Set<LiveListener>();
  /** Those of `#toBind` whose port a sibling was found to have. */
  readonly #leftToSibling = new Set<LiveListener>();
  /** The hold-offs of listeners that have left the plan, in case they return before the end. */
  readonly #holdOffs = new Map<string, HoldOff>();
  /** By `socketKey`: how many of our listening sockets a dial to it would reach. */
  readonly #reachableCounts = new Map<string, number>();
  /** The keys that each listener is now counted under in `#reachableCounts`. */
  readonly #countedKeys = new WeakMap<LiveListener, string[]>();

  constructor(options: ListenerOptions) {
    this.#options = options;
  }

  /** Whether a dial to this `socketKey` would reach svclb itself, and so make a loop. */
  isOwnListener(key: string): boolean {
    return this.#reachableCounts.has(key);
  }

  /** Replaces the listeners of some pools. One that is in both lists keeps its socket. */
  replace(before: readonly LivePool[], after: readonly LivePool[]): void {
    const now = performance.now();
    for (const [key, { until }] of this.#holdOffs) if (until <= now) this.#holdOffs.delete(key);
    const kept = new Set<LiveListener>();
    for (const pool of after) {
      for (const listener of pool.listeners) kept.add(this.#assign(listener, pool));
    }
    for (const pool of before) {
      for (const listener of pool.listeners) {
        const live = this.#byKey.get(socketKey(listener, pool.port.stats.protocol));
        if (live && !kept.has(live)) this.#remove(live);
      }
    }
  }

  /** Binds what is new and retries what failed. Calls must not overlap. */
  async bind({
    boundBySibling,
    heldOff = [],
    foreignSockets,
  }: Omit<RelayPlan, 'services'>): Promise<BindFailures> {
    const siblingKeys = new Set(boundBySibling);
    const failures: BindFailures = {};
    for (const key of heldOff) this.#byKey.get(key)?.joinHoldOff();
    for (const [key, inode] of Object.entries(foreignSockets ?? {})) {
      const live = this.#byKey.get(key);
      live?.onForeignSocket(inode);
      if (live) this.#index(live);
    }
    const isStillTaken = await this.retrySiblingPort();
    let sliceStart = performance.now();
    for (const live of this.#toBind) {
      const looksFree = foreignSockets !== undefined && foreignSockets[live.key] === undefined;
      const isBoundBySibling = siblingKeys.has(live.key);
      const failure =
        isStillTaken && isBoundBySibling && this.#leftToSibling.has(live)
          ? live.leaveToSibling()
          : await live.tryBind(isBoundBySibling, looksFree);
      if (failure) failures[live.key] = failure;
      if (failure?.kind === 'handover') this.#leftToSibling.add(live);
      else this.#leftToSibling.delete(live);
      this.#index(live);
      if (performance.now() - sliceStart > SLICE_MS) {
        await setImmediate();
        sliceStart = performance.now();
      }
    }
    return failures;
  }

  /**
   * Tries to bind one of the ports that a sibling had, and returns whether it is still taken.
   *
   * A sibling that stops frees all its ports at once, so trying one of them tells of the rest. Each
   * call tries the next, since another program may have taken a port that the sibling freed.
   */
  async retrySiblingPort(): Promise<boolean> {
    const [first] = this.#leftToSibling;
    if (first === undefined) return false;
    this.#leftToSibling.delete(first);
    this.#leftToSibling.add(first);
    const failure = await first.tryBind(true, false);
    this.#index(first);
    return failure?.kind === 'handover';
  }

  get(key: string): LiveListener | undefined {
    return this.#byKey.get(key);
  }

  save(saver: Saver): void {
    for (const live of this.#byKey.values()) live.save(saver);
  }

  /** Takes a predecessor's listening socket. `open` is called only if the plan wants it. */
  async restore(key: string, open: Parameters<LiveListener['restore']>[0]): Promise<void> {
    const live = this.#byKey.get(key);
    if (live === undefined) return;
    await live.restore(open);
    this.#index(live);
  }

  closeAll(): void {
    for (const live of this.#byKey.values()) this.#remove(live);
  }

  #assign(listener: Listener, pool: LivePool): LiveListener {
    const key = socketKey(listener, pool.port.stats.protocol);
    const live = this.#byKey.get(key) ?? new LiveListener(listener, pool, this.#options);
    this.#byKey.set(key, live);
    const holdOff = this.#holdOffs.get(key);
    if (holdOff && !listener.originalDestination) live.resumeHoldOff(holdOff);
    this.#holdOffs.delete(key);
    live.reassign(listener, pool);
    this.#index(live);
    return live;
  }

  #remove(live: LiveListener): void {
    const { holdOff } = live;
    if (holdOff) this.#holdOffs.set(live.key, holdOff);
    live.remove();
    this.#byKey.delete(live.key);
    this.#index(live);
  }

  /** Updates `#toBind` and `#reachableCounts`. Call it after each change of a listener's state. */
  #index(live: LiveListener): void {
    if (live.needsBind) {
      this.#toBind.add(live);
    } else {
      this.#toBind.delete(live);
      this.#leftToSibling.delete(live);
    }
    const { reachableAt } = live;
    for (const key of reachableAt) this.#count(key, 1);
    for (const key of this.#countedKeys.get(live) ?? []) this.#count(key, -1);
    this.#countedKeys.set(live, reachableAt);
  }

  #count(key: string, step: number): void {
    const count = (this.#reachableCounts.get(key) ?? 0) + step;
    if (count === 0) this.#reachableCounts.delete(key);
    else this.#reachableCounts.set(key, count);
  }
}
