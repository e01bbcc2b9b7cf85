import { randomUUID } from 'node:crypto';
import type { Method, RequestOptions } from '../kube/client.ts';
import { hasStatus } from '../kube/errors.ts';
import { Watch } from '../kube/watch.ts';
import type { Loop } from '../timing/loop.ts';
import type { ElectionTimings } from '../timing/timings.ts';
import { type NodeModeDeps, statusLoop, STOP_TIMEOUT_MS } from './deps.ts';
import { type Lease, LEASE_TIMEOUT_MS, leasesPath, microTime, readLease } from './lease.ts';
import { electionLeaseName } from './names.ts';
import { failureTo } from './problems.ts';

const STEP_GAP_MS = 100;

const JSON_PATCH = 'application/json-patch+json';
const HOLDER = '/spec/holderIdentity';

interface LeaderCallbacks {
  /** `isLeader` may have changed. */
  onChange(): void;
  /** The Lease has a new holder, which may be this process. */
  onNewLeader(): void;
}

/**
 * Elects the leader of a group: the one process that writes status, which the docs call the writer.
 * As in client-go's leader election, the Lease expires by how long we have seen it unchanged on our
 * own monotonic clock, so clock skew between nodes does not matter. Unlike client-go, candidates
 * watch the Lease instead of polling it.
 */
export class LeaderElector {
  readonly #deps: NodeModeDeps;
  readonly #timings: ElectionTimings;
  readonly #events: LeaderCallbacks;
  readonly #name: string;
  readonly #identity: string;
  readonly #watch: Watch<Lease>;
  readonly #loop: Loop;
  readonly #stopped = new AbortController();
  #observed: Lease | undefined;
  #observedAt = 0;
  /** Whether `holderIdentity` may be ours. After a request with no answer we cannot be sure. */
  #mayBeHolder = false;
  #renewedAt = -Infinity;
  #nextTryAt = 0;

  constructor(deps: NodeModeDeps, events: LeaderCallbacks) {
    this.#deps = deps;
    this.#timings = deps.timings.election;
    this.#events = events;
    this.#name = electionLeaseName(deps.group);
    // The node's name is not enough, since a predecessor and its successor share a node.
    this.#identity = `${deps.nodeName}_${randomUUID().slice(0, 8)}`;
    this.#loop = statusLoop(deps, STEP_GAP_MS, () => this.#step());
    this.#watch = new Watch(deps.client, {
      path: leasesPath(deps.leaseNamespace),
      fieldSelector: `metadata.name=${this.#name}`,
      read: readLease,
      log: deps.log,
      onChange: () => this.#observe(),
      onFailure: (error) => this.#report(error),
      onReconnect: () => deps.problems.clear('election'),
    }).start();
  }

  isLeader(): boolean {
    return performance.now() - this.#renewedAt < this.#timings.renewDeadlineMs;
  }

  /** Releases the Lease, so that another candidate need not wait for it to expire. */
  async stop(): Promise<void> {
    this.#watch.stop();
    this.#loop.stop();
    this.#stopped.abort();
    this.#renewedAt = -Infinity;
    if (!this.#mayBeHolder) return;
    const release = this.#patchIfHolder({ op: 'remove', path: HOLDER });
    // If this fails, the Lease expires by itself.
    await this.#send('PATCH', { ...release, signal: undefined, timeoutMs: STOP_TIMEOUT_MS }).catch(
      () => {},
    );
  }

  #observe(): void {
    const [lease] = this.#watch.values();
    const holder = lease?.holder ?? '';
    if (holder !== '' && holder !== this.#observed?.holder) this.#events.onNewLeader();
    if (holder === this.#identity) this.#mayBeHolder = true;
    else if (holder !== '') this.#deps.problems.clear('election');
    this.#observed = lease;
    this.#observedAt = performance.now();
    this.#loop.wake();
  }

  async #step(): Promise<number> {
    const mayTryNow =
      this.#mayBeHolder || this.#observed === undefined || this.#observed.holder === '';
    const dueAt = Math.max(
      this.#nextTryAt,
      mayTryNow ? 0 : this.#observedAt + this.#timings.leaseDurationMs,
    );
    const startedAt = performance.now();
    if (dueAt > startedAt) return dueAt - startedAt;

    this.#nextTryAt = startedAt + this.#timings.retryPeriodMs;
    try {
      await (this.#mayBeHolder ? this.#renew() : this.#acquire());
      if (this.#stopped.signal.aborted) return Infinity;
      this.#renewedAt = startedAt;
      this.#deps.problems.clear('election');
    } catch (error) {
      if (this.#stopped.signal.aborted) return Infinity;
      // 409: another candidate wrote first. 422: the JSON Patch's test of `holderIdentity` failed.
      if (hasStatus(error, 409, 422)) this.#onConflict();
      else this.#report(error);
    }
    this.#events.onChange();
    return 0;
  }

  /** Another process holds the Lease. The retry is short, in case it soon releases the Lease. */
  #onConflict(): void {
    this.#mayBeHolder = false;
    this.#renewedAt = -Infinity;
    this.#nextTryAt = performance.now() + this.#timings.retryPeriodMs / 5;
  }

  #report(error: unknown): void {
    const { problems, leaseNamespace } = this.#deps;
    const action = `elect a status writer with the Lease ${leaseNamespace}/${this.#name}`;
    problems.set('election', failureTo(action, error));
  }

  async #acquire(): Promise<void> {
    // Set first, since a request that gets no answer may still have gone through.
    this.#mayBeHolder = true;
    if (this.#observed === undefined) return this.#create();
    // The resourceVersion is a precondition, so only one of several candidates succeeds.
    const metadata = { resourceVersion: this.#observed.resourceVersion };
    return this.#patchOrCreate({ body: { metadata, spec: this.#acquiredSpec() } });
  }

  #renew(): Promise<void> {
    const renewal = { op: 'add', path: '/spec/renewTime', value: microTime() };
    return this.#patchOrCreate(this.#patchIfHolder(renewal));
  }

  #create(): Promise<void> {
    return this.#send('POST', {
      body: { metadata: { name: this.#name }, spec: this.#acquiredSpec() },
    });
  }

  async #patchOrCreate(patch: RequestOptions): Promise<void> {
    try {
      await this.#send('PATCH', patch);
    } catch (error) {
      if (!hasStatus(error, 404)) throw error;
      await this.#create();
    }
  }

  #acquiredSpec(): object {
    const now = microTime();
    const leaseDurationSeconds = this.#timings.leaseDurationMs / 1000;
    return {
      holderIdentity: this.#identity,
      leaseDurationSeconds,
      acquireTime: now,
      renewTime: now,
    };
  }

  #patchIfHolder(operation: object): RequestOptions {
    const test = { op: 'test', path: HOLDER, value: this.#identity };
    return { contentType: JSON_PATCH, body: [test, operation] };
  }

  async #send(method: Method, options: RequestOptions): Promise<void> {
    const collection = leasesPath(this.#deps.leaseNamespace);
    const path = method === 'POST' ? collection : `${collection}/${this.#name}`;
    const defaults = { signal: this.#stopped.signal, timeoutMs: LEASE_TIMEOUT_MS };
    await this.#deps.client.request(method, path, { ...defaults, ...options });
  }
}
