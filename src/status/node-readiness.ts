import { Watch } from '../kube/watch.ts';
import { type JsonObject, objectOr } from '../util/json.ts';
import type { PublisherDeps } from './deps.ts';

function isReady(node: JsonObject): boolean {
  const { conditions } = objectOr(node.status);
  return (
    Array.isArray(conditions) &&
    conditions.map(objectOr).some(({ type, status }) => type === 'Ready' && status === 'True')
  );
}

/**
 * Tells which Nodes are Ready, for the grace period. It watches only while it is asked about some.
 * One watch covers all Nodes, since a bad release can crash svclb on hundreds of nodes at once.
 */
export class NodeReadiness {
  readonly #deps: PublisherDeps;
  readonly #onChange: () => void;
  #watch: Watch<boolean> | undefined;

  constructor(deps: PublisherDeps, onChange: () => void) {
    this.#deps = deps;
    this.#onChange = onChange;
  }

  /** Until the Nodes are listed all count as Ready, so that none loses its traffic on a guess. */
  readyAmong(names: string[]): string[] {
    if (names.length === 0) {
      this.stop();
      return [];
    }
    const { client, log } = this.#deps;
    const watch = (this.#watch ??= new Watch(client, {
      path: '/api/v1/nodes',
      read: isReady,
      log,
      onChange: this.#onChange,
    }).start());
    return watch.synced ? names.filter((name) => watch.items.get(name)) : names;
  }

  stop(): void {
    this.#watch?.stop();
    this.#watch = undefined;
  }
}
