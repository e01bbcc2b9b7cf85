import type { SocketAddress } from '../../../model/address.ts';
import type { TransferableSocket } from '../../saved.ts';
import type { Leg, LegOwner, Sink } from '../../tcp/leg.ts';
import { type KeepAlive, SHORT_READ_BYTES } from '../../tuning.ts';
import { systemError } from '../handles/internals.ts';
import {
  FIRST_LONG_READ_BYTES,
  bufferUnsent,
  longReadLength,
  readBuffer,
  freeUnsent,
} from '../read-buffer.ts';
import * as C from './abi.ts';
import {
  addressOf,
  capReceiveBuffer,
  EAGAIN,
  ECONNREFUSED,
  ECONNRESET,
  pendingError,
  sendBufferRoom,
  sendReset,
  setKeepAlive,
  setResetOnClose,
  unackedMs,
  unsentBytes,
} from './descriptor.ts';
import { errno, libc, pointerTo } from './libc.ts';
import type { Pipes } from './pipes.ts';
import { forgetBeforeClose, unwatch, watch, type Watcher, yieldSoon } from './poller.ts';

const readBufferPointer = pointerTo(readBuffer);
const SHORT_READ = BigInt(SHORT_READ_BYTES);

const READ_EVENTS = C.EPOLLIN | C.EPOLLPRI | C.EPOLLRDHUP;
const ALL_EVENTS = READ_EVENTS | C.EPOLLOUT;
const FAILURE_EVENTS = C.EPOLLERR | C.EPOLLHUP;
/** If EPOLLRDHUP is the only one of these, the unread data is followed by a clean FIN. */
const END_EVENTS = C.EPOLLRDHUP | C.EPOLLPRI | C.EPOLLERR;

/**
 * The splice core's leg: a TCP socket that we read and write with system calls, driven by events
 * from poller.ts. Short messages are copied with read(2) and write(2), and bulk is spliced.
 */
export class SpliceLeg implements Leg, TransferableSocket, Watcher {
  owner: LegOwner;
  /** -1 before the dial and after the close, so that a late call cannot hit a reused descriptor. */
  #fd = -1;
  /** The handle that accepted the socket. libuv never reads it, but must be what closes it. */
  #handle: { close(): void } | undefined;
  /**
   * Set while we own the socket and a sibling may hold a duplicate of it. Our close(2) is then not
   * the last one and sends nothing, so FIN and RST must be sent explicitly. `detach` clears it,
   * because the connection is then the successor's, and must not end.
   */
  #mustEndExplicitly = false;
  #isConnecting = false;
  readonly #pipes: Pipes | undefined;
  #watchedEvents = 0;
  #sink: Sink | undefined;
  #isReading = false;
  /** Events are edge-triggered, so this stays set until a read shows that nothing is left. */
  #isReadable = false;
  /** The union of all epoll events so far. */
  #seenEvents = 0;
  /** Whether the last read filled a short read, which suggests that more is waiting. */
  #isBulk = false;
  #hasBeenBulk = false;
  /** Whether the send buffer was full, so that the owner is waiting for `onDrain`. */
  #isBlocked = false;
  /** What the kernel has not taken yet: `#unsent` from `#unsentOffset` on. */
  #unsent: Buffer | undefined;
  #unsentOffset = 0;

  constructor(owner: LegOwner, pipes: Pipes | undefined) {
    this.owner = owner;
    this.#pipes = pipes;
  }

  /** Takes ownership of a socket. `handle` is given for an accepted one. */
  adopt(fd: number, handle?: { close(): void }): this {
    this.#fd = fd;
    this.#handle = handle;
    this.#isReadable = true;
    return this;
  }

  /** Takes ownership of a predecessor's socket. The first epoll event will tell its state. */
  restore(fd: number): this {
    this.#fd = fd;
    this.#mustEndExplicitly = true;
    return this;
  }

  /** For a socket whose connect(2) is under way. */
  awaitConnect(): void {
    this.#isConnecting = true;
    this.#isReadable = false;
    try {
      this.#watch(ALL_EVENTS);
    } catch (error) {
      setImmediate(() => this.owner.onError(this, error));
    }
  }

  get transferable(): this | undefined {
    return this.#fd < 0 ? undefined : this;
  }

  get unsent(): Buffer | undefined {
    return this.#unsent?.subarray(this.#unsentOffset);
  }

  share(): number {
    this.#mustEndExplicitly = true;
    return this.#fd;
  }

  detach(): void {
    this.#mustEndExplicitly = false;
    unwatch(this.#fd);
  }

  remoteAddress(): SocketAddress | undefined {
    return addressOf(this.#fd, 'remote');
  }

  forward(sink: Sink): void {
    this.#sink = sink;
    this.#isReading = true;
    this.#read();
    if (this.#watchedEvents === 0) this.#watchOrFail(READ_EVENTS);
  }

  backlogBytes(): number {
    return (this.unsent?.length ?? 0) + unsentBytes(this.#fd);
  }

  send(data: Buffer, length: number, isFinNext = false): boolean {
    const pointer = data === readBuffer ? readBufferPointer : pointerTo(data);
    const sent = this.#write(pointer, length, isFinNext);
    if (sent === length) return true;
    this.#unsent = bufferUnsent(data.subarray(sent, length));
    this.#unsentOffset = 0;
    this.#isBlocked = true;
    if (this.#watchedEvents !== ALL_EVENTS) this.#watchOrFail(ALL_EVENTS);
    return false;
  }

  /** shutdown(2) fails only after RST, which the next read or `checkForReset` reports. */
  shutdown(): void {
    libc.shutdown(this.#fd, C.SHUT_WR);
  }

  close(): void {
    // With SO_LINGER of 0, the kernel would discard what a slow reader has not received yet.
    setResetOnClose(this.#fd, false);
    if (this.#mustEndExplicitly) libc.shutdown(this.#fd, C.SHUT_WR);
    this.#closeDescriptor();
  }

  /** Every socket has SO_LINGER of 0, so the last close sends RST. */
  reset(): void {
    if (this.#mustEndExplicitly) sendReset(this.#fd);
    this.#closeDescriptor();
  }

  #closeDescriptor(): void {
    if (this.#fd < 0) return;
    forgetBeforeClose(this.#fd);
    if (this.#handle) this.#handle.close();
    else libc.close(this.#fd);
    if (this.#unsent) freeUnsent(this.#unsent);
    this.#fd = -1;
    this.#unsent = undefined;
    this.#isReading = this.#isBlocked = false;
  }

  keepAlive(settings: KeepAlive): void {
    setKeepAlive(this.#fd, settings);
  }

  unackedMs(): number {
    return unackedMs(this.#fd);
  }

  /** An empty write sends nothing, but fails if RST has arrived. */
  checkForReset(): void {
    const isKnownHealthy = this.#watchedEvents !== 0 && (this.#seenEvents & FAILURE_EVENTS) === 0;
    if (isKnownHealthy || libc.write(this.#fd, readBufferPointer, 0n) === 0) return;
    if (errno() !== EAGAIN) this.#failWrite(errno());
  }

  onEvents(events: number): void {
    this.#seenEvents |= events;
    if (events & (READ_EVENTS | FAILURE_EVENTS)) this.#isReadable = true;
    if (this.#isConnecting) {
      this.#finishConnect(events);
    } else {
      if (this.#isBlocked && events & (C.EPOLLOUT | FAILURE_EVENTS)) this.#flush();
      this.#read();
    }
  }

  #finishConnect(events: number): void {
    this.#isConnecting = false;
    if ((events & FAILURE_EVENTS) === 0) return this.owner.onConnect(this);
    // If connect(2) itself returned ECONNREFUSED, libuv has consumed the error and SO_ERROR is 0.
    const code = pendingError(this.#fd) || ECONNREFUSED;
    this.owner.onError(this, systemError('connect', -code));
  }

  #read(): void {
    const sink = this.#sink;
    // A tunnel is a Node stream. It works in nextTick callbacks, which run only if our loop yields.
    if (!(sink instanceof SpliceLeg)) yieldSoon();
    while (this.#isReading && this.#isReadable && sink) {
      if (!this.#isBulk) this.#copy(sink, SHORT_READ_BYTES);
      else if (sink instanceof SpliceLeg) this.#readBulk(sink);
      else this.#copy(sink, Math.min(longReadLength(), FIRST_LONG_READ_BYTES));
    }
  }

  /**
   * Reads no more than the sink has room for, so that a stalled peer's backlog stays in the kernel.
   */
  #readBulk(sink: SpliceLeg): void {
    const room = sendBufferRoom(sink.#fd);
    if (room === 0) return this.#awaitRoomIn(sink);
    // An eighth of the room is left for the kernel's overhead.
    const maxLength = Math.min(longReadLength(), room - (room >> 3));
    if (maxLength <= SHORT_READ_BYTES) this.#copy(sink, SHORT_READ_BYTES);
    else if (this.#pipes) this.#splice(this.#pipes, sink, maxLength);
    else this.#copy(sink, maxLength);
  }

  #splice(pipes: Pipes, sink: SpliceLeg, maxLength: number): void {
    const code = pipes.fillFrom(this.#fd, maxLength);
    const { length } = pipes;
    const isDrained = code === EAGAIN && this.#shortReadMeansEmpty;
    if (isDrained) this.#isReadable = false;
    if (length > 0) {
      const rest = pipes.drainTo(sink.#fd);
      this.#reportForwarded(length, rest === 0 || sink.#sendRest(rest, pipes.drainError));
    }
    if (code !== 0 && code !== EAGAIN) this.#fail('splice', code);
    else if (length === 0 && !isDrained) this.#copy(sink, SHORT_READ_BYTES);
  }

  /** Sends what splice(2) did not, from the read buffer. `code` is its errno, or 0. */
  #sendRest(length: number, code: number): boolean {
    // A splice(2) that sent a part may have consumed ECONNRESET, and left only a misleading EPIPE.
    const mayHideReset = code === 0 && libc.write(this.#fd, readBufferPointer, 0n) < 0;
    if (!mayHideReset && (code === 0 || code === EAGAIN)) return this.send(readBuffer, length);
    this.#failWrite(code || ECONNRESET);
    return true;
  }

  /** Stops reading until the sink's send buffer has room. */
  #awaitRoomIn(sink: SpliceLeg): void {
    this.#isReading = this.owner.onForwarded(0, false);
    sink.#isBlocked = true;
    // The kernel raises EPOLLOUT only after a write has met EAGAIN. None has, so re-arm the socket
    // with EPOLL_CTL_MOD, which has the same effect.
    sink.#watchOrFail(ALL_EVENTS);
  }

  /**
   * Whether a read that returns less than was asked for has emptied the socket, which saves the
   * read that would meet EAGAIN. It has not if FIN or RST is waiting behind the data, or if there
   * is urgent data, at whose mark read(2) and splice(2) both stop.
   */
  get #shortReadMeansEmpty(): boolean {
    return (this.#seenEvents & (C.EPOLLRDHUP | C.EPOLLPRI | FAILURE_EVENTS)) === 0;
  }

  #copy(sink: Sink, maxLength: number): void {
    const count = maxLength === SHORT_READ_BYTES ? SHORT_READ : BigInt(maxLength);
    const length = libc.read(this.#fd, readBufferPointer, count);
    if (length > 0) {
      if (length < maxLength && this.#shortReadMeansEmpty) this.#isReadable = false;
      const isFinNext = length < maxLength && (this.#seenEvents & END_EVENTS) === C.EPOLLRDHUP;
      this.#reportForwarded(length, sink.send(readBuffer, length, isFinNext));
    } else if (length === 0) {
      this.#isReading = false;
      this.owner.onEnd();
    } else {
      this.#isReadable = false;
      if (errno() !== EAGAIN) this.#fail('read');
    }
  }

  #reportForwarded(length: number, isSent: boolean): void {
    this.#isBulk = length >= SHORT_READ_BYTES;
    if (this.#isBulk && !this.#hasBeenBulk) {
      this.#hasBeenBulk = true;
      capReceiveBuffer(this.#fd);
    }
    if (!this.owner.onForwarded(length, isSent)) this.#isReading = false;
  }

  /** Returns how many bytes the kernel took, or after an error how many were dropped. */
  #write(pointer: bigint, length: number, isFinNext: boolean): number {
    const sent = isFinNext
      ? libc.send(this.#fd, pointer, BigInt(length), C.MSG_MORE)
      : libc.write(this.#fd, pointer, BigInt(length));
    if (sent >= 0) return sent;
    if (errno() === EAGAIN) return 0;
    this.#failWrite(errno());
    return length;
  }

  /** Writes the buffered bytes, and calls `onDrain` once none are left. */
  #flush(): void {
    const unsent = this.#unsent;
    if (unsent) {
      const offset = this.#unsentOffset;
      const sent = this.#write(pointerTo(unsent) + BigInt(offset), unsent.length - offset, false);
      if (this.#fd < 0) return;
      this.#unsentOffset += sent;
      if (this.#unsentOffset < unsent.length) return;
      freeUnsent(unsent);
      this.#unsent = undefined;
    }
    this.#isBlocked = false;
    this.owner.onDrain();
  }

  #watch(events: number): void {
    watch(this.#fd, events, this);
    this.#watchedEvents = events;
  }

  #watchOrFail(events: number): void {
    try {
      if (this.#fd >= 0) this.#watch(events);
    } catch (error) {
      this.owner.onError(this, error);
    }
  }

  #failWrite(code: number): void {
    if (this.#fd >= 0) this.owner.onWriteError(systemError('write', -code));
  }

  #fail(call: string, code = errno()): void {
    this.#isReading = false;
    if (this.#fd >= 0) this.owner.onError(this, systemError(call, -code));
  }
}
