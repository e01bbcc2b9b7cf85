import { SHORT_READ_BYTES } from '../tuning.ts';

// Fair queueing of the relay thread between Services, in the manner of fq_codel. A "turn" is one
// batch of events: a pass of Node's event loop, or of poller.ts on the splice core.
//
// Light traffic is relayed as it arrives. A socket that carries a bulk transfer, or whose Service
// has had many reads in this turn, stops being read and waits in its Service's run queue. Each turn
// serves the queues round robin for one short quantum, so a new client waits for a quantum and not
// for another Service's whole backlog.

/** How many bytes the queued sockets may move in one turn, all together. */
const QUANTUM_BYTES = 1024 * 1024;

/** The fixed cost that is charged for resuming a socket, on top of the bytes that it moves. */
const RESUME_COST_BYTES = QUANTUM_BYTES / 64;

/** The reads that a Service gets in one turn before its sockets have to queue. */
const READS_PER_TURN = 256;

/**
 * A Service's read count is reset in the turn after it reaches this number. Resetting it in every
 * turn would cost light traffic a callback each time.
 */
const READS_BEFORE_RESET = 96;

/** Accepting a client and dialling for it takes about as long as this many reads. */
const READS_PER_ACCEPT = 8;

/**
 * libuv accepts one client in each turn. Up to this many turns in a row skip their quantum after an
 * accept, so that a burst of clients does not wait a quantum each.
 */
const ACCEPTS_PER_QUANTUM = 16;

export interface Task {
  /** Resumes reading a socket. */
  run(): void;
}

/** The sockets of one Service that are waiting to be read again. */
export class RunQueue {
  readonly #scheduler: Scheduler;
  #reads = 0;
  /** The tasks of this round, in reverse order so that `pop` takes the first. */
  #current: Task[] = [];
  /** The tasks that wait for the next round. */
  #next: Task[] = [];
  #roundStartedAt = 0;
  /** When the first task of the next round was added. */
  #nextSince = 0;

  constructor(scheduler: Scheduler) {
    this.#scheduler = scheduler;
  }

  get isEmpty(): boolean {
    return this.#current.length === 0 && this.#next.length === 0;
  }

  /** Counts one read. Returns whether its socket may be read again without queueing. */
  chargeRead(bytes: number): boolean {
    this.#scheduler.spentBytes += bytes;
    if (++this.#reads === READS_BEFORE_RESET) this.#scheduler.resetReadCountSoon(this);
    return bytes < SHORT_READ_BYTES && this.#reads <= READS_PER_TURN;
  }

  /** Counts one accepted client. Returns whether its listener may go on without queueing. */
  chargeAccept(): boolean {
    this.#scheduler.spentBytes += RESUME_COST_BYTES;
    for (let reads = 1; reads < READS_PER_ACCEPT; reads++) this.chargeRead(0);
    return this.chargeRead(0);
  }

  add(task: Task): void {
    if (this.#next.push(task) === 1) this.#nextSince = performance.now();
    this.#scheduler.serveSoon(this);
  }

  resetReadCount(): void {
    this.#reads = 0;
  }

  /** Runs tasks until the quantum is spent, each at most once. */
  serve(): void {
    const scheduler = this.#scheduler;
    if (this.#current.length === 0) {
      [this.#current, this.#next] = [this.#next.reverse(), this.#current];
      this.#roundStartedAt = performance.now();
      scheduler.noteWait(this.#roundStartedAt - this.#nextSince);
    } else {
      scheduler.noteWait(performance.now() - this.#roundStartedAt);
    }
    while (this.#current.length > 0 && scheduler.spentBytes < QUANTUM_BYTES) {
      scheduler.spentBytes += RESUME_COST_BYTES;
      this.#current.pop()?.run();
    }
  }
}

/** Serves the run queues of all Services, round robin. */
export class Scheduler {
  /** The bytes charged since this turn's quantum began. */
  spentBytes = 0;
  /** The queues that have tasks, in the order in which they will be served. */
  readonly #waiting = new Set<RunQueue>();
  #toReset: RunQueue[] = [];
  #isTurnScheduled = false;
  #hasAccepted = false;
  #skippedTurns = 0;
  #longestWaitMs = 0;
  readonly #afterPoll: (turn: () => void) => void;

  constructor(afterPoll: (turn: () => void) => void) {
    this.#afterPoll = afterPoll;
  }

  serveSoon(queue: RunQueue): void {
    this.#waiting.add(queue);
    this.#requestTurn();
  }

  resetReadCountSoon(queue: RunQueue): void {
    this.#toReset.push(queue);
    this.#requestTurn();
  }

  onAccept(): void {
    this.#hasAccepted = this.#waiting.size > 0;
  }

  noteWait(ms: number): void {
    this.#longestWaitMs = Math.max(this.#longestWaitMs, ms);
  }

  /** The longest that a socket has waited in a run queue since the last call. */
  takeLongestWaitMs(): number {
    const longest = this.#longestWaitMs;
    this.#longestWaitMs = 0;
    return longest;
  }

  #requestTurn(): void {
    if (!this.#isTurnScheduled) this.#afterPoll(this.#turn);
    this.#isTurnScheduled = true;
  }

  readonly #turn = (): void => {
    this.#isTurnScheduled = false;
    for (const queue of this.#toReset) queue.resetReadCount();
    this.#toReset = [];
    const isSkipped = this.#hasAccepted && this.#skippedTurns < ACCEPTS_PER_QUANTUM;
    this.#hasAccepted = false;
    this.#skippedTurns = isSkipped ? this.#skippedTurns + 1 : 0;
    if (!isSkipped) this.#serveQuantum();
    if (this.#waiting.size > 0) this.#requestTurn();
  };

  #serveQuantum(): void {
    this.spentBytes = 0;
    let unserved = this.#waiting.size;
    for (const queue of this.#waiting) {
      if (unserved-- === 0 || this.spentBytes >= QUANTUM_BYTES) break;
      this.#waiting.delete(queue);
      queue.serve();
      if (!queue.isEmpty) this.#waiting.add(queue);
    }
  }
}
