import { FAMILIES, familyOf, formatAddress, type SocketAddress } from '../model/address.ts';
import { groupBy } from '../model/collections.ts';
import type { Logger } from '../model/log.ts';
import { Loop } from '../timing/loop.ts';
import { withAdvice } from './advice.ts';
import { deleteDnatEntries, listDnatMappings, type DnatMapping } from './conntrack.ts';
import { readDnatRules } from './foreign-dnat.ts';
import { hostExecOptions, type ExecOptions } from './program.ts';

const MIN_INTERVAL_MS = 1000;
const MAX_INTERVAL_MS = 10_000;
/** How long to keep looking. A DNAT rule that we cannot read may linger, and create new entries. */
const WATCH_MS = 60_000;

interface WatchedMapping extends DnatMapping {
  /** When to stop looking for stale entries. Put off while another program's rule still matches. */
  watchUntil: number;
}

/**
 * A conntrack entry outlives the DNAT rule that made it for as long as its client keeps sending.
 * So when a UDP port passes from kube-proxy or klipper to us, such a client would never reach our
 * socket, and would be cut off for good once its pod is replaced. This deletes those entries.
 */
export class StaleFlows {
  readonly #log: Logger;
  readonly #execOptions: ExecOptions;
  readonly #stopped = new AbortController();
  readonly #loop: Loop;
  /** By original destination. */
  #mappings = new Map<string, WatchedMapping>();
  #intervalMs = MIN_INTERVAL_MS;
  #lastWarning: string | undefined;

  constructor(log: Logger, execOptions = hostExecOptions()) {
    this.#log = log;
    this.#execOptions = { ...execOptions, signal: this.#stopped.signal };
    const onError = (error: unknown): void => this.#warn(error);
    this.#loop = new Loop(() => this.#step(), { gapMs: MIN_INTERVAL_MS, onError });
  }

  /** Each mapping leads from an original destination to our listener. Returns at once. */
  apply(mappings: DnatMapping[]): void {
    const known = this.#mappings;
    this.#mappings = new Map();
    for (const mapping of mappings) {
      const key = formatAddress(mapping.from);
      const watchUntil = known.get(key)?.watchUntil ?? performance.now() + WATCH_MS;
      this.#mappings.set(key, { ...mapping, watchUntil });
      if (known.has(key)) continue;
      this.#intervalMs = MIN_INTERVAL_MS;
      this.#loop.wake();
    }
  }

  stop(): void {
    this.#stopped.abort();
    this.#loop.stop();
  }

  async #step(): Promise<number> {
    const now = performance.now();
    const watched = [...this.#mappings.values()].filter(({ watchUntil }) => now < watchUntil);
    if (watched.length === 0) return Infinity;
    const intervalMs = this.#intervalMs;
    this.#intervalMs = Math.min(intervalMs * 2, MAX_INTERVAL_MS);
    for (const family of FAMILIES) {
      const destinations = watched
        .map(({ from }) => from)
        .filter((at) => familyOf(at.address) === family);
      if (destinations.length === 0) continue;
      const hasRule = await readDnatRules(this.#execOptions, family).catch((error: unknown) => {
        this.#warn(error);
        // Any rule may exist, so nothing is deleted until they can be read.
        return (): boolean => true;
      });
      // While the rule exists its entries are valid. Deleting them would only move flows between
      // pods.
      for (const destination of destinations.filter(hasRule)) {
        const mapping = this.#mappings.get(formatAddress(destination));
        if (mapping) mapping.watchUntil = now + WATCH_MS;
      }
      await this.#clear(destinations.filter((destination) => !hasRule(destination)));
    }
    return intervalMs;
  }

  async #clear(destinations: SocketAddress[]): Promise<void> {
    for (const [address, group] of groupBy(destinations, (destination) => destination.address)) {
      const ports = new Set(group.map(({ port }) => port));
      const stale = (await listDnatMappings(this.#execOptions, address)).filter(({ from, to }) => {
        const mapping = ports.has(from.port) && this.#mappings.get(formatAddress(from));
        // An entry that leads to our listener was made by our own hook.
        return mapping && formatAddress(mapping.to) !== formatAddress(to);
      });
      if (stale.length === 0) continue;
      await deleteDnatEntries(this.#execOptions, stale);
      const count = new Set(stale.map(({ from }) => from.port)).size;
      this.#log.info({ address, ports: count }, 'Deleted conntrack entries that bypassed svclb');
    }
  }

  #warn(error: unknown): void {
    const reason = withAdvice(error);
    if (this.#stopped.signal.aborted || reason === this.#lastWarning) return;
    this.#lastWarning = reason;
    this.#log.warn({ reason }, 'UDP clients that are already sending may bypass svclb');
  }
}
