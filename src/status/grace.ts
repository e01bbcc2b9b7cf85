// Under `ipMode: VIP` kube-proxy carries the traffic, and goes on doing so while svclb is down.
// So a node whose Lease has expired keeps such ingress entries for a grace period. To
// kube-proxy, an entry with no `ipMode` is `VIP` too.
import { familyOf } from '../model/address.ts';
import { nameOf } from '../model/object-name.ts';
import { hasForeignProxy } from '../model/ownership.ts';
import { type Ingress, type Service, type Slice, takesTraffic } from '../model/snapshot.ts';
import { portKey } from './lease-format.ts';
import type { TrackedNode } from './lease-tracker.ts';

/**
 * The nodes that are Ready although their svclb is down. Maps each node's name to the
 * `namespace/name` of the Services that have an endpoint on it.
 */
export type CrashedNodes = ReadonlyMap<string, ReadonlySet<string>>;

/** The names of the nodes that are in their grace period, and have a `VIP` entry to lose. */
export function nodesInGrace(
  nodes: readonly TrackedNode[],
  services: readonly Service[],
): string[] {
  const contents = nodes.filter(({ inGrace }) => inGrace).map(({ content }) => content);
  if (contents.length === 0) return [];
  const entries = services.flatMap(({ ingress }) => ingress);
  const vips = new Set(entries.filter(({ ipMode }) => ipMode !== 'Proxy').map(({ ip }) => ip));
  return contents
    .filter(({ internalIps, externalIps }) =>
      [...internalIps, ...externalIps].some((ip) => vips.has(ip)),
    )
    .map(({ node }) => node);
}

export function crashedNodes(names: readonly string[], slices: readonly Slice[]): CrashedNodes {
  const nodes = new Map(names.map((name) => [name, new Set<string>()]));
  if (nodes.size === 0) return nodes;
  for (const slice of slices) {
    if (hasForeignProxy(slice)) continue;
    const service = nameOf({ namespace: slice.namespace, name: slice.serviceName });
    for (const { nodeName = '' } of slice.endpoints.filter(takesTraffic)) {
      nodes.get(nodeName)?.add(service);
    }
  }
  return nodes;
}

/**
 * Whether a crashed node's entry still works. It must not gain a port: kube-proxy would take that
 * one too, and nobody has checked that it is free on the node.
 */
export function isCarriedByKubeProxy(
  service: Service,
  { ip = '', ipMode, ports = [] }: Ingress,
  localServices: ReadonlySet<string>,
): boolean {
  const publishedPorts = new Set(ports.map(portKey));
  return (
    ipMode !== 'Proxy' &&
    service.families.includes(familyOf(ip)) &&
    service.ports.every((port) => publishedPorts.has(portKey(port))) &&
    (service.externalTrafficPolicy === 'Cluster' || localServices.has(nameOf(service)))
  );
}
