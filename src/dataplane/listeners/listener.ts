import { type Protocol, type SocketAddress, socketKey } from '../../model/address.ts';
import type { BindFailure, Listener } from '../../model/relay.ts';
import type { Budget } from '../policy/budget.ts';
import type { LivePool } from '../policy/live-service.ts';
import type { SavedHoldOff, Saver } from '../saved.ts';
import { bindFailure, bindWithoutShadowing, type BoundSocket, testTcpBind } from './bind.ts';

/**
 * A child process, such as iptables, holds copies of our sockets between fork and exec. So for this
 * long after we close a listener, EADDRINUSE may come from our own socket.
 */
const CLOSE_GRACE_MS = 1000;
const NO_GRACE = 0;

/**
 * A listener of the plan, and the pool that its clients are relayed to. A new plan replaces both
 * fields in place, so read them anew for each client.
 */
export interface Frontend {
  listener: Listener;
  pool: LivePool;
}

export interface ListenerOptions {
  bind(address: SocketAddress, frontend: Frontend): Promise<BoundSocket>;
  budget: Budget;
  /** How long a busy port is left free after its program lets go, in case it is restarting. */
  busyHoldOffMs: number;
  handoverGraceMs: number;
}

/**
 * Where a listener stands with its port. `graceUntil` is set after we closed the port or a sibling
 * had it, and is otherwise `NO_GRACE`. Until then, EADDRINUSE is put down to a socket of svclb's
 * own, and starts no hold-off.
 */
type State =
  /** It has to be bound. */
  | { kind: 'wanted'; graceUntil: number }
  | { kind: 'listening'; socket: BoundSocket }
  /** It has no backends. With no socket, the kernel refuses clients with RST or ICMP. */
  | { kind: 'closed'; graceUntil: number }
  /** The bind met EADDRINUSE: another program has the port. */
  | { kind: 'busy' }
  /** That program has freed the port. We leave it free until `until`, in case it is restarting. */
  | { kind: 'held-off'; until: number }
  /** It has left the plan. This state is final. */
  | { kind: 'removed' };

/** A listener's hold-off, which is remembered for a while if the listener leaves the plan. */
export interface HoldOff {
  /** Whether the other program still had the port. */
  isBusy: boolean;
  until: number;
}

/** One listener of the plan, as a state machine that binds its socket and closes it. */
export class LiveListener implements Frontend {
  readonly key: string;
  listener: Listener;
  pool: LivePool;
  readonly #options: ListenerOptions;
  #state: State = { kind: 'wanted', graceUntil: NO_GRACE };
  /** The inode of the last socket of another program that was seen on our port. */
  #foreignInode: string | undefined;

  constructor(listener: Listener, pool: LivePool, options: ListenerOptions) {
    this.listener = listener;
    this.pool = pool;
    this.#options = options;
    this.key = socketKey(listener, this.#protocol);
  }

  get needsBind(): boolean {
    const { kind } = this.#state;
    return kind === 'wanted' || kind === 'busy' || kind === 'held-off';
  }

  /** The `socketKey`s at which a dial would reach this socket, directly or through a hook. */
  get reachableAt(): string[] {
    if (this.#state.kind !== 'listening') return [];
    const { originalDestination } = this.listener;
    return originalDestination
      ? [this.key, socketKey(originalDestination, this.#protocol)]
      : [this.key];
  }

  get holdOff(): HoldOff | undefined {
    const state = this.#state;
    if (state.kind === 'held-off') return { isBusy: false, until: state.until };
    if (state.kind !== 'busy') return undefined;
    return { isBusy: true, until: performance.now() + this.#holdOffMs };
  }

  /**
   * A listener behind a hook needs no hold-off. No daemon expects to own its port, and the planner
   * picks another if it is busy.
   */
  get #holdOffMs(): number {
    return this.listener.originalDestination ? 0 : this.#options.busyHoldOffMs;
  }

  get #protocol(): Protocol {
    return this.pool.port.stats.protocol;
  }

  /** Takes the listener and pool of a new plan. The socket stays open if the pool has backends. */
  reassign(listener: Listener, pool: LivePool): void {
    const state = this.#state;
    this.listener = listener;
    this.pool = pool;
    if (state.kind === 'closed' && pool.size > 0) {
      this.#enter({ ...state, kind: 'wanted' });
    } else if (state.kind === 'listening') {
      if (pool.size > 0) state.socket.onPoolChanged?.();
      else this.#enter({ kind: 'closed', graceUntil: performance.now() + CLOSE_GRACE_MS });
    }
  }

  remove(): void {
    this.#enter({ kind: 'removed' });
  }

  save(saver: Saver): void {
    const { key } = this;
    const state = this.#state;
    if (state.kind === 'busy') {
      saver.holdOffs.push({ key });
    } else if (state.kind === 'held-off') {
      saver.holdOffs.push({ key, remainingMs: Math.max(0, Math.round(state.until - saver.now)) });
    } else if (state.kind === 'listening' && state.socket.transferable) {
      const socket = saver.addSocket(state.socket.transferable);
      const flows = state.socket.saveFlows?.(saver) ?? [];
      saver.portOf(this.pool.port).listeners.push({ key, socket, flows });
    }
  }

  /** Uses a predecessor's socket instead of binding. `open` is not called if none is needed. */
  async restore(open: (frontend: Frontend) => BoundSocket | Promise<BoundSocket>): Promise<void> {
    if (this.needsBind && this.pool.size > 0) this.#listenOrClose(await open(this), NO_GRACE);
  }

  /** Continues the predecessor's hold-off after a hand-over. */
  restoreHoldOff({ remainingMs }: SavedHoldOff, now: number): void {
    if (!this.needsBind) return;
    if (remainingMs === undefined) this.#enter({ kind: 'busy' });
    else this.#enter({ kind: 'held-off', until: now + remainingMs });
  }

  /** Continues the hold-off that this listener had when it last left the plan. */
  resumeHoldOff({ isBusy, until }: HoldOff): void {
    this.#enter(isBusy ? { kind: 'busy' } : { kind: 'held-off', until });
  }

  /**
   * Another program's socket has been seen on the port while we had it closed. It may not conflict
   * with ours: an IPv6-only wildcard does not block IPv4. So test it by binding, once for each such
   * socket.
   */
  onForeignSocket(inode: string): void {
    const state = this.#state;
    if (state.kind !== 'closed' || inode === this.#foreignInode) return;
    this.#foreignInode = inode;
    this.#enter({ ...state, kind: 'wanted' });
  }

  /** A sibling is holding off from this port, so we do too, even if the port is free just now. */
  joinHoldOff(): void {
    if (this.#state.kind === 'wanted' && this.#state.graceUntil === NO_GRACE)
      this.#enter({ kind: 'busy' });
  }

  /** A sibling has the port, so finding it in use starts no hold-off for a while. */
  leaveToSibling(): BindFailure {
    this.#enter({ kind: 'wanted', graceUntil: performance.now() + this.#options.handoverGraceMs });
    return { kind: 'handover' };
  }

  /**
   * Binds the listener, or returns why it is not bound. A listener with no backends is bound too,
   * to learn whether it could be, and is closed before it can accept a client.
   *
   * During a hold-off the port is only tested. If /proc/net shows that it `looksFree`, even the
   * test is skipped, because it could collide with the other program's own bind.
   */
  async tryBind(isBoundBySibling: boolean, looksFree: boolean): Promise<BindFailure | undefined> {
    if (!this.#options.budget.hasRoomForListener()) return { kind: 'failed', code: 'EMFILE' };
    const now = performance.now();
    if (isBoundBySibling) this.leaveToSibling();
    const state = this.#state;
    const graceUntil = state.kind === 'wanted' ? state.graceUntil : NO_GRACE;
    const holdOffEnd = this.#holdOffEnd(now);
    try {
      if (now < holdOffEnd) {
        if (state.kind === 'busy' || !looksFree) await this.#testPort();
        this.#enter({ kind: 'held-off', until: holdOffEnd });
        return { kind: 'held-off' };
      }
      this.#listenOrClose(await this.#bind(), graceUntil);
      return undefined;
    } catch (error) {
      const failure = bindFailure(error);
      if (failure.kind !== 'busy') return failure;
      if (isBoundBySibling) return { kind: 'handover' };
      if (now >= graceUntil) this.#enter({ kind: 'busy' });
      return failure;
    }
  }

  /** When the hold-off ends if the port is free from now on, or `now` if there is none. */
  #holdOffEnd(now: number): number {
    const state = this.#state;
    if (state.kind === 'busy') return now + this.#holdOffMs;
    return state.kind === 'held-off' ? state.until : now;
  }

  #listenOrClose(socket: BoundSocket, graceUntil: number): void {
    if (this.pool.size > 0 && this.#state.kind !== 'removed') {
      this.#enter({ kind: 'listening', socket });
    } else {
      socket.close();
      this.#enter({ kind: 'closed', graceUntil });
    }
  }

  /** Changes state. Leaving `listening` closes the socket. */
  #enter(next: State): void {
    const { budget } = this.#options;
    const state = this.#state;
    if (state.kind === 'removed') return;
    if (state.kind === 'listening') {
      state.socket.close();
      budget.listeners--;
    }
    if (next.kind === 'listening') budget.listeners++;
    this.#state = next;
  }

  #bind(): Promise<BoundSocket> {
    const bind = (address: SocketAddress): Promise<BoundSocket> =>
      this.#options.bind(address, this);
    return bindWithoutShadowing(bind, this.listener, this.#protocol);
  }

  /**
   * Rejects unless the port is free, and leaves it free. `testTcpBind` is enough only on Linux,
   * where one bind also detects another program's wildcard socket.
   */
  async #testPort(): Promise<void> {
    if (this.#protocol === 'TCP' && process.platform === 'linux') await testTcpBind(this.listener);
    else (await this.#bind()).close();
  }
}
