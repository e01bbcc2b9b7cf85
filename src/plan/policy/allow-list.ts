import { type Cidr, covers, hostRange } from '../../model/cidr.ts';
import type { IngressRule, NetworkPolicy, PodPeer } from '../../model/network-policy.ts';
import { nameOf } from '../../model/object-name.ts';
import type { Guard } from '../../model/report.ts';
import { cached, sameItems } from '../../util/collections.ts';
import { type Client, matchesPeer, rangesOfRules } from './rules.ts';

/** What a guard depends on beside its policies. A list that has not changed is the same object. */
export interface Surroundings {
  clients: Client[];
  ownRanges: string[];
  inside: Cidr[];
}

/**
 * Whom one set of rules admits. It lasts as long as its policies do, so a change to another policy
 * costs it no work, and a new pod is the only one that it has to match.
 */
export class AllowList {
  readonly policies: NetworkPolicy[];
  readonly #namespace: string;
  readonly #admitsAll: boolean;
  /** Undefined if there are too many. */
  readonly #blocks: Cidr[] | undefined;
  readonly #peers: PodPeer[];
  readonly #matches = new WeakMap<Client, boolean>();
  #guard: Guard | undefined;
  #madeFor: { pods: Client[]; inside: Cidr[] } | undefined;

  /** `rules` are those of `policies` that cover the port. `replaced` has their earlier versions. */
  constructor(
    namespace: string,
    policies: NetworkPolicy[],
    rules: IngressRule[],
    replaced?: AllowList,
  ) {
    this.policies = policies;
    this.#namespace = namespace;
    this.#admitsAll = rules.some(({ from }) => from.length === 0);
    const limiting = this.#admitsAll ? [] : rules;
    this.#blocks = rangesOfRules(limiting);
    this.#peers = limiting.flatMap(({ from }) => from.filter((peer) => 'pods' in peer));
    this.#guard = replaced && replaced.#guard;
  }

  /** A guard that is equal to the last one is the same object. */
  guardIn(surroundings: Surroundings): Guard {
    const { clients, inside } = surroundings;
    const pods = clients.filter((client) =>
      cached(this.#matches, client, () =>
        this.#peers.some((peer) => matchesPeer(peer, this.#namespace, client)),
      ),
    );
    const last = this.#guard;
    if (last && this.#madeFor?.inside === inside && sameItems(this.#madeFor.pods, pods))
      return last;
    const guard = this.#make(pods, surroundings);
    this.#madeFor = { pods, inside };
    this.#guard = last && JSON.stringify(last) === JSON.stringify(guard) ? last : guard;
    return this.#guard;
  }

  #make(pods: Client[], { ownRanges, inside }: Surroundings): Guard {
    const policies = this.policies.map(nameOf);
    const blocks = this.#blocks;
    if (this.#admitsAll) return { policies, allowedClients: null };
    if (blocks === undefined) return { policies, allowedClients: ownRanges, tooManyRanges: true };
    const listed = [...blocks.map(({ text }) => text), ...pods.map((it) => hostRange(it.address))];
    const unreadable = this.policies.filter(({ problem }) => problem !== undefined).map(nameOf);
    const isInside = (range: Cidr): boolean => inside.some((outer) => covers(outer, range));
    return {
      policies,
      allowedClients: [...new Set([...listed, ...ownRanges])],
      ...(blocks.every(isInside) && { clusterOnly: true }),
      ...(unreadable.length > 0 && { unreadable }),
    };
  }
}
