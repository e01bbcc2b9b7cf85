// Where this process is in its life. An update takes the new process along the top row, and the
// old one along the bottom row:
//
//   starting → (held-back →) serving
//                            serving → superseded → draining
//
// From any state, a stop leads to draining. Before that, a process is superseded for as long as a
// newer sibling serves, even if it never served itself.
import { EventEmitter } from 'node:events';
import type { Regression } from '../findings/update.ts';
import { SiblingWatch } from '../handover/sibling-watch.ts';
import type { Description } from '../handover/siblings.ts';
import { lowestAllowedPort } from '../host/sockets.ts';
import type { Options } from '../model/options.ts';
import type { BindFailures } from '../model/relay.ts';
import type { Snapshot } from '../model/snapshot.ts';
import { boundKeys, busyKeys } from '../plan/output/listeners.ts';
import { regressionOf } from '../plan/output/regression.ts';
import type { Plan } from '../plan/types.ts';

/** The actual state: the plan that the data plane has, and which of its binds failed. */
export interface Applied {
  snapshot: Snapshot;
  plan: Plan;
  bindFailures: BindFailures;
}

export type State =
  /** No plan has been applied yet. */
  | { kind: 'starting' }
  /**
   * The first plan would serve less than the predecessor does. We bind nothing and stay unready, so
   * Kubernetes leaves the old pod running.
   */
  | { kind: 'held-back'; plan: Plan; regression: Regression }
  | { kind: 'serving'; applied: Applied }
  /** A successor is ready. We relay as before, and leave the node's Lease and rules to it. */
  | { kind: 'superseded'; applied?: Applied }
  /** We hand our sockets over, or let the connections finish. This state is final. */
  | { kind: 'draining'; applied?: Applied };

/** Owns the state. Each method below is one thing that can happen, and `change` follows it. */
export class Lifecycle extends EventEmitter<{ change: [] }> {
  readonly siblings: SiblingWatch;
  readonly #options: Options;
  #state: State = { kind: 'starting' };

  constructor(options: Options) {
    super();
    this.#options = options;
    this.siblings = new SiblingWatch(
      options,
      () => descriptionOf(this.#state, options),
      () => this.#onSiblingsSeen(),
    );
  }

  get state(): State {
    return this.#state;
  }

  get applied(): Applied | undefined {
    return appliedIn(this.#state);
  }

  /** A snapshot from the state folder is served, but it does not make us ready. */
  get isReady(): boolean {
    const { applied } = this;
    return applied !== undefined && !applied.snapshot.stale && this.#state.kind !== 'draining';
  }

  /** Whether we write what a node has only one of: its Lease, its hooks and its return rules. */
  get ownsNode(): boolean {
    return !this.siblings.hasSuccessor;
  }

  /** Whether this may be the first plan that the process applies. It stops a bad rolling update. */
  async mayStart(plan: Plan, snapshot: Snapshot): Promise<boolean> {
    const { siblings } = this;
    // The first snapshot may have come long after the last poll of the siblings.
    await siblings.refresh();
    // A snapshot from the state folder is only for recovering from a crash, when nobody else serves.
    if (snapshot.stale && siblings.hasServingSibling) return false;
    if (this.#options.forceUpdate) return true;
    const lowestPort = await lowestAllowedPort();
    const facts = { served: siblings.served, nodes: snapshot.nodes, lowestPort };
    const regression = regressionOf(plan, facts, this.#options);
    const state = this.#state;
    if (regression === undefined) {
      if (state.kind === 'held-back') this.#enter({ kind: 'starting' });
      return true;
    }
    const isNews =
      state.kind === 'held-back'
        ? state.plan !== plan || state.regression !== regression
        : state.kind === 'starting';
    if (isNews) this.#enter({ kind: 'held-back', plan, regression });
    return false;
  }

  /** The data plane has a new plan, or has bound something else. */
  onApplied(applied: Applied): void {
    const state = this.#state;
    if (state.kind === 'draining') return;
    this.#enter({ kind: state.kind === 'superseded' ? 'superseded' : 'serving', applied });
  }

  onStop(): void {
    this.#enter({ kind: 'draining', applied: this.applied });
  }

  #onSiblingsSeen(): void {
    const { applied } = this;
    const { hasSuccessor } = this.siblings;
    const state = this.#state;
    if (state.kind === 'draining') {
      // The state stays, but the rules or the admin port may have to go to a successor.
      this.emit('change');
    } else if (hasSuccessor && state.kind !== 'superseded') {
      this.#enter({ kind: 'superseded', applied });
    } else if (!hasSuccessor && state.kind === 'superseded') {
      this.#enter(applied ? { kind: 'serving', applied } : { kind: 'starting' });
    }
  }

  #enter(state: State): void {
    this.#state = state;
    // Until there is something to tell, siblings cannot find us. So a failed start disturbs none.
    if (this.applied || state.kind === 'held-back') void this.siblings.announce();
    this.emit('change');
  }
}

export function appliedIn(state: State): Applied | undefined {
  return 'applied' in state ? state.applied : undefined;
}

/** What we tell our siblings. */
export function descriptionOf(state: State, { stateDir, admin }: Options): Description {
  const applied = appliedIn(state);
  return {
    listeners: applied ? boundKeys(applied.plan, applied.bindFailures) : [],
    // A predecessor leaves the node's Lease and rules to a newer sibling, unless that is draining.
    draining: state.kind === 'draining' || applied === undefined,
    heldOff: applied && stateDir !== undefined ? busyKeys(applied.bindFailures) : undefined,
    heldBack: state.kind === 'held-back' ? state.regression : undefined,
    adminPort: admin?.port ?? 0,
  };
}
