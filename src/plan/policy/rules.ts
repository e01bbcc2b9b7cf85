import { type Cidr, covers, hostRange, parseCidrs, subtractRanges } from '../../model/cidr.ts';
import { cached } from '../../model/collections.ts';
import { matchesLabels, type Requirement } from '../../model/label-selector.ts';
import type {
  IngressRule,
  IpBlock,
  Labels,
  LocalPod,
  PodPeer,
} from '../../model/network-policy.ts';

// What one ingress rule of a NetworkPolicy means.

export function selects(requirements: Requirement[], labels: Labels): boolean {
  // `constructor` is a valid key for a label.
  const labelOf = (key: string): string | undefined =>
    Object.hasOwn(labels, key) ? labels[key] : undefined;
  return matchesLabels({ requirements }, labelOf);
}

/** `port` is the pod's own, and a name is looked up in that pod. */
export function coversPort(
  { ports }: IngressRule,
  pod: LocalPod,
  port: number,
  protocol: string,
): boolean {
  if (ports.length === 0) return true;
  return ports.some(({ protocol: wanted, port: first, endPort }) => {
    if (wanted !== protocol) return false;
    if (first === undefined) return true;
    if (typeof first === 'number') return port >= first && port <= (endPort ?? first);
    return pod.namedPorts.some(
      (named) => named.name === first && named.protocol === protocol && named.port === port,
    );
  });
}

const rangesByBlock = new WeakMap<IpBlock, Cidr[]>();

function rangesOfBlock(block: IpBlock): Cidr[] {
  return cached(rangesByBlock, block, () =>
    parseCidrs([block.cidr]).flatMap((range) => subtractRanges(range, parseCidrs(block.except))),
  );
}

/** An address that a selector can match, with the labels of its pod's namespace if they are known. */
export interface Client {
  address: string;
  pod: LocalPod;
  namespaceLabels: Labels | undefined;
}

function matchesPeer(peer: PodPeer, namespace: string, { pod, namespaceLabels }: Client): boolean {
  const isInNamespace =
    peer.namespaces === undefined
      ? pod.namespace === namespace
      : namespaceLabels !== undefined && selects(peer.namespaces, namespaceLabels);
  return isInNamespace && selects(peer.pods, pod.labels);
}

/** The CIDRs that the rule's `from` lists, for a policy of this namespace. */
export function rangesOfRule(rule: IngressRule, namespace: string, clients: Client[]): string[] {
  return rule.from.flatMap((peer) =>
    'cidr' in peer
      ? rangesOfBlock(peer).map(({ text }) => text)
      : clients
          .filter((client) => matchesPeer(peer, namespace, client))
          .map(({ address }) => hostRange(address)),
  );
}

/** Whether an `ipBlock` of these rules reaches beyond `inside`. A selector matches only pods. */
export function listsOutsiders(rules: IngressRule[], inside: Cidr[]): boolean {
  return rules
    .flatMap(({ from }) => from.flatMap((peer) => ('cidr' in peer ? rangesOfBlock(peer) : [])))
    .some((range) => !inside.some((outer) => covers(outer, range)));
}
