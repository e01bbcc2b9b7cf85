import { sleepUnlessAborted, retryDelayMs } from '../../kube/backoff.ts';
import { explainFailure } from '../../kube/errors.ts';
import { listPage } from '../../kube/list.ts';
import { Watch } from '../../kube/watch.ts';
import { ENABLE_LB_LABEL } from '../../model/names.ts';
import type { SourceHealth } from '../../model/snapshot.ts';
import type { JsonObject } from '../../util/json.ts';
import { type ClusterDeps, nodeNamed, nodeOf, NODES } from './nodes.ts';

const LABELLED = { ...NODES, labelSelector: ENABLE_LB_LABEL };

function nameOfNode(object: JsonObject): string {
  return nodeOf(object).name;
}

/**
 * Tracks whether any Node has k3s's `enablelb` label, without watching all that do. It watches one
 * Node that has the label or, while there is none, the empty list of such Nodes.
 */
export class EnableLbWatch {
  /** Undefined until known. */
  inUse: boolean | undefined;
  readonly #deps: ClusterDeps;
  readonly #stopped = new AbortController();
  #watch: Watch<string> | undefined;
  #error: string | undefined;

  constructor(deps: ClusterDeps) {
    this.#deps = deps;
    void this.#search();
  }

  health(): SourceHealth {
    const health = this.#watch?.health();
    // Between two watches the answer is as fresh as the search that has just run.
    const secondsSinceSync = health?.secondsSinceSync ?? (this.inUse === undefined ? undefined : 0);
    return { secondsSinceSync, error: this.#error ?? health?.error };
  }

  stop(): void {
    this.#stopped.abort();
    this.#watch?.stop();
  }

  async #search(): Promise<void> {
    const { client } = this.#deps;
    const { signal } = this.#stopped;
    this.#watch?.stop();
    for (let failures = 0; !signal.aborted; failures++) {
      try {
        const { items } = await listPage(client, LABELLED, { limit: 1 }, signal);
        this.#error = undefined;
        if (!signal.aborted) this.#follow(items.map(nameOfNode)[0]);
        return;
      } catch (error) {
        this.#error = `cannot list nodes at ${client.route}: ${explainFailure(error)}`;
        await sleepUnlessAborted(retryDelayMs(failures, error), signal);
      }
    }
  }

  #follow(watchedName: string | undefined): void {
    const { client, log, onChange } = this.#deps;
    this.#watch?.stop();
    const watch: Watch<string> = new Watch(client, {
      ...LABELLED,
      ...(watchedName === undefined ? {} : nodeNamed(watchedName)),
      read: nameOfNode,
      log,
      onChange: () => {
        const [found] = watch.values();
        if (found === watchedName) return;
        if (found === undefined) void this.#search();
        else this.#follow(found);
      },
    });
    this.#watch = watch.start();
    if (this.inUse === (watchedName !== undefined)) return;
    this.inUse = watchedName !== undefined;
    onChange();
  }
}
