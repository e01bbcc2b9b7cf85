import type { FailingPort } from '../../model/relay.ts';
import { MAX_DIALS, type Tuning } from '../tuning.ts';
import type { Balancer } from './balancer.ts';
import type { LiveBackend } from './pool.ts';
import type { LivePort } from './services.ts';
import type { Ticket } from './ticket.ts';

/**
 * Dials to a dead pod fail with ETIMEDOUT and EHOSTUNREACH by turns. The reported cause is kept for
 * this long, so that the report does not flap.
 */
const CAUSE_STABLE_MS = 10_000;

/** An unbroken run of failed dials. */
interface Streak {
  since: number;
  lastAt: number;
  cause: string;
  causeSeenAt: number;
  /** Whether the latest was from a client's address. */
  isTransparent: boolean;
  /** UDP: when the first datagram after the last error was sent. */
  retriedAt: number;
}

/** When clients last got an answer from a backend. */
class LastAnswers {
  #client = '';
  #at = -Infinity;
  /** For the last client before `#client`. */
  #previousAt = -Infinity;

  add(client: string, now: number): void {
    if (client !== this.#client) this.#previousAt = this.#at;
    this.#client = client;
    this.#at = now;
  }

  toAnyoneBut(client: string): number {
    return client === this.#client ? this.#previousAt : this.#at;
  }
}

/** The recent dials to one backend. `Health` is what steers traffic. */
export class DialHistory {
  succeededAt = -Infinity;
  readonly answers = new LastAnswers();
  readonly transparentAnswers = new LastAnswers();
  #streak: Streak | undefined;

  onAnswer({ client, isTransparent }: Ticket, now: number): void {
    this.succeededAt = now;
    this.answers.add(client, now);
    if (isTransparent) this.transparentAnswers.add(client, now);
    // An answer to the host's address says nothing about the way back from a client's.
    if (isTransparent || !this.#streak?.isTransparent) this.#streak = undefined;
  }

  /** A UDP backend need never reply, so a datagram that gets no ICMP error counts as a success. */
  onDatagramSent(now: number): void {
    if (this.#streak === undefined) this.succeededAt = now;
    else if (now < this.#streak.retriedAt) this.#streak.retriedAt = now;
  }

  onFailure(cause: string, isTransparent: boolean, now: number): void {
    const last = this.#streak;
    const isKept = last && last.cause !== cause && now - last.causeSeenAt < CAUSE_STABLE_MS;
    this.#streak = {
      since: last?.since ?? now,
      lastAt: now,
      cause: isKept ? last.cause : cause,
      causeSeenAt: isKept ? last.causeSeenAt : now,
      isTransparent,
      retriedAt: Infinity,
    };
  }

  /** The current run of failures, or undefined if it has ended or is too old to report. */
  streak(now: number, { recentFailureMs, icmpWaitMs }: Tuning): Streak | undefined {
    const streak = this.#streak;
    if (streak === undefined) return undefined;
    const hasRecovered = now - streak.retriedAt >= icmpWaitMs;
    if (hasRecovered) this.succeededAt = streak.retriedAt;
    if (hasRecovered || now - streak.lastAt >= recentFailureMs) this.#streak = undefined;
    return this.#streak;
  }
}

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
    cause: first.streak.cause,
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
    cause: string,
    now: number,
  ): void {
    const { dialHistory } = backend;
    const isGeneral = (answers: LastAnswers): boolean =>
      !isTransparent || now - answers.toAnyoneBut(client) >= this.#tuning.answeredLatelyMs;
    if (isGeneral(dialHistory.answers)) this.#balancer.onFailure(backend, now);
    if (!isGeneral(dialHistory.transparentAnswers)) return;
    dialHistory.onFailure(cause, isTransparent, now);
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
