import { isDeepStrictEqual } from 'node:util';
import { describe } from '../findings/table.ts';
import { hasStatus } from '../kube/errors.ts';
import { listPage } from '../kube/list.ts';
import type { Advertisement } from '../model/advertisement.ts';
import type { Finding } from '../model/report.ts';
import type { Service } from '../model/snapshot.ts';
import type { Loop } from '../timing/loop.ts';
import { InputError } from '../util/errors.ts';
import { objectOr, textOr } from '../util/json.ts';
import { compareText, quote } from '../util/text.ts';
import { type NodeModeDeps, statusLoop, STOP_TIMEOUT_MS } from './deps.ts';
import { LEASE_TIMEOUT_MS, leasesPath, microTime, readLease } from './lease.ts';
import { type Encoded, encode, type LeaseAnnotations } from './lease-format.ts';
import { GROUP_LABEL, nodeLeaseName } from './names.ts';
import { failureTo } from './problems.ts';

const WRITE_GAP_MS = 500;
const FAST_RENEWAL_WINDOW_MS = 2000;
const FAST_RENEW_INTERVAL_MS = 1000;
const RETRY_MS = 3000;

/** `encode` drops Services from the end when the Lease is full, and those should be the newest. */
function oldestFirst(
  advertisements: readonly Advertisement[],
  services: readonly Service[],
): Advertisement[] {
  const creationTimes = new Map(services.map(({ uid, createdAt }) => [uid, createdAt]));
  const keyOf = ({ uid }: Advertisement): string => `${creationTimes.get(uid)} ${uid}`;
  return advertisements.toSorted((a, b) => compareText(keyOf(a), keyOf(b)));
}

function fullLeaseFinding({ omitted }: Encoded): Finding | undefined {
  return omitted && describe({ kind: 'own-lease-full', omitted: omitted.services }, {});
}

/**
 * Writes this node's Lease. Its `renewTime` is the node's heartbeat, and its annotations carry the
 * node's advertisements to the leader.
 */
export class NodeLeaseWriter {
  readonly #deps: NodeModeDeps;
  readonly #name: string;
  readonly #path: string;
  readonly #loop: Loop;
  readonly #stopped = new AbortController();
  /** The last `update`, until it has been encoded. */
  #input: { services: Service[]; advertisements: Advertisement[] } | undefined;
  #encodedFrom = '';
  #wanted: LeaseAnnotations | undefined;
  /** The annotations in the API server's last answer. Undefined when they are not known. */
  #stored: LeaseAnnotations | undefined;
  #isPaused = false;
  #failing = false;
  #renewAt = 0;
  #renewFastUntil = 0;

  constructor(deps: NodeModeDeps) {
    this.#deps = deps;
    this.#name = nodeLeaseName(deps.group, deps.nodeName);
    this.#path = `${leasesPath(deps.leaseNamespace)}/${this.#name}`;
    this.#loop = statusLoop(deps, WRITE_GAP_MS, () => this.#step());
  }

  update(services: Service[], advertisements: Advertisement[]): void {
    this.#input = { services, advertisements };
    this.#loop.wake();
  }

  setPaused(isPaused: boolean): void {
    this.#isPaused = isPaused;
    this.#loop.wake();
  }

  /**
   * A new leader trusts a Lease only once it has seen it renewed, so renew it early for a while.
   */
  renewForNewLeader(): void {
    const now = performance.now();
    this.#renewFastUntil = now + FAST_RENEWAL_WINDOW_MS;
    this.#renewAt = Math.min(this.#renewAt, now + WRITE_GAP_MS);
    this.#loop.wake();
  }

  /**
   * `withdraw` clears `holderIdentity`, which makes the leader treat the Lease as expired at once.
   */
  async stop(withdraw: boolean): Promise<void> {
    this.#loop.stop();
    this.#stopped.abort();
    if (!withdraw || this.#wanted === undefined) return;
    const { client, log } = this.#deps;
    const body = { spec: { holderIdentity: null } };
    await client
      .request('PATCH', this.#path, { body, timeoutMs: STOP_TIMEOUT_MS })
      .catch((error) => {
        log.warn({}, failureTo("take this node's addresses out of status at once", error).message);
      });
  }

  async #step(): Promise<number> {
    const { problems, leaseNamespace, timings } = this.#deps;
    this.#encode();
    if (this.#wanted === undefined) return Infinity;
    if (this.#isPaused) {
      this.#stored = undefined;
      return Infinity;
    }
    // A change is written at once, unless the last write failed and its retry is not yet due.
    const changed = !isDeepStrictEqual(this.#wanted, this.#stored);
    const now = performance.now();
    if (now < this.#renewAt && (this.#failing || !changed)) return this.#renewAt - now;

    this.#renewAt =
      now +
      (now < this.#renewFastUntil ? FAST_RENEW_INTERVAL_MS : timings.nodeLease.renewIntervalMs);
    try {
      this.#stored = readLease(await this.#write(this.#wanted, changed)).annotations;
      this.#failing = false;
      problems.clear('lease');
    } catch (error) {
      if (this.#stopped.signal.aborted) return Infinity;
      // The write may have gone through all the same.
      this.#stored = undefined;
      this.#failing = true;
      this.#renewAt = performance.now() + RETRY_MS;
      problems.set('lease', failureTo(`write this node's Lease in ${leaseNamespace}`, error));
    }
    return 0;
  }

  #encode(): void {
    if (this.#input === undefined) return;
    const { services, advertisements } = this.#input;
    this.#input = undefined;
    const text = JSON.stringify(advertisements);
    if (text === this.#encodedFrom) return;
    const encoded = encode(this.#deps.nodeName, oldestFirst(advertisements, services));
    this.#encodedFrom = text;
    this.#wanted = encoded.annotations;
    this.#deps.problems.set('lease size', fullLeaseFinding(encoded));
  }

  async #write(annotations: LeaseAnnotations, changed: boolean): Promise<unknown> {
    const { client, group, nodeName, leaseNamespace, timings } = this.#deps;
    const request = { signal: this.#stopped.signal, timeoutMs: LEASE_TIMEOUT_MS };
    const labels = { [GROUP_LABEL]: group };
    const spec = {
      holderIdentity: nodeName,
      leaseDurationSeconds: timings.nodeLease.leaseDurationMs / 1000,
      renewTime: microTime(),
    };
    try {
      const metadata = changed ? { labels, annotations } : { labels };
      return await client.request('PATCH', this.#path, { ...request, body: { metadata, spec } });
    } catch (error) {
      if (!hasStatus(error, 404)) throw error;
    }
    const metadata = {
      name: this.#name,
      labels,
      annotations,
      ownerReferences: [await this.#owner()],
    };
    return client.request('POST', leasesPath(leaseNamespace), {
      ...request,
      body: { metadata, spec },
    });
  }

  /** With the Node as its owner, the garbage collector deletes the Lease when the Node goes. */
  async #owner(): Promise<object> {
    const { client, nodeName } = this.#deps;
    const ours = { path: '/api/v1/nodes', fieldSelector: `metadata.name=${nodeName}` };
    const { items } = await listPage(client, ours, {}, this.#stopped.signal);
    const uid = textOr(objectOr(items[0]?.metadata).uid);
    if (uid === undefined)
      throw new InputError(`there is no Node ${quote(nodeName)}; check --node-name`);
    return { apiVersion: 'v1', kind: 'Node', name: nodeName, uid };
  }
}
