// Decides whether our rules go into iptables-nft or iptables-legacy, from what each already has.
import type { Family } from '../model/address.ts';
import { COMMAND, findIptables, type Iptables, type Variant } from './iptables.ts';
import { type ExecOptions, isAnswer, NOT_IN_KERNEL, ProgramError } from './program.ts';
import { CHAIN, type Chain, ENTRY_CHAINS, parseChain } from './rules.ts';

/** What was found in one variant. */
export interface VariantState {
  iptables: Iptables;
  chain: Chain | undefined;
  hasKubernetes: boolean;
}

interface VariantStates {
  family: Family;
  /** In order of preference. */
  states: VariantState[];
  failures: Partial<Record<Variant, unknown>>;
}

/** Lists single chains and never the whole nat table, where kube-proxy may keep 100,000 rules. */
async function read(iptables: Iptables): Promise<VariantState> {
  let listing = await iptables.listIfPresent('nat', CHAIN);
  for (const entry of ENTRY_CHAINS) listing += await iptables.list('nat', entry);
  // kube-proxy jumps to its chains from nat. The kubelet creates empty ones in mangle, such as
  // KUBE-IPTABLES-HINT.
  const hasKubernetes =
    listing.includes(' -j KUBE-') || (await iptables.list('mangle')).includes('-N KUBE-');
  return { iptables, chain: parseChain(listing), hasKubernetes };
}

/**
 * Rejects if `current`, which has our rules, cannot be read: a transient failure must not move
 * them, or count as their removal.
 */
export async function readVariants(
  execOptions: ExecOptions,
  family: Family,
  current?: Variant,
): Promise<VariantStates> {
  const found: VariantStates = { family, states: [], failures: {} };
  for (const iptables of await findIptables(execOptions, family)) {
    try {
      found.states.push(await read(iptables));
    } catch (error) {
      if (!isAnswer(error, NOT_IN_KERNEL)) found.failures[iptables.variant] = error;
    }
  }
  const failure = current && found.failures[current];
  if (failure) throw failure;
  return found;
}

/** Prefers the variant that Kubernetes uses, then the one that has our chain, then nft. */
export function chooseVariant({ family, states, failures }: VariantStates): VariantState {
  const chosen =
    states.find((state) => state.hasKubernetes) ??
    states.find((state) => state.chain !== undefined) ??
    (failures.nft ? undefined : states[0]);
  if (chosen !== undefined) return chosen;
  const missing = `is not installed, or the kernel has no ${family} NAT`;
  throw failures.nft ?? failures.legacy ?? new ProgramError(COMMAND[family], 'missing', missing);
}
