import { FAMILIES, type Family } from '../model/address.ts';
import type { HookErrors } from '../model/hook.ts';
import { FamilySyncer, type SyncerSettings, type Ruleset } from './family-syncer.ts';
import { hostExecOptions, type ExecOptions } from './program.ts';
import { ownerTag } from './rules.ts';

const CHECK_INTERVAL_MS = 10_000;
/**
 * Longer than the wait for the xtables lock, and within what terminationGracePeriodSeconds leaves
 * after a drain.
 */
const STOP_TIMEOUT_MS = 7000;

export interface FirewallSettings extends Omit<SyncerSettings, 'execOptions' | 'checkIntervalMs'> {
  /** Instances with different owners leave each other's rules alone. */
  owner?: string;
  execOptions?: ExecOptions;
  checkIntervalMs?: number;
}

/**
 * One `FamilySyncer` for each IP family, so that a failing or hung ip6tables does not affect IPv4.
 */
export class RuleSyncers<Item> {
  protected readonly execOptions: ExecOptions;
  readonly #syncers: Record<Family, FamilySyncer<Item>>;
  #isPaused = false;

  constructor(
    settings: FirewallSettings,
    rulesOf: (family: Family, ownerTag: string) => Ruleset<Item>,
  ) {
    const {
      owner = '',
      execOptions = hostExecOptions(),
      checkIntervalMs = CHECK_INTERVAL_MS,
    } = settings;
    const shared = { ...settings, execOptions, checkIntervalMs };
    const syncerOf = (family: Family): FamilySyncer<Item> =>
      new FamilySyncer(family, rulesOf(family, ownerTag(owner)), shared);
    this.execOptions = execOptions;
    this.#syncers = { IPv4: syncerOf('IPv4'), IPv6: syncerOf('IPv6') };
  }

  of(family: Family): FamilySyncer<Item> {
    return this.#syncers[family];
  }

  get isPaused(): boolean {
    return this.#isPaused;
  }

  /** While paused, nothing is written or removed, not even by `stop`. */
  setPaused(isPaused: boolean): void {
    this.#isPaused = isPaused;
    for (const family of FAMILIES) this.of(family).setPaused(isPaused);
  }

  errors(): HookErrors {
    const errors: HookErrors = {};
    for (const family of FAMILIES) {
      const { error } = this.of(family);
      if (error !== undefined) errors[family] = error;
    }
    return errors;
  }

  async stop({ remove }: { remove: boolean }): Promise<void> {
    const syncers = Object.values(this.#syncers);
    await Promise.all(syncers.map((syncer) => syncer.stop()));
    if (!remove || this.#isPaused) return;
    const deadline = AbortSignal.timeout(STOP_TIMEOUT_MS);
    await Promise.all(syncers.map((syncer) => syncer.remove(deadline)));
  }
}
