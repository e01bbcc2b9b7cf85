import { formatAddress, type SocketAddress, socketKey } from '../../model/address.ts';
import { codeOf, messageOf } from '../../model/errors.ts';
import type { Backend, RefusalReason } from '../../model/relay.ts';
import type { SocketRestorer } from '../cores/core.ts';
import type { Frontend } from '../listeners/listener.ts';
import { NONE_EXCLUDED } from '../policy/balancer.ts';
import { isResourceExhaustion } from '../policy/budget.ts';
import type { DialSource } from '../policy/client-addresses.ts';
import type { Policy } from '../policy/policy.ts';
import type { LiveBackend, LivePool } from '../policy/pool.ts';
import type { Ticket } from '../policy/ticket.ts';
import type { TransferableSocket, SavedDialling, Saver } from '../saved.ts';
import { MAX_DIALS } from '../tuning.ts';
import { abortLeg, type Leg, LegOwner } from './leg.ts';

/** How long past its deadline a transparent dial waits for a probe of the return path. */
const MAX_PROBE_WAIT_MS = 500;
const TIMED_OUT = new Error('timed out');

/** What a dialer needs from the `TcpRelay`. */
export interface DialerRuntime {
  readonly policy: Policy;
  readonly connectTimeoutMs: number;
  /** With `from`, the dial is transparent: its source is that client's address, not the host's. */
  dial(backend: Backend, owner: LegOwner, from?: string): Leg;
}

/** Exactly one of these is called, once, unless the owner cancels the dialer first. */
export interface DialerOwner {
  /** The owner takes over the leg. `header` is the PROXY protocol header to send first. */
  onBackendConnected(leg: Leg, backend: LiveBackend, header: Buffer | undefined): void;
  /** Every dial has failed. The refusal has been counted and logged. */
  onNoBackend(): void;
}

/** One dial to one backend. */
interface Attempt {
  leg: Leg;
  backend: LiveBackend;
  startedAt: number;
  deadline: number;
  source: DialSource;
  /** Whether it repeats an unanswered transparent dial to the same backend. */
  isRepeat?: boolean;
  /** The error of a transparent dial, kept until a probe shows whether the backend is at fault. */
  error?: unknown;
}

/**
 * The errno of a failed dial. A tunnel gives its message instead, because its errno is about the
 * API server and would be mistaken for the pod's.
 */
function causeOf(error: unknown, { tunnel }: Backend): string {
  if (error === TIMED_OUT) return 'ETIMEDOUT';
  return (tunnel === undefined ? codeOf(error) : undefined) ?? messageOf(error);
}

/**
 * Connects one client to a backend. It asks the balancer for a backend and dials it, and after an
 * error or a timeout tries again, up to `MAX_DIALS` times. It owns the leg that is dialling.
 */
export class BackendDialer extends LegOwner {
  readonly #runtime: DialerRuntime;
  readonly #ticket: Ticket;
  readonly #owner: DialerOwner;
  /** Undefined for a predecessor's client whose listener is not in our plan. */
  readonly #frontend: Frontend | undefined;
  /** The pool to choose from: the frontend's, for as long as that belongs to the client's port. */
  #pool: LivePool | undefined;
  #clientAddress: SocketAddress | undefined;
  #proxyHeader: Buffer | undefined;
  /** The backends whose dial failed with an error. One that timed out may be tried again. */
  #refusedBy: readonly LiveBackend[] = NONE_EXCLUDED;
  #dials = 0;
  /** Whether a failed dial has been logged. Each client gets at most one warning. */
  #hasWarned = false;
  /** The dial under way. */
  #attempt: Attempt | undefined;

  /** Call `start` or `restore` next. */
  constructor(runtime: DialerRuntime, ticket: Ticket, owner: DialerOwner, frontend?: Frontend) {
    super();
    this.#runtime = runtime;
    this.#ticket = ticket;
    this.#owner = owner;
    this.#frontend = frontend;
  }

  /** `clientAddress` is given only if the Service needs it. */
  start(clientAddress: SocketAddress | undefined, header: Buffer | undefined, now: number): void {
    this.#clientAddress = clientAddress;
    this.#proxyHeader = header;
    this.#dialNext(now, 'no_backend');
  }

  /** Returns undefined for a dial through a tunnel, which cannot be handed over. */
  save(saver: Saver, client: TransferableSocket, acceptedAt: number): SavedDialling | undefined {
    const attempt = this.#attempt;
    if (attempt === undefined || attempt.backend.spec.tunnel !== undefined) return undefined;
    const leg = attempt.leg.transferable;
    return {
      kind: 'dialling',
      ageMs: saver.ageOf(acceptedAt),
      client: saver.addSocket(client),
      listener: this.#frontend ? socketKey(this.#frontend.listener, 'TCP') : '',
      remote: this.#clientAddress,
      header: this.#proxyHeader?.toString('base64') ?? '',
      dials: this.#dials,
      dial: leg && {
        socket: saver.addSocket(leg),
        backend: attempt.backend.spec,
        ageMs: saver.ageOf(attempt.startedAt),
        transparent: this.#ticket.isTransparent || undefined,
      },
    };
  }

  /** Resumes a predecessor's dial after a hand-over. */
  restore(
    { remote, header, dials, dial }: SavedDialling,
    sockets: SocketRestorer,
    now: number,
  ): void {
    this.#clientAddress = remote;
    this.#proxyHeader = header === '' ? undefined : Buffer.from(header, 'base64');
    this.#dials = dials;
    if (dial === undefined) return this.#dialNext(now, 'no_backend');
    const backend = this.#ticket.port.liveBackend(dial.backend);
    const source = dial.transparent ? 'preserved' : 'not-requested';
    this.#beginAttempt(sockets.dial(dial.socket, this), backend, now - dial.ageMs, source);
  }

  /** Called periodically by the `TcpRelay`, so that a dial needs no timer of its own. */
  checkDeadline(now: number): void {
    const attempt = this.#attempt;
    if (attempt === undefined) return;
    if (attempt.source === 'preserved') this.#checkTransparentDial(attempt, now);
    else if (now >= attempt.deadline) this.#onFailure(attempt, TIMED_OUT);
  }

  /** Gives up the dial under way. */
  cancel(): void {
    if (this.#attempt) abortLeg(this.#attempt.leg);
    this.#attempt = undefined;
  }

  override onConnect(leg: Leg): void {
    if (this.#attempt === undefined) return;
    const { backend, startedAt, source } = this.#attempt;
    const { port } = this.#ticket;
    const { clientAddresses } = this.#runtime.policy;
    const now = performance.now();
    this.#attempt = undefined;
    port.countDial((now - startedAt) / 1000);
    backend.health.onSuccess();
    backend.dialHistory.onSuccess(now);
    if (source !== 'preserved') clientAddresses.countHidden(port, source);
    else clientAddresses.onReply(backend, this.#clientAddress?.address ?? '', now);
    this.#owner.onBackendConnected(leg, backend, this.#proxyHeader);
  }

  override onError(_leg: Leg, error: unknown): void {
    const attempt = this.#attempt;
    if (attempt === undefined) return;
    if (attempt.source !== 'preserved') return this.#onFailure(attempt, error);
    attempt.error = error;
    this.#checkTransparentDial(attempt, performance.now());
  }

  /** Dials the next backend. If there is none, it refuses the client with `reasonIfNone`. */
  #dialNext(now: number, reasonIfNone: RefusalReason): void {
    const { admission, balancer, clientAddresses } = this.#runtime.policy;
    const { port } = this.#ticket;
    const client = this.#clientAddress?.address;
    // Follow a new plan's backends, unless the listener now belongs to another Service or port.
    if (this.#frontend?.pool.port === port) this.#pool = this.#frontend.pool;
    const backend =
      this.#pool && this.#dials++ < MAX_DIALS
        ? balancer.choose(this.#pool, client ?? '', now, this.#refusedBy)
        : undefined;
    if (backend === undefined) {
      admission.refuse(port, reasonIfNone, client, this.#hasWarned);
      return this.#owner.onNoBackend();
    }
    balancer.onDial(backend, now);
    this.#dial(backend, now, clientAddresses.dialSourceFor(port, backend, client, now));
  }

  #dial(backend: LiveBackend, now: number, source: DialSource): Attempt {
    const runtime = this.#runtime;
    const from = source === 'preserved' ? this.#clientAddress?.address : undefined;
    // A transparent dial has the client's address, so it uses up none of the host's ephemeral
    // ports.
    if (from === undefined) runtime.policy.portPressure.onDial(this.#ticket.port, backend, now);
    return this.#beginAttempt(runtime.dial(backend.spec, this, from), backend, now, source);
  }

  #beginAttempt(leg: Leg, backend: LiveBackend, startedAt: number, source: DialSource): Attempt {
    const { connectTimeoutMs, policy } = this.#runtime;
    const extraMs = backend.spec.tunnel === undefined ? 0 : policy.tuning.tunnelExtraMs;
    const deadline = startedAt + connectTimeoutMs + extraMs;
    this.#ticket.assign(backend);
    if (source === 'preserved') policy.clientAddresses.markTransparent(this.#ticket, backend);
    return (this.#attempt = { leg, backend, startedAt, deadline, source });
  }

  /**
   * Handles a transparent dial that has failed or is slow. The backend may be healthy, with only
   * its replies to the client's address getting lost, so a probe of the return path decides. If
   * they are lost, the same backend is dialled from the host's address and is not counted as
   * failing.
   */
  #checkTransparentDial(attempt: Attempt, now: number): void {
    const { clientAddresses, tuning } = this.#runtime.policy;
    const { backend, startedAt, deadline, error } = attempt;
    if (error === undefined && now < Math.min(startedAt + tuning.replyTimeoutMs, deadline)) return;
    const client = this.#clientAddress?.address ?? '';
    const verdict = clientAddresses.pollVerdict(this.#ticket.port, backend, client, startedAt);
    // If the path works, the SYN met a full backlog, or a conntrack entry that has the same source
    // port. A second transparent dial gets another port.
    const mayRepeat = verdict === 'working' && error === undefined && !attempt.isRepeat;
    // If no probe has run by now, a dial from the host's address shows whether the backend is down.
    const hasWaitedForProbe =
      verdict === undefined && error !== undefined && now >= startedAt + 2 * tuning.replyTimeoutMs;
    if (verdict === 'lost' || hasWaitedForProbe || mayRepeat) {
      this.cancel();
      this.#dial(backend, performance.now(), mayRepeat ? 'preserved' : 'no_reply').isRepeat = true;
    } else if (verdict === undefined) {
      if (now >= deadline + MAX_PROBE_WAIT_MS) this.#onFailure(attempt, TIMED_OUT);
    } else if (error !== undefined || now >= deadline) {
      this.#onFailure(attempt, error ?? TIMED_OUT);
    }
  }

  #onFailure({ backend }: Attempt, error: unknown): void {
    const { balancer, dialFailures, log } = this.#runtime.policy;
    const { port } = this.#ticket;
    const now = performance.now();
    const cause = causeOf(error, backend.spec);
    const pod = backend.spec.tunnel;
    const fields = {
      ...port.logFields,
      backend: formatAddress(backend.spec),
      ...(pod && { pod }),
      cause: error === TIMED_OUT ? TIMED_OUT.message : cause,
    };
    const level = this.#hasWarned ? 'debug' : 'warn';
    this.#hasWarned = true;
    if (isResourceExhaustion(error)) {
      log[level](fields, 'this host has no free port, descriptor or memory for a dial');
    } else {
      log[level](fields, 'a dial to a backend failed');
      balancer.onFailure(backend, now);
      dialFailures.add(port, backend, cause, now);
    }
    port.stats.dialFailures++;
    if (error !== TIMED_OUT) this.#refusedBy = [...this.#refusedBy, backend];
    this.cancel();
    this.#ticket.assign(undefined);
    this.#dialNext(now, isResourceExhaustion(error) ? 'process_limit' : 'no_backend');
  }
}
