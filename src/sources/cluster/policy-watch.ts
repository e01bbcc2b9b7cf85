import { mayListAndWatch } from '../../kube/access.ts';
import { retryDelayMs, sleepUnlessAborted } from '../../kube/backoff.ts';
import { explainFailure } from '../../kube/errors.ts';
import { collectionPath } from '../../kube/list.ts';
import { SyncHealth, worstHealth } from '../../kube/sync-health.ts';
import { Watch } from '../../kube/watch.ts';
import type {
  LocalPod,
  Namespace,
  NetworkPolicy,
  PolicyObjects,
} from '../../model/network-policy.ts';
import {
  nameOf,
  type Service,
  type SourceHealth,
  type SourceWarning,
} from '../../model/snapshot.ts';
import { printable } from '../../model/text.ts';
import { Field } from '../objects/field.ts';
import { readNetworkPolicy } from '../objects/network-policy.ts';
import { readNamespace, readPod } from '../objects/pod.ts';
import { type ClusterDeps, fieldEquals } from './nodes.ts';

const POLICY_GROUP = 'networking.k8s.io';
const PODS = '/api/v1/pods';
const NAMESPACES = '/api/v1/namespaces';
const NONE: never[] = [];

function ruleFor(path: string): string {
  const group = path.includes(POLICY_GROUP) ? POLICY_GROUP : "''";
  const resource = path.slice(path.lastIndexOf('/') + 1);
  return `{apiGroups: [${group}], resources: [${resource}], verbs: [list, watch]}`;
}

/**
 * Follows the NetworkPolicies and, only while one of them concerns a served Service, the labels of
 * this node's pods and of the namespaces.
 */
export class PolicyWatch {
  /** Undefined until the first sync. The same object until something in it changes. */
  objects: PolicyObjects | undefined;
  readonly #deps: ClusterDeps;
  readonly #nodeName: string;
  readonly #path: string;
  readonly #access: SyncHealth;
  readonly #stopped = new AbortController();
  readonly #policies: Watch<NetworkPolicy>;
  #labels: { pods: Watch<LocalPod>; namespaces: Watch<Namespace> } | undefined;
  #served: Service[] = [];

  constructor(deps: ClusterDeps, nodeName: string, namespace: string | undefined) {
    this.#deps = deps;
    this.#nodeName = nodeName;
    this.#path = collectionPath(`/apis/${POLICY_GROUP}/v1`, 'networkpolicies', namespace);
    this.#access = new SyncHealth(deps.log, 'networkpolicies');
    this.#policies = this.#watch(this.#path, readNetworkPolicy);
    void this.#start();
  }

  /** Whether every list that is needed now has arrived. */
  get synced(): boolean {
    return this.#watches().every(({ synced }) => synced);
  }

  /** The Services that svclb serves from now on. */
  want(served: Service[]): void {
    this.#served = served;
    this.#update();
  }

  health(): SourceHealth {
    const watches = this.#watches();
    // A list of pods that has only just begun does not make the rest out of date.
    const current = watches.filter((watch) => watch.synced || watch === this.#policies);
    const healths = [this.#access.report(), ...watches.map((watch) => watch.health())];
    return {
      ...worstHealth(current.map((watch) => watch.health())),
      error: worstHealth(healths).error,
    };
  }

  warnings(): SourceWarning[] {
    return this.#policies
      .values()
      .filter(({ problem }) => problem !== undefined)
      .map((policy) => ({
        message: printable(`NetworkPolicy ${nameOf(policy)} admits nobody: ${policy.problem}`),
      }));
  }

  stop(): void {
    this.#stopped.abort();
    for (const watch of this.#watches()) watch.stop();
  }

  #watches(): Watch<unknown>[] {
    return [this.#policies, ...Object.values(this.#labels ?? {})];
  }

  #watch<T>(
    path: string,
    read: (object: Field) => T | undefined,
    fieldSelector?: string,
  ): Watch<T> {
    const { client, log, onChange } = this.#deps;
    return new Watch(client, {
      path,
      fieldSelector,
      log,
      read: (object) => read(new Field(object)),
      onChange: () => {
        this.#update();
        onChange();
      },
    });
  }

  /**
   * The rights to pods and namespaces may not be used for months. Checking them first makes a
   * missing one stop the rollout, and not the cluster's first policy.
   */
  async #start(): Promise<void> {
    const { client } = this.#deps;
    const { signal } = this.#stopped;
    const paths = [this.#path, PODS, NAMESPACES];
    for (let failures = 0; !signal.aborted; failures++) {
      let cause: unknown;
      let problem: string;
      try {
        const may = await Promise.all(paths.map((path) => mayListAndWatch(client, path, signal)));
        const missing = paths.filter((_, index) => !may[index]).map(ruleFor);
        if (missing.length === 0) break;
        problem = `this account's ClusterRole lacks ${missing.join(' and ')}; add that, or set --network-policy off`;
      } catch (error) {
        cause = error;
        problem = explainFailure(error);
      }
      if (signal.aborted) return;
      this.#access.failed(`cannot follow NetworkPolicies at ${client.route}: ${problem}`);
      await sleepUnlessAborted(retryDelayMs(failures, cause), signal);
    }
    if (signal.aborted) return;
    this.#access.recovered();
    this.#policies.start();
  }

  /** A Service with no selector has hand-made endpoints, which may be pods of any namespace. */
  #needsLabels(): boolean {
    const guarded = new Set(this.#policies.values().map(({ namespace }) => namespace));
    return (
      guarded.size > 0 &&
      this.#served.some(({ namespace, selector }) => guarded.has(namespace) || !selector)
    );
  }

  #update(): void {
    if (this.#stopped.signal.aborted) return;
    if (this.#needsLabels()) {
      this.#labels ??= {
        pods: this.#watch(PODS, readPod, fieldEquals('spec.nodeName', this.#nodeName)).start(),
        namespaces: this.#watch(NAMESPACES, readNamespace).start(),
      };
    } else {
      this.#labels?.pods.stop();
      this.#labels?.namespaces.stop();
      this.#labels = undefined;
    }
    // The policy that started the list of pods waits for it. Without their labels it would refuse
    // the clients of every pod in its namespace.
    if (!this.synced) return;
    const policies = this.#policies.values();
    const pods = this.#labels?.pods.values() ?? NONE;
    const namespaces = this.#labels?.namespaces.values() ?? NONE;
    const last = this.objects;
    if (policies === last?.policies && pods === last.pods && namespaces === last.namespaces) return;
    this.objects = { policies, pods, namespaces };
  }
}
