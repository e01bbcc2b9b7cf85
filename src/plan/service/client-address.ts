import type { ServiceReason } from '../../findings/table.ts';
import { type Family, familyOf, isLoopback } from '../../model/address.ts';
import { hostRange, inRanges, parseCidr } from '../../model/cidr.ts';
import type { Preservation, PreservationFailures } from '../../model/client-address.ts';
import type { HostFacts } from '../../model/host.ts';
import { usesHooks } from '../../model/options.ts';
import type { Backends, SharedBackend } from '../../model/relay.ts';
import { type Slice } from '../../model/snapshot.ts';
import { cached } from '../../util/collections.ts';
import { type PlanContext, hostHas } from '../plan-context.ts';
import {
  listenersOf,
  type Plan,
  type PoolPlan,
  type PortPlan,
  type ServicePlan,
} from '../types.ts';

// `svclb/client-address: preserve`: decides which pods are dialled from the client's address
// (IP_TRANSPARENT). That works only for pods whose replies are routed back through this host.

const NO_PRESERVATION: Preservation = { pods: [], exemptClients: [] };

/**
 * The endpoints on this node, except hostNetwork pods. Their default route leads through this host.
 */
function localPods(slices: Slice[], { nodeName, host }: PlanContext): Set<string> {
  const endpoints = slices.flatMap((slice) => slice.endpoints);
  return new Set(
    endpoints
      .filter((endpoint) => nodeName !== undefined && endpoint.nodeName === nodeName)
      .map(({ address }) => address)
      .filter((address) => !hostHas(host, address)),
  );
}

/**
 * Clients whose address cannot be preserved, since the pod's replies would not be forwarded through
 * this host: the host's own addresses, and each subnet that it shares with one of the pods.
 */
function exemptClients(pods: string[], host: HostFacts): string[] {
  const ranges = host.addresses.map(({ address, subnet }) => {
    const link = parseCidr(subnet);
    return link && pods.some((pod) => inRanges([link], pod)) ? subnet : hostRange(address);
  });
  return [...new Set(ranges)].toSorted();
}

function obstacleOf({ options }: PlanContext): ServiceReason | undefined {
  if (!usesHooks(options)) return { kind: 'hidden-hooks-off' };
  return options.ffi === 'off' ? { kind: 'hidden-lacks-core' } : undefined;
}

/**
 * For a Service with `preserve`. A pool that has a pod on this node gives new clients to no other.
 * Otherwise a client that this pod filters out would get into the next from the node's address.
 */
export function planPreservation(
  ports: PortPlan[],
  slices: Slice[],
  context: PlanContext,
): { ports: PortPlan[]; preservation: Preservation; hidden?: ServiceReason } {
  const isOffNode = context.options.mode === 'local' && context.node === undefined;
  const obstacle: ServiceReason | undefined = isOffNode
    ? { kind: 'hidden-not-a-node' }
    : obstacleOf(context);
  if (obstacle) return { ports, preservation: NO_PRESERVATION, hidden: obstacle };
  const candidates = localPods(slices, context);
  const isLocal = ({ address, tunnel }: SharedBackend): boolean =>
    tunnel === undefined && candidates.has(address);
  // Pools that share their lists go on sharing them.
  const narrowed = new Map<SharedBackend[], Pick<Backends, 'backends' | 'drainingBackends'>>();
  const narrow = (pool: PoolPlan): PoolPlan => ({
    ...pool,
    ...cached(narrowed, pool.backends, () => {
      const { backends, drainingBackends } = pool;
      if (!backends.some(isLocal)) return { backends, drainingBackends };
      const remote = backends.filter((backend) => !isLocal(backend));
      return {
        backends: backends.filter(isLocal),
        drainingBackends: [...drainingBackends, ...remote],
      };
    }),
  });
  const narrowedPorts = ports.map((port) => ({ ...port, pools: port.pools.map(narrow) }));
  const backends = [...narrowed.keys()].flat();
  const pods = [...new Set(backends.filter(isLocal).map(({ address }) => address))].toSorted();
  return {
    ports: narrowedPorts,
    preservation: { pods, exemptClients: exemptClients(pods, context.host) },
    hidden: pods.length === 0 && backends.length > 0 ? { kind: 'hidden-no-local-pod' } : undefined,
  };
}

const familiesByService = new WeakMap<ServicePlan, Family[]>();

function nonLoopbackFamilies({ ports }: ServicePlan): Family[] {
  const addresses = ports.flatMap(listenersOf).map(({ address }) => address);
  return [...new Set(addresses.filter((address) => !isLoopback(address)).map(familyOf))];
}

/**
 * The IP families that need return rules. They depend on the listeners and not on the pods, so the
 * rules are already installed when a new pod gets its first client.
 */
export function preservedFamilies(plan: Plan): Set<Family> {
  return new Set(
    plan.services.flatMap((service) =>
      service.settings.preservation === undefined
        ? []
        : cached(familiesByService, service, () => nonLoopbackFamilies(service)),
    ),
  );
}

/** What is still preserved despite the failures at run time, and why the rest is not. */
export function remainingPreservation(
  { settings: { preservation } }: ServicePlan,
  { lacks, ruleErrors }: PreservationFailures = { ruleErrors: {} },
): { preservation?: Preservation; hidden?: ServiceReason } {
  if (preservation === undefined || preservation.pods.length === 0) return { preservation };
  if (lacks) {
    return {
      preservation: { ...preservation, pods: [] },
      hidden: { kind: `hidden-lacks-${lacks}` },
    };
  }
  const errorFor = (pod: string): string | undefined => ruleErrors[familyOf(pod)];
  const cause = preservation.pods.map(errorFor).find(Boolean);
  if (cause === undefined) return { preservation };
  const pods = preservation.pods.filter((pod) => errorFor(pod) === undefined);
  return { preservation: { ...preservation, pods }, hidden: { kind: 'hidden-lacks-rules', cause } };
}
