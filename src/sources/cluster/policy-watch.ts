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
import { nameOf } from '../../model/object-name.ts';
import type { Service, Slice, SourceHealth, SourceWarning } from '../../model/snapshot.ts';
import { sameItems } from '../../util/collections.ts';
import { printable } from '../../util/text.ts';
import { Field } from '../objects/field.ts';
import { readNetworkPolicy } from '../objects/network-policy.ts';
import { readNamespace, readPod } from '../objects/pod.ts';
import { warningsOf } from './namespace-watch.ts';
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
  /** Undefined until the policies are listed. The same object until something in it changes. */
  objects: PolicyObjects | undefined;
  readonly #deps: ClusterDeps;
  readonly #nodeName: string;
  readonly #path: string;
  readonly #access: SyncHealth;
  readonly #stopped = new AbortController();
  readonly #policies: Watch<NetworkPolicy>;
  #labels: { pods: Watch<LocalPod>; namespaces: Watch<Namespace> } | undefined;
  #served: Service[] = [];
  #slices: Slice[] = [];
  /** The namespaces whose first policy began the list of pods. Their policies wait for that list. */
  #waiting: string[] = [];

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

  /** The Services that svclb serves from now on, and the slices of all Services. */
  want(served: Service[], slices: Slice[]): void {
    this.#served = served;
    this.#slices = slices;
    this.#update('services');
  }

  health(): SourceHealth {
    const { secondsSinceSync } = this.#policies.health();
    // A list of pods that has only just begun does not make the rest out of date.
    const parts = [this.#access.report(), ...this.#watches().map((watch) => watch.health())];
    return worstHealth(
      parts.map((part) => ({
        ...part,
        secondsSinceSync: part.secondsSinceSync ?? secondsSinceSync,
      })),
    );
  }

  warnings(): SourceWarning[] {
    const unreadable = this.#policies
      .values()
      .filter(({ problem }) => problem !== undefined)
      .map((policy) => ({
        message: printable(`NetworkPolicy ${nameOf(policy)} admits nobody: ${policy.problem}`),
      }));
    const labels = this.#labels;
    return [
      ...unreadable,
      ...warningsOf('NetworkPolicy', this.#policies.problems),
      ...(labels ? warningsOf('Pod', labels.pods.problems) : []),
      ...(labels ? warningsOf('Namespace', labels.namespaces.problems) : []),
    ];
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
        this.#update('watch');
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

  #hasHandMadeEndpoints(): boolean {
    const handMade = new Set(
      this.#slices
        .filter(({ fromSelector }) => !fromSelector)
        .map(({ namespace, serviceName: name }) => nameOf({ namespace, name })),
    );
    return this.#served.some((service) => !service.selector || handMade.has(nameOf(service)));
  }

  /** Those with a policy and a served Service. A hand-made endpoint may be a pod of any namespace. */
  #concernedNamespaces(): string[] {
    const guarded = [...new Set(this.#policies.values().map(({ namespace }) => namespace))];
    if (guarded.length === 0 || this.#hasHandMadeEndpoints()) return guarded;
    const served = new Set(this.#served.map(({ namespace }) => namespace));
    return guarded.filter((namespace) => served.has(namespace));
  }

  #update(changed: 'services' | 'watch'): void {
    if (this.#stopped.signal.aborted || !this.#policies.synced) return;
    const concerned = this.#concernedNamespaces();
    if (concerned.length === 0) {
      this.#labels?.pods.stop();
      this.#labels?.namespaces.stop();
      this.#labels = undefined;
    } else if (this.#labels === undefined) {
      // Without the pods' labels, a new policy would refuse clients that are being served. An old
      // one does not wait, since the new Service or slice would lead past it meanwhile.
      this.#waiting = changed === 'watch' && this.objects !== undefined ? concerned : [];
      this.#labels = {
        pods: this.#watch(PODS, readPod, fieldEquals('spec.nodeName', this.#nodeName)).start(),
        namespaces: this.#watch(NAMESPACES, readNamespace).start(),
      };
    }
    const [last, next] = [this.objects, this.#current()];
    const isSame =
      last !== undefined &&
      sameItems(next.policies, last.policies) &&
      next.pods === last.pods &&
      next.namespaces === last.namespaces &&
      next.podsUnlisted === last.podsUnlisted;
    if (!isSame) this.objects = next;
  }

  #current(): PolicyObjects {
    const policies = this.#policies.values();
    if (!this.synced) {
      const applying = policies.filter(({ namespace }) => !this.#waiting.includes(namespace));
      return { policies: applying, pods: NONE, namespaces: NONE, podsUnlisted: true };
    }
    const pods = this.#labels?.pods.values() ?? NONE;
    return { policies, pods, namespaces: this.#labels?.namespaces.values() ?? NONE };
  }
}
