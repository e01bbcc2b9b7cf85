import type { SocketAddress } from '../../model/address.ts';
import type { Logger, LogLevel } from '../../model/log.ts';
import type { RefusalReason } from '../../model/relay.ts';
import type { Balancer } from './balancer.ts';
import type { Budget } from './budget.ts';
import { IdleTable } from './idle-table.ts';
import type { LiveBackend, LivePool } from './pool.ts';
import type { LivePort, Services } from './services.ts';
import { Ticket } from './ticket.ts';

/** A refusal by source range or policy is what the operator asked for. The others may need attention. */
const REFUSAL_LOG_LINES: Record<RefusalReason, [LogLevel, string]> = {
  source_range: ['debug', "refused a client outside the Service's source ranges"],
  network_policy: ['debug', "refused a client that no pod's NetworkPolicy admits"],
  client_limit: ['warn', 'refused a client that is at its svclb/max-connections-per-client'],
  no_backend: ['warn', 'refused a client because no backend could be reached'],
  service_limit: ['warn', 'refused a client because the Service is at its svclb/max-connections'],
  process_limit: [
    'warn',
    "refused a client at this process's limit of connections, flows or ports",
  ],
};

/** What the flow table needs of a UDP flow. */
export interface TrackedFlow {
  readonly ticket: Ticket;
  readonly localAddress: SocketAddress | undefined;
  /** Closes its socket. The table calls this when it removes the flow. */
  close(): void;
}

/**
 * Decides whether a new client gets a connection or a flow, and returns a `Ticket` or the reason
 * for refusing. It also owns the UDP flow table, from which it evicts to make room.
 */
export class Admission {
  readonly flows = new IdleTable<TrackedFlow>((flow) => {
    flow.close();
    flow.ticket.release();
  });
  readonly #services: Services;
  readonly #budget: Budget;
  readonly #balancer: Balancer;
  readonly #log: Logger;

  constructor(services: Services, budget: Budget, balancer: Balancer, log: Logger) {
    this.#services = services;
    this.#budget = budget;
    this.#balancer = balancer;
    this.#log = log;
  }

  admitConnection(pool: LivePool, client: string): Ticket | RefusalReason {
    const { port } = pool;
    const { service } = port;
    if (!service.allowsSource(client)) return 'source_range';
    if (pool.denies(client)) return 'network_policy';
    if (service.connections >= (service.spec.maxConnections ?? Infinity)) return 'service_limit';
    const isContended = this.#services.hasSeveralTcpServices;
    if (!this.#budget.hasRoomForConnection(service, isContended)) return 'process_limit';
    port.stats.total++;
    return new Ticket(port, this.#budget);
  }

  /** The backend is chosen first, so that no flow is evicted for a client that has no backend. */
  admitFlow(
    pool: LivePool,
    client: string,
    now: number,
  ): { ticket: Ticket; backend: LiveBackend } | RefusalReason {
    const { port } = pool;
    if (!port.service.allowsSource(client)) return 'source_range';
    if (pool.denies(client)) return 'network_policy';
    const backend = this.#balancer.choose(pool, client, now);
    if (backend === undefined) return 'no_backend';
    if (!this.#makeRoomForFlow(port)) return 'process_limit';
    port.stats.total++;
    const ticket = new Ticket(port, this.#budget);
    ticket.assign(backend);
    return { ticket, backend };
  }

  /** For a predecessor's connection or flow. It counts towards the limits, but is never refused. */
  admitRestored(port: LivePort): Ticket {
    return new Ticket(port, this.#budget);
  }

  /** Counts and logs a refusal. With `hasWarned`, the client's failure is in the log already. */
  refuse(
    port: LivePort,
    reason: RefusalReason,
    client: string | undefined,
    hasWarned = false,
  ): void {
    const [usualLevel, message] = REFUSAL_LOG_LINES[reason];
    const level = hasWarned ? 'debug' : usualLevel;
    port.stats.refusals[reason]++;
    this.#log[level](
      client === undefined ? port.logFields : { ...port.logFields, client },
      message,
    );
  }

  /**
   * A Service that is over its fair share loses its own longest idle flow. If the whole table is
   * full, the Service with the most flows loses one.
   */
  #makeRoomForFlow({ service }: LivePort): boolean {
    if (!this.#budget.isWithinShare(service, 1)) {
      const cause = 'the Service has its full share of the descriptors';
      this.#countEviction(this.flows.evictFrom(service), cause);
    }
    while (!this.#budget.hasRoomForFlow()) {
      if (this.flows.size === 0) return false;
      this.#countEviction(this.flows.evictFromLargest(service), 'the UDP flow table is full');
    }
    return true;
  }

  #countEviction(evicted: TrackedFlow | undefined, cause: string): void {
    if (evicted === undefined) return;
    const { stats, logFields } = evicted.ticket.port;
    stats.evictions++;
    this.#log.warn(logFields, `${cause}; ended the longest idle flow`);
  }
}
