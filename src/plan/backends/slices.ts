import { familyOf } from '../../model/address.ts';
import {
  type Endpoint,
  isHandMade,
  type Service,
  type ServicePort,
  type Slice,
} from '../../model/snapshot.ts';
import { compareText } from '../../util/text.ts';

// Merges a Service's EndpointSlices into one list of endpoints for each Service port.
//
// Ports that appear in the same slices have the same endpoints, and differ only in their target
// ports. They share one list, so the cost of planning grows with ports plus endpoints, not with
// their product.

/**
 * An endpoint in a shared list. Its port is `targetPorts[portIndex]` of the Service port in
 * question.
 */
export interface Target extends Endpoint {
  portIndex: number;
}

export interface Targets {
  /** An endpoint may be in several slices for a while. It counts once, with its best conditions. */
  all: Target[];
  isDualStack: boolean;
}

export interface PortTargets {
  /** The same object for all ports that share their endpoints. */
  targets: Targets;
  /** In ascending order. There are several if pods give a named `targetPort` different numbers. */
  targetPorts: number[];
}

function readinessRank(endpoint: Endpoint): number {
  return Number(endpoint.ready) * 2 + Number(endpoint.serving);
}

function bySocket(a: Target, b: Target): number {
  return compareText(a.address, b.address) || a.portIndex - b.portIndex;
}

/** `portIndexes` has an entry for each slice: -1 if that does not offer the port. */
function merge(slices: readonly Slice[], portIndexes: number[]): Targets {
  const all = slices
    .flatMap(({ endpoints }, at) => {
      const portIndex = portIndexes[at] ?? -1;
      return portIndex < 0 ? [] : endpoints.map((endpoint) => ({ ...endpoint, portIndex }));
    })
    .toSorted((a, b) => bySocket(a, b) || readinessRank(b) - readinessRank(a))
    .filter((target, index, sorted) => {
      const previous = sorted[index - 1];
      return previous === undefined || bySocket(previous, target) !== 0;
    });
  return { all, isDualStack: new Set(all.map(({ address }) => familyOf(address))).size > 1 };
}

function keyOf({ name, protocol }: { name: string; protocol: string }): string {
  return `${name}/${protocol}`;
}

type FindPort = (port: ServicePort) => number | undefined;

/**
 * Finds a Service port's number in one slice, by name, as kube-proxy does. After a port is renamed,
 * the slices keep the old name until the EndpointSlice controller catches up. To avoid an outage
 * meanwhile, a numeric `targetPort` is matched by its number first.
 */
function portFinder(slice: Slice, service: Service): FindPort {
  // Reversed, so that the first of two ports with one name counts.
  const numbers = new Map(slice.ports.toReversed().map((port) => [keyOf(port), port.port]));
  const byName: FindPort = (port) => numbers.get(keyOf(port));
  // Only the EndpointSlice controller derives a slice's ports from `targetPort`.
  if (isHandMade(slice, service)) return byName;
  const offered = new Set(slice.ports.map(({ port, protocol }) => `${port}/${protocol}`));
  const byNumber: FindPort = ({ targetPort, protocol }) =>
    typeof targetPort === 'number' && offered.has(`${targetPort}/${protocol}`)
      ? targetPort
      : undefined;
  const renamed = new Set(
    service.ports
      .filter((port) => byNumber(port) !== undefined && byNumber(port) !== byName(port))
      .map(({ targetPort, protocol }) => `${targetPort}/${protocol}`),
  );
  // If ports have swapped names, a match by the stale name would lead to the wrong port.
  return (port) =>
    byNumber(port) ?? (renamed.has(`${byName(port)}/${port.protocol}`) ? undefined : byName(port));
}

/** Returns a function that gives the endpoints and target ports of each of the Service's ports. */
export function targetFinder(
  service: Service,
  slices: readonly Slice[],
): (port: ServicePort) => PortTargets {
  const finders = slices.map((slice) => portFinder(slice, service));
  const merged = new Map<string, Targets>();
  return (port) => {
    const offered = finders.map((find) => find(port));
    const targetPorts = [...new Set(offered)]
      .filter((number) => number !== undefined)
      .toSorted((a, b) => a - b);
    const portIndexes = offered.map((number) => targetPorts.indexOf(number ?? -1));
    const targets = merged.get(portIndexes.join()) ?? merge(slices, portIndexes);
    merged.set(portIndexes.join(), targets);
    return { targets, targetPorts };
  };
}
