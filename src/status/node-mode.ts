import type { Advertisement } from '../model/advertisement.ts';
import { StatusController } from './controller.ts';
import type { ClusterObjects, NodeModeDeps, ModePublisher } from './deps.ts';
import { LeaderElector } from './leader-election.ts';
import { NodeLeaseWriter } from './node-lease.ts';

/**
 * Publishes status in node mode. Every node writes its advertisements into its own Lease and takes
 * part in the leader election. The leader also runs the `StatusController`.
 */
export class NodeMode implements ModePublisher {
  readonly #deps: NodeModeDeps;
  readonly #lease: NodeLeaseWriter;
  #elector: LeaderElector | undefined;
  #controller: StatusController | undefined;
  #objects: ClusterObjects = { services: [], slices: [] };

  constructor(deps: NodeModeDeps) {
    this.#deps = deps;
    this.#lease = new NodeLeaseWriter(deps);
  }

  update(objects: ClusterObjects, advertisements: Advertisement[]): void {
    this.#objects = objects;
    this.#lease.update(objects.services, advertisements);
    this.#controller?.update(objects);
    // Join the election only now: a leader that has not yet seen the Services could write nothing.
    this.#elector ??= new LeaderElector(this.#deps, {
      onChange: () => this.#followElection(),
      onNewLeader: () => this.#lease.renewForNewLeader(),
    });
  }

  setPaused(isPaused: boolean): void {
    this.#lease.setPaused(isPaused);
  }

  async stop({ withdraw }: { withdraw: boolean }): Promise<void> {
    this.#controller?.stop();
    await Promise.all([this.#lease.stop(withdraw), this.#elector?.stop()]);
  }

  /** Starts the controller when this process starts leading, and stops it when that ends. */
  #followElection(): void {
    const isLeader = (): boolean => this.#elector?.isLeader() === true;
    if (isLeader() === (this.#controller !== undefined)) return;
    this.#controller?.stop();
    this.#controller = this.#controller
      ? undefined
      : new StatusController(this.#deps, this.#objects, isLeader);
    const when = this.#controller ? 'now' : 'no longer';
    this.#deps.log.info({}, `this node ${when} writes Service status`);
  }
}
