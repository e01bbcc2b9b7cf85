import type { RunQueue, Task } from '../policy/scheduler.ts';
import type { Ticket } from '../policy/ticket.ts';
import type { SavedDirection, Saver } from '../saved.ts';
import type { Tuning } from '../tuning.ts';
import { type Leg, LegOwner, NO_OWNER } from './leg.ts';

/** What a direction needs from its `Connection`. */
export interface DirectionOwner {
  readonly ticket: Ticket;
  /** We are sending the backend the first FIN, which will leave our socket in TIME_WAIT. */
  onActiveClose(): void;
  /** The connection is over. Called once for the two directions. */
  onDone(): void;
}

type State =
  /** Bytes are relayed as they arrive. */
  | 'reading'
  /** It has used its share of this turn of the event loop, and waits in its Service's run queue. */
  | 'queued'
  /**
   * Back-pressure: the sink's send buffer is full, so the source is not read. Also before `start`.
   */
  | 'blocked'
  /** The source's FIN has been passed on. */
  | 'ended'
  /** The connection is over, by close or by reset. */
  | 'closed';

/**
 * One half of a TCP connection: it relays from a source leg to a sink leg. Half-close (FIN) and
 * reset (RST) are decided here alone, for every core.
 *
 * A direction receives the events of its source. The events of its sink go to `reverse`, whose
 * source that leg is.
 */
export class Direction extends LegOwner implements Task {
  readonly #source: Leg;
  readonly #sink: Leg;
  readonly #owner: DirectionOwner;
  readonly #queue: RunQueue;
  readonly #isFromClient: boolean;
  readonly reverse: Direction;
  /** It starts blocked, since a PROXY header or a predecessor's unsent bytes may have to go first. */
  #state: State = 'blocked';
  /** Whether keepalive probes may have been sent. See `onBrokenPipe`. */
  #isOldEnoughForKeepalive = false;
  /**
   * Traffic sets this to 0 and the next sweep fills in the time, so no chunk has to read the clock.
   */
  #idleSince = 0;

  /** Called without `reverse`, it makes the direction from the client, and then its reverse. */
  constructor(source: Leg, sink: Leg, owner: DirectionOwner, reverse?: Direction) {
    super();
    this.#source = source;
    this.#sink = sink;
    this.#owner = owner;
    this.#queue = owner.ticket.port.service.runQueue;
    this.#isFromClient = reverse === undefined;
    this.reverse = reverse ?? new Direction(sink, source, owner, this);
    source.owner = this;
  }

  /** Starts relaying. `header` goes to the sink ahead of the source's first byte. */
  start(header?: Buffer): void {
    const isSent = header === undefined || this.#sink.send(header, header.length);
    if (isSent && this.#state === 'blocked') this.#read();
  }

  /** Returns undefined unless both legs can be handed over. */
  save(saver: Saver): SavedDirection | undefined {
    const [source, sink] = [this.#source.transferable, this.#sink.transferable];
    if (!source || !sink) return undefined;
    return {
      source: saver.addSocket(source),
      hasEnded: this.#state === 'ended',
      unsent: sink.unsent?.toString('base64') ?? '',
      quietMs: saver.ageOf(this.#idleSince || saver.now),
    };
  }

  /** Resumes both directions after a hand-over. It is called instead of `start`. */
  restore(saved: SavedDirection, savedReverse: SavedDirection, now: number): void {
    // Set both states before either direction reads: `onEnd` looks at the reverse's state.
    if (saved.hasEnded) this.#state = 'ended';
    if (savedReverse.hasEnded) this.reverse.#state = 'ended';
    this.#resume(saved, now);
    this.reverse.#resume(savedReverse, now);
  }

  /** Called by the run queue when this direction's turn has come. */
  run(): void {
    if (this.#state === 'queued') this.#read();
  }

  /** Sends RST on both legs. */
  reset(): void {
    if (!this.#finish()) return;
    this.#source.reset();
    this.#sink.reset();
  }

  /**
   * Times out an idle half-closed connection, and looks for RST on a source that is not being read.
   */
  sweep(now: number, ageMs: number, tuning: Tuning): void {
    this.#idleSince ||= now;
    this.#isOldEnoughForKeepalive = ageMs >= tuning.lateResetMs;
    if (this.reverse.#state === 'ended' && now - this.#idleSince >= tuning.halfClosedIdleMs) {
      this.reset();
    } else if (this.#state === 'blocked' || this.#state === 'ended') {
      this.#source.checkForReset(this.#isOldEnoughForKeepalive);
    }
  }

  override onForwarded(length: number, isSent: boolean): boolean {
    this.#count(length);
    if (this.#state !== 'reading') return false;
    const mayContinue = this.#queue.chargeRead(length);
    if (!isSent) this.#state = 'blocked';
    else if (!mayContinue) this.#enqueue();
    return isSent && mayContinue;
  }

  /** Our source can be written to again. It is the reverse's sink, so the reverse may resume. */
  override onDrain(): void {
    if (this.reverse.#state === 'blocked') this.reverse.#enqueue();
  }

  /** The source has sent FIN. Pass it on, and close both legs if the reverse has ended too. */
  override onEnd(): void {
    this.#state = 'ended';
    this.reverse.#idleSince = 0;
    if (this.reverse.#state !== 'ended') {
      if (this.#isFromClient) this.#owner.onActiveClose();
      this.#sink.shutdown();
    } else if (this.#finish()) {
      // close(2) sends the second FIN, which saves a shutdown(2).
      this.#source.close();
      this.#sink.close();
    }
  }

  /**
   * The source's peer has sent FIN and then RST. That usually resets the connection.
   *
   * But a host forgets a socket some time after closing it cleanly, and then answers our keepalive
   * probe with RST. A slow reader must not lose the end of its download to that. So on a connection
   * old enough for keepalive, the sink is closed cleanly after the last byte. Its peer gets RST
   * only if it sends more. While bytes are still unread this does nothing: we read on to the FIN,
   * and a later sweep comes here again.
   */
  override onBrokenPipe(): void {
    // After our own shutdown(2), EPIPE is expected and says nothing about the peer.
    const hasSentFin = this.reverse.#state === 'ended';
    if (hasSentFin) return;
    if (!this.#isOldEnoughForKeepalive) {
      this.reset();
    } else if (this.#state === 'ended' && this.#finish()) {
      this.#source.reset();
      this.#sink.close();
    }
  }

  /**
   * Passes on a reset. A write can meet RST while bytes that came before it are still unread, such
   * as an HTTP 413 response, so those are forwarded first.
   */
  override onError(): void {
    const isSinkFree = this.#state === 'reading' || this.#state === 'queued';
    if (!this.#finish()) return;
    if (isSinkFree) this.#count(this.#source.forwardUnread(this.#sink));
    this.#source.reset();
    this.#sink.reset();
  }

  #resume({ unsent, quietMs }: SavedDirection, now: number): void {
    this.start(unsent === '' ? undefined : Buffer.from(unsent, 'base64'));
    this.#idleSince = now - quietMs;
  }

  #enqueue(): void {
    this.#state = 'queued';
    this.#queue.add(this);
  }

  #read(): void {
    this.#state = 'reading';
    this.#idleSince = 0;
    this.#source.forward(this.#sink);
  }

  #count(length: number): void {
    const { ticket } = this.#owner;
    const { stats } = ticket.port;
    ticket.touch();
    this.#idleSince = 0;
    if (this.#isFromClient) stats.bytesFromClients += length;
    else stats.bytesToClients += length;
  }

  /**
   * Ends both directions. Returns false if they had ended before. If not, the caller closes the
   * legs.
   */
  #finish(): boolean {
    if (this.#state === 'closed') return false;
    this.#state = this.reverse.#state = 'closed';
    this.#source.owner = this.#sink.owner = NO_OWNER;
    this.#owner.onDone();
    return true;
  }
}
