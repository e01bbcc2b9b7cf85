import { type SocketAddress, socketKey } from '../../model/address.ts';
import { cached, sameItems } from '../../model/collections.ts';
import { enforcesPolicies } from '../../model/options.ts';
import type { SharedBackend } from '../../model/relay.ts';
import type { Guard } from '../../model/report.ts';
import type { ObjectName, Slice, Snapshot } from '../../model/snapshot.ts';
import type { PlanContext } from '../plan-context.ts';
import type { PoolPlan, PortPlan, ServicePlan } from '../types.ts';
import { Evaluator } from './evaluator.ts';
import { policyReasons } from './reasons.ts';

// The planner's second stage: gives each backend that is a pod of this node the address ranges that
// its NetworkPolicies admit. A pod on another node is left to that node's policy controller.

interface Verdict {
  pool: PoolPlan;
  backend: SocketAddress;
  isDraining: boolean;
  guard: Guard;
}

/** The pods that the endpoints on this node name, by address. */
function namedPods(slices: Slice[], { nodeName }: PlanContext): Map<string, ObjectName> {
  const pods = new Map<string, ObjectName>();
  for (const { namespace, endpoints } of slices) {
    for (const endpoint of endpoints) {
      const { address, pod: name } = endpoint;
      if (name !== undefined && endpoint.nodeName === nodeName)
        pods.set(address, { namespace, name });
    }
  }
  return pods;
}

/** One list for each port of the draft. */
function verdictsOf(
  draft: ServicePlan,
  pods: Map<string, ObjectName>,
  evaluator: Evaluator,
): Verdict[][] {
  // Ports share their lists of backends, so each list is searched once.
  const local = new Map<SharedBackend[], SharedBackend[]>();
  const localOf = (backends: SharedBackend[]): SharedBackend[] =>
    cached(local, backends, () =>
      backends.filter(({ address }) => pods.has(address) || evaluator.mayGuard(address)),
    );
  return draft.ports.map(({ pools, protocol }) => {
    const verdicts: Verdict[] = [];
    for (const pool of pools) {
      for (const backends of [pool.backends, pool.drainingBackends]) {
        for (const { address, portIndex } of localOf(backends)) {
          const backend = { address, port: pool.targetPorts[portIndex] ?? 0 };
          const guard = evaluator.guardOf({ ...backend, protocol, pod: pods.get(address) });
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

  /** Returns the function that applies the snapshot's policies to a draft. */
  prepare(
    { networkPolicy, origin }: Snapshot,
    context: PlanContext,
  ): (draft: ServicePlan, slices: Slice[]) => ServicePlan {
    if (origin !== 'cluster' || !enforcesPolicies(context.options)) return (draft) => draft;
    if (this.#evaluator === undefined || this.#evaluator.objects !== networkPolicy) {
      this.#evaluator = new Evaluator(networkPolicy, context, this.#evaluator);
      this.#generation++;
    }
    const [evaluator, generation] = [this.#evaluator, this.#generation];
    return (draft, slices) => {
      if (draft.ports.length === 0) return draft;
      const last = this.#guarded.get(draft);
      if (last?.generation === generation) return last.plan;
      const verdicts = verdictsOf(draft, namedPods(slices, context), evaluator);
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
