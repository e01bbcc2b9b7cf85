import type { DialFailure, FailingPort } from '../../model/relay.ts';
import { MAX_DIALS, type Tuning } from '../tuning.ts';
import type { LiveBackend } from './backend.ts';
import type { Balancer } from './balancer.ts';
import type { LastAnswers, Streak } from './dial-history.ts';
import type { LivePort } from './live-service.ts';
import type { Ticket } from './ticket.ts';

/** Sums up a port's failing backends for the report. Undefined if none is failing. */
function failuresOf(port: LivePort, now: number, tuning: Tuning): FailingPort | undefined {
  const failing: { live: LiveBackend; streak: Streak }[] = [];
  let succeededAt = -Infinity;
  for (const live of port.knownBackends()) {
    if (!port.pools.some((pool) => pool.isActive(live))) continue;
    const streak = live.dialHistory.streak(now, tuning);
    if (streak) failing.push({ live, streak });
    if (!streak || streak.isTransparent)
      succeededAt = Math.max(succeededAt, live.dialHistory.succeededAt);
  }
  const [first] = failing.sort((a, b) => a.streak.since - b.streak.since);
  if (first === undefined) return undefined;
  // A client is refused once it has tried every backend of its pool, or `MAX_DIALS` of them.
  const refusesClients = port.pools.some((pool) => {
    const failed = failing.filter(({ live }) => pool.isActive(live)).length;
    return failed > 0 && failed >= Math.min(pool.size, MAX_DIALS);
  });
  const { namespace, service, port: number, protocol } = port.stats;
  return {
    namespace,
    service,
    port: number,
    protocol,
    extent: refusesClients && succeededAt < first.streak.since ? 'all' : 'some',
    backend: first.live.spec,
    ...first.streak.failure,
    ...(first.streak.isTransparent && { isTransparent: true }),
  };
}

/**
 * Takes each failed dial to the balancer and the reports. It tracks the ports whose dials have
 * failed lately, so that a report need not scan every port.
 */
export class DialFailures {
  readonly #ports = new Set<LivePort>();
  readonly #balancer: Balancer;
  readonly #tuning: Tuning;

  constructor(balancer: Balancer, tuning: Tuning) {
    this.#balancer = balancer;
    this.#tuning = tuning;
  }

  /**
   * A pod may filter one client's address. So a transparent dial counts against it only if no other
   * client has had an answer lately, and is reported only if no other transparent one has.
   */
  add(
    { port, client, isTransparent }: Ticket,
    backend: LiveBackend,
    failure: DialFailure,
    now: number,
  ): void {
    const { dialHistory } = backend;
    const isGeneral = (answers: LastAnswers): boolean =>
      !isTransparent || now - answers.toAnyoneBut(client) >= this.#tuning.answeredLatelyMs;
    if (isGeneral(dialHistory.answers)) this.#balancer.onFailure(backend, now);
    if (!isGeneral(dialHistory.transparentAnswers)) return;
    dialHistory.onFailure(failure, isTransparent, now);
    this.#ports.add(port);
  }

  /** Lists the failing ports, and forgets those that have recovered or have left the plan. */
  current(now: number): FailingPort[] {
    return [...this.#ports].flatMap((port) => {
      const failures = failuresOf(port, now, this.#tuning);
      if (failures === undefined) this.#ports.delete(port);
      return failures ?? [];
    });
  }
}
