import { isDeepStrictEqual } from 'node:util';
import { FAMILIES, familyOf } from '../model/address.ts';
import { LogLimiter, ONCE_AN_HOUR } from '../timing/log-limiter.ts';
import { Loop } from '../timing/loop.ts';
import { groupBy } from '../util/collections.ts';
import type { Logger } from '../util/log.ts';
import { withAdvice } from './advice.ts';
import { reconcileConntrack, type Route } from './conntrack.ts';
import { hostExecOptions, type ExecOptions } from './program.ts';

/** The first looks after a change come sooner, since kube-proxy removes its rule within seconds. */
const MIN_INTERVAL_MS = 1000;
const MAX_INTERVAL_MS = 10_000;

/**
 * Runs `reconcileConntrack` for the UDP ports that we publish, as the hooks' own check does for
 * theirs. When a port passes from kube-proxy or klipper to us, a client that keeps sending would
 * otherwise never reach our socket, and would be cut off for good once its pod is replaced.
 */
export class StaleFlows {
  readonly #log: Logger;
  readonly #execOptions: ExecOptions;
  readonly #stopped = new AbortController();
  readonly #warnings = new LogLimiter(ONCE_AN_HOUR);
  readonly #loop: Loop;
  #routes: Route[] = [];
  #intervalMs = MIN_INTERVAL_MS;

  constructor(log: Logger, execOptions = hostExecOptions()) {
    this.#log = log;
    this.#execOptions = { ...execOptions, signal: this.#stopped.signal };
    const onError = (error: unknown): void => this.#warn(error);
    this.#loop = new Loop(() => this.#step(), { gapMs: MIN_INTERVAL_MS, onError });
  }

  /** Each route leads from an original destination to our listener. Returns at once. */
  apply(routes: Route[]): void {
    if (isDeepStrictEqual(routes, this.#routes)) return;
    this.#routes = routes;
    this.#intervalMs = MIN_INTERVAL_MS;
    this.#loop.wake();
  }

  stop(): void {
    this.#stopped.abort();
    this.#loop.stop();
  }

  async #step(): Promise<number> {
    const routes = this.#routes;
    if (routes.length === 0) return Infinity;
    const intervalMs = this.#intervalMs;
    this.#intervalMs = Math.min(intervalMs * 2, MAX_INTERVAL_MS);
    const isCurrent = (): boolean => routes === this.#routes;
    for (const family of FAMILIES) {
      const direct = routes.filter(({ from }) => familyOf(from.address) === family);
      try {
        this.#logDeleted(
          await reconcileConntrack(this.#execOptions, family, { direct }, isCurrent),
        );
      } catch (error) {
        this.#warn(error);
      }
    }
    return intervalMs;
  }

  #logDeleted(deleted: Route[]): void {
    for (const [address, routes] of groupBy(deleted, ({ from }) => from.address)) {
      const ports = new Set(routes.map(({ from }) => from.port)).size;
      this.#log.info({ address, ports }, 'Deleted conntrack entries that bypassed svclb');
    }
  }

  #warn(error: unknown): void {
    const reason = withAdvice(error);
    if (this.#stopped.signal.aborted || !this.#warnings.allows(reason)) return;
    this.#log.warn({ reason }, 'UDP clients that are already sending may bypass svclb');
  }
}
