import { maxTcpReceiveBuffer } from '../../../host/limits.ts';
import * as C from './abi.ts';
import { getOption, setOption, unsentBytes } from './descriptor.ts';

// Bounds what the kernel holds of bulk transfers. Left alone, it grows both buffers to the maxima
// of tcp_rmem and tcp_wmem, and a slow reader then pins all of that.

const MIB = 1024 * 1024;

interface Sizes {
  receiveBytes: number;
  /** Bytes that are in flight do not count, so this slows no path. */
  unsentBytes: number;
}

/** Enough for gigabits a second within `NEARBY_RTT_US`. A longer path needs the kernel's tuning. */
const SMALL: Sizes = { receiveBytes: MIB, unsentBytes: MIB };
const NEARBY_RTT_US = 2000;

/**
 * Large buffers halve the CPU time that a byte costs us, which matters only for fast transfers. But
 * a fast reader may stop at any moment, so only a few have them at a time.
 */
const LARGE: Sizes = { receiveBytes: 10 * MIB, unsentBytes: 2 * MIB };
const MAX_LARGE = 4;

/** A transfer is fast if it moves this much in this time. */
const FAST_BYTES = 8 * MIB;
const FAST_MS = 100;

const maxReceiveBytes = maxTcpReceiveBuffer();
const withLarge = new Set<BulkBuffers>();

function setReceiveBuffer(fd: number, bytes: number): void {
  // The kernel doubles the size. The first call needs CAP_NET_ADMIN, and rmem_max bounds the second.
  if (setOption(fd, C.SOL_SOCKET, C.SO_RCVBUFFORCE, bytes / 2) < 0) {
    setOption(fd, C.SOL_SOCKET, C.SO_RCVBUF, bytes / 2);
  }
  // The window's limit would otherwise stay where the kernel's tuning had got to.
  setOption(fd, C.IPPROTO_TCP, C.TCP_WINDOW_CLAMP, bytes);
}

/** The kernel's buffers for one direction of a connection that has turned bulky. */
export class BulkBuffers {
  readonly #source: { readonly fd: number };
  readonly #sink: { readonly fd: number };
  readonly #isNearby: boolean;
  #sizes = SMALL;
  /** What has been moved since `#countedSince`. */
  #movedBytes = 0;
  #countedSince = performance.now();

  constructor(source: { readonly fd: number }, sink: { readonly fd: number }) {
    const info = getOption(source.fd, C.IPPROTO_TCP, C.TCP_INFO);
    this.#isNearby = info.readUInt32LE(C.tcp_info.tcpi_min_rtt) <= NEARBY_RTT_US;
    this.#source = source;
    this.#sink = sink;
    this.#resize(SMALL);
  }

  /**
   * How many bytes the sink would take now. Little room counts as none, so that the caller waits for
   * EPOLLOUT. That comes once a third of the buffer is free, and under half of the cap is unsent.
   */
  roomInSink(): number {
    const { fd } = this.#sink;
    const cap = this.#sizes.unsentBytes;
    const counters = getOption(fd, C.SOL_SOCKET, C.SO_MEMINFO);
    // A kernel from before SO_MEMINFO leaves the size at 0, and is taken to have room.
    const size = counters.readUInt32LE(4 * C.SK_MEMINFO_SNDBUF) || 2 ** 30;
    const queued = counters.readUInt32LE(4 * C.SK_MEMINFO_WMEM_QUEUED);
    const room = size - queued;
    const unsent = queued < cap / 2 ? queued : unsentBytes(fd);
    if (room < size / 4 || unsent >= cap / 2) return 0;
    // An eighth of the room is left for the kernel's overhead.
    return Math.min(room - (room >> 3), cap - unsent);
  }

  onMoved(bytes: number): void {
    this.#movedBytes += bytes;
    if (this.#movedBytes < FAST_BYTES) return;
    const now = performance.now();
    const isFast = now - this.#countedSince <= FAST_MS;
    this.#movedBytes = 0;
    this.#countedSince = now;
    if (!isFast || this.#sizes === LARGE) return;
    for (const other of withLarge) other.#shrinkIfIdle(now);
    if (withLarge.size < MAX_LARGE) this.#resize(LARGE);
  }

  release(): void {
    withLarge.delete(this);
  }

  /** One with a backlog keeps its place, since shrinking would free none of its memory. */
  #shrinkIfIdle(now: number): void {
    if (now - this.#countedSince > 10 * FAST_MS && unsentBytes(this.#sink.fd) === 0)
      this.#resize(SMALL);
  }

  #resize(sizes: Sizes): void {
    this.#sizes = sizes;
    if (sizes === LARGE) withLarge.add(this);
    else withLarge.delete(this);
    setOption(this.#sink.fd, C.IPPROTO_TCP, C.TCP_NOTSENT_LOWAT, sizes.unsentBytes);
    // Setting a size must not undo a lower maximum that the operator has chosen.
    if (this.#isNearby && maxReceiveBytes > SMALL.receiveBytes) {
      setReceiveBuffer(this.#source.fd, Math.min(sizes.receiveBytes, maxReceiveBytes));
    }
  }
}
