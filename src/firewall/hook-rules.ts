import { type Family, formatAddress, type SocketAddress } from '../model/address.ts';
import type { Hook } from '../model/hook.ts';
import { deleteUdpEntries } from './conntrack.ts';
import type { Variant } from './iptables.ts';
import type { RuleChange, Ruleset } from './family-syncer.ts';
import type { ExecOptions } from './program.ts';
import { type Chain, ENTRY_CHAINS, renderRestore, dnatKey, type Rule, ruleFor } from './rules.ts';
import { chooseVariant, type VariantState, readVariants } from './variants.ts';

function hooksOf(rules: Rule[]): Hook[] {
  return rules.flatMap((rule) => rule.hook ?? []);
}

function without(hooks: Hook[], others: Hook[]): Hook[] {
  const keys = new Set(others.map(dnatKey));
  return hooks.filter((hook) => !keys.has(dnatKey(hook)));
}

/** Whether both PREROUTING and OUTPUT jump to the chain. */
function hasAllJumps(chain: Chain | undefined): boolean {
  return ENTRY_CHAINS.every((entry) => (chain?.jumps[entry] ?? 0) > 0);
}

/**
 * Writes one IP family's hooks: the DNAT rules in the nat table's SVCLB chain. It remembers which
 * UDP destinations each write affects, so that their stale conntrack entries can be deleted.
 */
export class HookRules implements Ruleset<Hook> {
  readonly noun = 'hooks';
  readonly #family: Family;
  readonly #owner: string | undefined;
  #variant: Variant | undefined;
  #installed: Hook[] = [];
  readonly #staleDestinations = new Map<string, SocketAddress>();

  /** With no owner tag, every instance's rules count as ours. */
  constructor(family: Family, owner?: string) {
    this.#family = family;
    this.#owner = owner;
  }

  hasInstalled(): boolean {
    return this.#installed.length > 0;
  }

  /** Makes our rules equal to `hooks` in the chosen variant, and removes ours from the other. */
  async write(execOptions: ExecOptions, hooks: Hook[]): Promise<RuleChange[]> {
    const found = await readVariants(execOptions, this.#family, this.#variant);
    const target = hooks.length > 0 ? chooseVariant(found) : undefined;
    const others = found.states.filter((state) => state !== target);
    const changes: RuleChange[] = [];
    // The new rules go in before those in the other variant come out, so that there is no gap.
    for (const state of target ? [target, ...others] : others) {
      const change = await this.#writeVariant(state, state === target ? hooks : []);
      if (change) changes.push(change);
    }
    // A rule that someone flushed has left its conntrack entries behind.
    this.#markStale(without(this.#installed, hooks));
    this.#installed = hooks;
    this.#variant = target?.iptables.variant;
    const readError = found.failures.nft ?? found.failures.legacy;
    if (target === undefined && readError) throw readError;
    return changes;
  }

  /**
   * Runs conntrack once per destination, which is slow, so `mayContinue` can put newer work first.
   */
  async clearConntrack(execOptions: ExecOptions, mayContinue = (): boolean => true): Promise<void> {
    try {
      for (const [key, originalDestination] of this.#staleDestinations) {
        if (!mayContinue()) return;
        await deleteUdpEntries(execOptions, originalDestination);
        this.#staleDestinations.delete(key);
      }
    } catch (error) {
      // Only addresses that are still hooked are tried again, so that the map stays bounded.
      const hooked = new Set(this.#installed.map((hook) => formatAddress(hook.from)));
      for (const key of this.#staleDestinations.keys())
        if (!hooked.has(key)) this.#staleDestinations.delete(key);
      throw error;
    }
  }

  async #writeVariant(
    { iptables, chain }: VariantState,
    hooks: Hook[],
  ): Promise<RuleChange | undefined> {
    const isOurs = (rule: Rule): boolean => (this.#owner ?? rule.owner) === rule.owner;
    const ours = chain?.rules.filter(isOurs) ?? [];
    const theirs = chain?.rules.filter((rule) => !isOurs(rule)) ?? [];
    if (hooks.length + ours.length === 0 && theirs.length > 0) return undefined;
    const wanted = hooks.map((hook) => ruleFor(hook, this.#owner ?? ''));
    const input = renderRestore(chain, [...wanted, ...theirs]);
    if (input === undefined) return undefined;

    await iptables.restore(input);
    const present = hooksOf(ours);
    this.#markStale(without(present, hooks));
    // While a jump was missing, no rule had any effect, so every hook's flows may be stale.
    this.#markStale(hasAllJumps(chain) ? without(hooks, present) : [...hooks, ...hooksOf(theirs)]);
    return { variant: iptables.variant, before: ours.length, after: hooks.length };
  }

  #markStale(hooks: Hook[]): void {
    for (const { protocol, from } of hooks) {
      if (protocol === 'UDP') this.#staleDestinations.set(formatAddress(from), from);
    }
  }
}
