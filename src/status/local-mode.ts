import { describe } from '../findings/table.ts';
import { isLoopback } from '../model/address.ts';
import type { Advertisement } from '../model/advertisement.ts';
import { isOurLoadBalancer } from '../model/ownership.ts';
import type { Finding } from '../model/report.ts';
import { type Service } from '../model/snapshot.ts';
import type { Loop } from '../timing/loop.ts';
import {
  type ClusterObjects,
  type PublisherDeps,
  statusLoop,
  STOP_TIMEOUT_MS,
  type ModePublisher,
} from './deps.ts';
import {
  type StatusDecision,
  needsWrite,
  isOurEntry,
  statusWithoutOurs,
} from './desired-status.ts';
import { contentOf, type NodeContent } from './lease-format.ts';
import { merge } from './merge.ts';
import { failureTo } from './problems.ts';
import { MAX_CONCURRENT_WRITES, ServiceWriter, writeStatus } from './service-writer.ts';

const GAP_MS = 200;
const EMPTY_STATUS = { ingress: [] };

/**
 * An address in the status that is not ours to replace. Ours are the one that we advertise, and a
 * loopback address that we wrote before `svclb/bind` changed.
 */
function foreignAddress(service: Service, content: NodeContent): string | undefined {
  const advertised = content.table?.services[service.uid]?.addresses ?? {};
  const other = service.ingress.find((entry) => {
    const { ip = '' } = entry;
    return !(ip in advertised || (isLoopback(ip) && isOurEntry(service, entry)));
  });
  return other && (other.ip ?? other.hostname ?? '');
}

function notPublishedFinding(service: Service, content: NodeContent): Finding[] {
  const address = foreignAddress(service, content);
  return address === undefined ? [] : [describe({ kind: 'not-published', service, address }, {})];
}

/**
 * Publishes status in local mode, with `--publish`: each Service that has no other address gets a
 * loopback one. There is one instance, so it needs no Lease and no election.
 */
export class LocalMode implements ModePublisher {
  readonly #deps: PublisherDeps;
  readonly #writer: ServiceWriter;
  readonly #loop: Loop;
  #services: Service[] = [];
  #advertisements: Advertisement[] = [];

  constructor(deps: PublisherDeps) {
    this.#deps = deps;
    this.#writer = new ServiceWriter(deps, () => true);
    this.#loop = statusLoop(deps, GAP_MS, () => this.#step());
  }

  update({ services }: ClusterObjects, advertisements: Advertisement[]): void {
    this.#services = services;
    this.#advertisements = advertisements;
    this.#loop.wake();
  }

  async stop({ withdraw }: { withdraw: boolean }): Promise<void> {
    this.#loop.stop();
    const deadline = AbortSignal.timeout(STOP_TIMEOUT_MS);
    if (withdraw) await this.#withdraw(deadline);
    this.#writer.stop();
  }

  #step(): number {
    const content = contentOf('localhost', this.#advertisements);
    const inputs = JSON.stringify(content);
    this.#writer.sync(this.#services, inputs, (service) => this.#decide(service, content));
    const { options, problems } = this.#deps;
    const taken = this.#services
      .filter((service) => isOurLoadBalancer(service, options.loadBalancerClass))
      .flatMap((service) => notPublishedFinding(service, content));
    problems.setAll('not published', taken);
    return Infinity;
  }

  /** A finalizer is never touched: the cluster may have a controller of its own that needs it. */
  #decide(service: Service, content: NodeContent): StatusDecision | undefined {
    if (foreignAddress(service, content) !== undefined) return undefined;
    const { loadBalancerClass } = this.#deps.options;
    return isOurLoadBalancer(service, loadBalancerClass)
      ? merge(service, [{ liveness: 'live', content }])
      : statusWithoutOurs(service, loadBalancerClass);
  }

  async #withdraw(signal: AbortSignal): Promise<void> {
    const { client, log } = this.#deps;
    const left = (await this.#writer.finish(signal)).filter((service) =>
      needsWrite(service, EMPTY_STATUS),
    );
    const failures: unknown[] = [];
    const work = async (): Promise<void> => {
      for (let service = left.pop(); service !== undefined; service = left.pop()) {
        await writeStatus(client, service, EMPTY_STATUS, { signal }).catch((error) =>
          failures.push(error),
        );
      }
    };
    await Promise.all(Array.from({ length: MAX_CONCURRENT_WRITES }, work));
    if (failures.length === 0) return;
    const action = `take the loopback address out of the status of ${failures.length} of the Services`;
    log.warn({}, failureTo(action, failures[0]).message);
  }
}
