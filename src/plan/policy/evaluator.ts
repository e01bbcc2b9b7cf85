import type { SocketAddress } from '../../model/address.ts';
import type { Cidr } from '../../model/cidr.ts';
import { cached, groupBy, sameItems } from '../../model/collections.ts';
import type { LocalPod, NetworkPolicy, PolicyObjects } from '../../model/network-policy.ts';
import type { Guard } from '../../model/report.ts';
import { nameOf, type ObjectName } from '../../model/snapshot.ts';
import { compareText } from '../../model/text.ts';
import { nodeAddressesOf, type PlanContext } from '../plan-context.ts';
import { insideRanges, ownRanges } from './inside.ts';
import { type Client, coversPort, listsOutsiders, rangesOfRule, selects } from './rules.ts';

const UNGUARDED: Guard = { policies: [], allowedClients: null };

/** A backend, and the pod of this node that its endpoint names, if it names one. */
export interface Destination extends SocketAddress {
  protocol: string;
  pod?: ObjectName;
}

function sameGuards(a: Guard, b: Guard): boolean {
  // An empty list can stand for null, since a real one has this host's addresses.
  return (
    a.clusterOnly === b.clusterOnly && sameItems(a.allowedClients ?? [], b.allowedClients ?? [])
  );
}

/** Says who may reach each pod of this node, for one state of the policies and the pods. */
export class Evaluator {
  /** Undefined for a saved snapshot that has none, in which any pod may be guarded. */
  readonly objects: PolicyObjects | undefined;
  readonly #ownRanges: string[];
  readonly #inside: Cidr[];
  readonly #nodeAddresses: Set<string>;
  readonly #onlyNamespace: string | undefined;
  readonly #policies: Map<string, NetworkPolicy[]>;
  /** An address has several pods when it is reused before the API shows that the old pod is gone. */
  readonly #podsAt: Map<string, { pod: LocalPod }[]>;
  readonly #clients: Client[];
  readonly #selecting = new Map<LocalPod, NetworkPolicy[]>();
  /** By the policies and the rules that make them. */
  readonly #guards = new Map<string, Guard>();
  readonly #previousGuards: Map<string, Guard> | undefined;

  /** A guard that is equal to one of `previous` is the same object. */
  constructor(objects: PolicyObjects | undefined, context: PlanContext, previous?: Evaluator) {
    const { policies = [], pods = [], namespaces = [] } = objects ?? {};
    const { host, node, options } = context;
    this.objects = objects;
    this.#ownRanges = ownRanges(context);
    this.#inside = insideRanges(pods, context);
    this.#nodeAddresses = new Set([
      ...host.addresses.map(({ address }) => address),
      ...(node ? nodeAddressesOf(node) : []),
    ]);
    this.#onlyNamespace = options.namespace;
    const sorted = policies.toSorted((a, b) => compareText(a.name, b.name));
    this.#policies = groupBy(sorted, ({ namespace }) => namespace);
    const labels = new Map(namespaces.map((namespace) => [namespace.name, namespace.labels]));
    const all = pods.flatMap((pod) =>
      pod.addresses.map((address) => ({
        address,
        pod,
        namespaceLabels: labels.get(pod.namespace),
      })),
    );
    this.#podsAt = groupBy(all, ({ address }) => address);
    this.#clients = all
      .filter(({ address }) => this.#podsAt.get(address)?.length === 1)
      .sort((a, b) => compareText(a.address, b.address));
    this.#previousGuards = previous && previous.#guards;
  }

  /** Whether an endpoint that names no pod of this node may still need a guard. */
  mayGuard(address: string): boolean {
    return this.objects === undefined || this.#podsAt.has(address);
  }

  /** Undefined if the backend is not a pod of this node, or its namespace's policies are not read. */
  guardOf({ address, port, protocol, pod: named }: Destination): Guard | undefined {
    if (this.objects === undefined) return this.#pending([]);
    // A hostNetwork pod has the node's address, and no policy applies to it.
    if (this.#nodeAddresses.has(address)) return undefined;
    const pods = this.#podsAt.get(address)?.map(({ pod }) => pod) ?? [];
    const [pod] = pods;
    if (pod && pods.length === 1 && (named === undefined || nameOf(named) === nameOf(pod))) {
      if ((this.#onlyNamespace ?? pod.namespace) !== pod.namespace) return undefined;
      return this.#judge(pod, port, protocol);
    }
    if (pod === undefined && named === undefined) return undefined;
    // The pods and the endpoints arrive in separate watches, so either may be the newer.
    const possible = new Set([
      ...((named && this.#policies.get(named.namespace)) ?? []),
      ...pods.flatMap((each) => this.#policiesOf(each)),
    ]);
    return possible.size === 0 ? UNGUARDED : this.#pending([...possible].map(nameOf).toSorted());
  }

  #policiesOf(pod: LocalPod): NetworkPolicy[] {
    return cached(this.#selecting, pod, () =>
      (this.#policies.get(pod.namespace) ?? []).filter(({ podSelector }) =>
        selects(podSelector, pod.labels),
      ),
    );
  }

  #pending(policies: string[]): Guard {
    const make = (): Guard => ({ policies, allowedClients: this.#ownRanges, pending: true });
    return this.#shared(`pending ${policies.join()}`, make);
  }

  #judge(pod: LocalPod, port: number, protocol: string): Guard {
    const policies = this.#policiesOf(pod);
    if (policies.length === 0) return UNGUARDED;
    const names = policies.map(nameOf);
    const rules = policies.flatMap(({ ingress }) => ingress);
    const applies = rules.map((rule) => coversPort(rule, pod, port, protocol));
    return this.#shared(`${names.join()} ${applies.join()}`, () => {
      const applying = rules.filter((_, index) => applies[index]);
      if (applying.some(({ from }) => from.length === 0)) {
        return { policies: names, allowedClients: null };
      }
      const listed = applying.flatMap((rule) => rangesOfRule(rule, pod.namespace, this.#clients));
      return {
        policies: names,
        allowedClients: [...new Set([...listed, ...this.#ownRanges])],
        ...(!listsOutsiders(applying, this.#inside) && { clusterOnly: true }),
      };
    });
  }

  #shared(key: string, make: () => Guard): Guard {
    let guard = this.#guards.get(key);
    if (guard !== undefined) return guard;
    guard = make();
    const previous = this.#previousGuards?.get(key);
    if (previous && sameGuards(previous, guard)) guard = previous;
    this.#guards.set(key, guard);
    return guard;
  }
}
