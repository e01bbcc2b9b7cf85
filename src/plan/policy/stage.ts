import { type SocketAddress, socketKey } from '../../model/address.ts';
import { enforcesPolicies } from '../../model/options.ts';
import type { SharedBackend } from '../../model/relay.ts';
import type { Guard, LocalAddresses } from '../../model/report.ts';
import { isHandMade, type Service, type Slice, type Snapshot } from '../../model/snapshot.ts';
import { cached, sameItems } from '../../util/collections.ts';
import type { PlanContext } from '../plan-context.ts';
import type { PoolPlan, PortPlan, ServicePlan } from '../types.ts';
import { Evaluator, type Listing } from './evaluator.ts';
import { policyReasons } from './reasons.ts';

// The planner's second stage: gives each backend that is a pod of this node the address ranges that
// its NetworkPolicies admit. A pod on another node is left to that node's policy controller.

interface Verdict {
  pool: PoolPlan;
  backend: SocketAddress;
  isDraining: boolean;
  guard: Guard;
}

/** By address. What the controller says of a pod on this node overrides a hand-made slice. */
function listingsOf(service: Service, slices: Slice[], context: PlanContext): Map<string, Listing> {
  const listings = new Map<string, Listing>();
  for (const slice of slices) {
    const byHand = isHandMade(slice, service);
    for (const { address, nodeName, pod: name, podNamespace } of slice.endpoints) {
      const isNamed = name !== undefined && nodeName === context.nodeName;
      const pod = isNamed ? { namespace: podNamespace ?? slice.namespace, name } : undefined;
      if (byHand ? listings.get(address)?.pod === undefined : isNamed) {
        listings.set(address, { pod, isHandMade: byHand });
      }
    }
  }
  return listings;
}

/** One list for each port of the draft. */
function verdictsOf(
  draft: ServicePlan,
  listings: Map<string, Listing>,
  evaluator: Evaluator,
): Verdict[][] {
  // Ports share their lists of backends, so each list is searched once.
  const local = new Map<SharedBackend[], SharedBackend[]>();
  const localOf = (backends: SharedBackend[]): SharedBackend[] =>
    cached(local, backends, () =>
      backends.filter(({ address }) => evaluator.mayGuard(address, listings.get(address))),
    );
  return draft.ports.map(({ pools, protocol }) => {
    const verdicts: Verdict[] = [];
    for (const pool of pools) {
      for (const backends of [pool.backends, pool.drainingBackends]) {
        for (const { address, portIndex } of localOf(backends)) {
          const backend = { address, port: pool.targetPorts[portIndex] ?? 0 };
          const guard = evaluator.guardOf({ ...backend, protocol, ...listings.get(address) });
          if (guard)
            verdicts.push({ pool, backend, guard, isDraining: backends !== pool.backends });
        }
      }
    }
    return verdicts;
  });
}

function sameVerdicts(a: Verdict[], b: Verdict[]): boolean {
  return sameItems(
    a.flatMap(({ backend, guard }) => [backend.address, guard]),
    b.flatMap(({ backend, guard }) => [backend.address, guard]),
  );
}

function inBoth(a: string[], b: string[]): string[] {
  if (a === b) return a;
  const others = new Set(b);
  return a.filter((range) => others.has(range));
}

function guardPool(pool: PoolPlan, verdicts: Verdict[]): PoolPlan {
  let allowedClients: Record<string, string[]> | undefined;
  for (const { backend, guard } of verdicts.filter((verdict) => verdict.pool === pool)) {
    const ranges = guard.allowedClients;
    if (ranges === null) continue;
    allowedClients ??= {};
    // Two slices may give one pod different ports. Its address then keeps the ranges that both have.
    allowedClients[backend.address] = inBoth(allowedClients[backend.address] ?? ranges, ranges);
  }
  return allowedClients ? { ...pool, allowedClients } : pool;
}

function guardPort(port: PortPlan, verdicts: Verdict[]): PortPlan {
  const active = verdicts.filter(({ isDraining }) => !isDraining);
  const byBackend = new Map(
    active.map(({ backend, guard }) => [socketKey(backend, port.protocol), { backend, guard }]),
  );
  const pools = port.pools.map((pool) => guardPool(pool, verdicts));
  return { ...port, pools, guards: [...byBackend.values()] };
}

interface Guarded {
  /** Tells whether `verdicts` are current, without keeping an old evaluator alive. */
  generation: number;
  verdicts: Verdict[][];
  plan: ServicePlan;
}

/**
 * A Service whose verdicts have not changed stays the same object, so a change of policy reaches the
 * data plane only for the Services that it affects. A new `PlanContext` needs a new stage.
 */
export class PolicyStage {
  readonly #guarded = new WeakMap<ServicePlan, Guarded>();
  #evaluator: Evaluator | undefined;
  #generation = 0;

  /** As of the last `prepare`. Undefined where NetworkPolicy is not enforced. */
  get localAddresses(): LocalAddresses | undefined {
    return this.#evaluator?.localAddresses;
  }

  /** Returns the function that applies the snapshot's policies to a draft. */
  prepare(
    { networkPolicy, origin }: Snapshot,
    context: PlanContext,
  ): (draft: ServicePlan, service: Service, slices: Slice[]) => ServicePlan {
    if (origin !== 'cluster' || !enforcesPolicies(context.options)) return (draft) => draft;
    if (this.#evaluator === undefined || this.#evaluator.objects !== networkPolicy) {
      this.#evaluator = new Evaluator(networkPolicy, context, this.#evaluator);
      this.#generation++;
    }
    const [evaluator, generation] = [this.#evaluator, this.#generation];
    return (draft, service, slices) => {
      if (draft.ports.length === 0) return draft;
      const last = this.#guarded.get(draft);
      if (last?.generation === generation) return last.plan;
      const verdicts = verdictsOf(draft, listingsOf(service, slices, context), evaluator);
      let plan = last?.plan;
      if (!plan || !last?.verdicts.every((own, at) => sameVerdicts(own, verdicts[at] ?? []))) {
        const ports = draft.ports.map((port, at) => guardPort(port, verdicts[at] ?? []));
        const reasons = [...draft.reasons, ...policyReasons(draft, ports)];
        plan = { ...draft, ports, reasons };
      }
      this.#guarded.set(draft, { generation, verdicts, plan });
      return plan;
    };
  }
}
