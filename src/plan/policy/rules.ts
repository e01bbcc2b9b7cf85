import { type Cidr, parseCidrs, subtractRanges } from '../../model/cidr.ts';
import { matchesLabels, type Requirement } from '../../model/label-selector.ts';
import {
  type IngressRule,
  type IpBlock,
  type Labels,
  type LocalPod,
  MAX_BACKEND_RANGES,
  type PodPeer,
} from '../../model/network-policy.ts';
import { cached } from '../../util/collections.ts';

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
    parseCidrs([block.cidr]).flatMap((range) =>
      subtractRanges(range, parseCidrs(block.except), MAX_BACKEND_RANGES),
    ),
  );
}

/** What the rules' `ipBlock`s list, each range once. Undefined if that is too much for a backend. */
export function rangesOfRules(rules: IngressRule[]): Cidr[] | undefined {
  const ranges = new Map<string, Cidr>();
  for (const peer of rules.flatMap(({ from }) => from)) {
    if ('cidr' in peer) for (const range of rangesOfBlock(peer)) ranges.set(range.text, range);
    if (ranges.size > MAX_BACKEND_RANGES) return undefined;
  }
  return [...ranges.values()];
}

/** An address that a selector can match, with the labels of its pod's namespace if they are known. */
export interface Client {
  address: string;
  pod: LocalPod;
  namespaceLabels: Labels | undefined;
}

/** `namespace` is the policy's. */
export function matchesPeer(
  peer: PodPeer,
  namespace: string,
  { pod, namespaceLabels }: Client,
): boolean {
  const isInNamespace =
    peer.namespaces === undefined
      ? pod.namespace === namespace
      : namespaceLabels !== undefined && selects(peer.namespaces, namespaceLabels);
  return isInNamespace && selects(peer.pods, pod.labels);
}
