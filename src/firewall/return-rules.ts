import type { Family } from '../model/address.ts';
import type { RuleChange, Ruleset } from './family-syncer.ts';
import type { Iptables, Variant } from './iptables.ts';
import { type MarkRule, markRuleFor, parseMarkRules, renderMarkRules } from './mark-rule.ts';
import { type ExecOptions, notInstalled } from './program.ts';
import { Routing } from './routing.ts';
import { chooseVariant, readVariants } from './variants.ts';

interface MarkRules {
  iptables: Iptables;
  ours: MarkRule[];
  theirs: MarkRule[];
}

/**
 * Writes one IP family's return rules. When svclb dials from the client's address (IP_TRANSPARENT),
 * the pod replies to that address, and the host would forward the replies to the client. As with
 * TPROXY, a mangle rule gives them an fwmark, and policy routing delivers marked packets locally.
 * An item is the fwmark bit to use, so at most one is wanted.
 */
export class ReturnRules implements Ruleset<number> {
  readonly noun = 'return rules';
  readonly #family: Family;
  readonly #owner: string | undefined;
  #variant: Variant | undefined;

  /** With no owner tag, every instance's rules count as ours. */
  constructor(family: Family, owner?: string) {
    this.#family = family;
    this.#owner = owner;
  }

  hasInstalled(): boolean {
    return this.#variant !== undefined;
  }

  /** What is new goes in before what is old comes out, so that no reply is lost in between. */
  async write(execOptions: ExecOptions, bits: number[]): Promise<RuleChange[]> {
    const found = await readVariants(execOptions, this.#family, this.#variant);
    const target = bits.length > 0 ? chooseVariant(found).iptables : undefined;
    const marks = await Promise.all(found.states.map(({ iptables }) => this.#read(iptables)));
    const readError = found.failures.nft ?? found.failures.legacy;
    if (target === undefined && readError) throw readError;

    // If no rule is wanted and none of ours exists, a missing or broken `ip` is not an error.
    const needsIp = target !== undefined || marks.some(({ ours }) => ours.length > 0);
    const routing = await Routing.read(execOptions, this.#family).catch((error: unknown) => {
      if (needsIp) throw error;
    });
    if (!routing && needsIp) throw notInstalled('ip');
    if (!routing) return [];
    const theirBits = marks.flatMap(({ theirs }) => theirs.map(({ bit }) => bit));
    const entries = await routing.entriesFor([...bits, ...theirBits]);

    let hasChanged = target !== undefined && (await routing.add(entries));
    const wanted = bits.map((bit) => markRuleFor(bit, this.#owner ?? ''));
    const isTarget = ({ iptables }: MarkRules): number => Number(iptables === target);
    for (const { iptables, ours } of marks.toSorted((a, b) => isTarget(b) - isTarget(a))) {
      const input = renderMarkRules(ours, iptables === target ? wanted : []);
      if (input === undefined) continue;
      await iptables.restore(input);
      hasChanged = true;
    }
    // A variant that could not be read may have another instance's rule, which needs its entries.
    if (!readError && (await routing.keepOnly(entries))) hasChanged = true;

    const variant = target?.variant ?? this.#variant ?? marks[0]?.iptables.variant;
    this.#variant = target?.variant;
    if (!hasChanged || variant === undefined) return [];
    const before = routing.size + marks.flatMap(({ ours }) => ours).length;
    return [{ variant, before, after: entries.length + wanted.length }];
  }

  async #read(iptables: Iptables): Promise<MarkRules> {
    const rules = parseMarkRules(await iptables.list('mangle', 'PREROUTING'));
    const isOurs = ({ owner }: MarkRule): boolean => (this.#owner ?? owner) === owner;
    return { iptables, ours: rules.filter(isOurs), theirs: rules.filter((rule) => !isOurs(rule)) };
  }
}
