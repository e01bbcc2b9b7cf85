import { hasStatus } from '../kube/errors.ts';
import { collectionPath } from '../kube/list.ts';
import type { Service } from '../model/snapshot.ts';
import type { Loop } from '../timing/loop.ts';
import { type PublisherDeps, statusLoop } from './deps.ts';
import type { StoredReason } from './lease-format.ts';
import { digest } from './names.ts';
import { failureTo } from './problems.ts';

const GAP_MS = 100;
const RETRY_MS = 30_000;
const MAX_PER_SERVICE = 10;

interface QueuedEvent extends StoredReason {
  service: Service;
  notBefore: number;
}

function eventOf(name: string, { service, code, message }: QueuedEvent, host?: string): object {
  const { namespace, uid } = service;
  const now = new Date().toISOString();
  return {
    metadata: { name },
    involvedObject: { apiVersion: 'v1', kind: 'Service', namespace, name: service.name, uid },
    type: 'Warning',
    reason: code,
    message,
    source: { component: 'svclb', host },
    reportingComponent: 'svclb',
    firstTimestamp: now,
    lastTimestamp: now,
    count: 1,
  };
}

/**
 * Posts one warning Event for each thing that is wrong with a Service. An Event's name is a hash
 * of its text, so a duplicate from a restart or a new leader is refused with 409 AlreadyExists.
 */
export class EventPoster {
  readonly #deps: PublisherDeps;
  readonly #loop: Loop;
  readonly #stopped = new AbortController();
  /** The names of each Service's current Events, posted or not, by its uid. */
  readonly #names = new Map<string, string[]>();
  readonly #queue = new Map<string, QueuedEvent>();

  constructor(deps: PublisherDeps) {
    this.#deps = deps;
    this.#loop = statusLoop(deps, GAP_MS, () => this.#step());
  }

  /** Replaces the Service's reasons. A queued Event whose reason has gone is never posted. */
  set(service: Service, reasons: readonly StoredReason[], delayMs = 0): void {
    const before = this.#names.get(service.uid) ?? [];
    const names = reasons.slice(0, MAX_PER_SERVICE).map(({ code, message }) => {
      const name = `${service.name}.svclb-${digest(service.uid, code, message)}`;
      const notBefore = performance.now() + delayMs;
      if (!before.includes(name)) this.#queue.set(name, { service, code, message, notBefore });
      return name;
    });
    for (const name of before) if (!names.includes(name)) this.#queue.delete(name);
    if (names.length > 0) this.#names.set(service.uid, names);
    else this.#names.delete(service.uid);
    if (this.#queue.size > 0) this.#loop.wake();
  }

  stop(): void {
    this.#loop.stop();
    this.#stopped.abort();
    this.#deps.problems.clear('events');
  }

  async #step(): Promise<number> {
    const now = performance.now();
    let waitMs = Infinity;
    for (const [name, event] of this.#queue) {
      if (event.notBefore <= now) {
        await this.#post(name, event);
        return 0;
      }
      waitMs = Math.min(waitMs, event.notBefore - now);
    }
    if (this.#queue.size === 0) this.#deps.problems.clear('events');
    return waitMs;
  }

  async #post(name: string, event: QueuedEvent): Promise<void> {
    const { client, options, problems } = this.#deps;
    const { signal } = this.#stopped;
    const path = collectionPath('/api/v1', 'events', event.service.namespace);
    try {
      await client.request('POST', path, { body: eventOf(name, event, options.nodeName), signal });
    } catch (error) {
      if (signal.aborted) return;
      // 404: the namespace has been deleted. 409: the Event exists already.
      if (!hasStatus(error, 404, 409)) {
        problems.set('events', failureTo('post Events', error));
        event.notBefore = performance.now() + RETRY_MS;
        // Move it to the back of the queue, so that failures in one namespace delay no other.
        if (this.#queue.delete(name)) this.#queue.set(name, event);
        return;
      }
    }
    this.#queue.delete(name);
  }
}
