import { maxTcpReceiveBuffer } from '../../../host/limits.ts';
import * as C from './abi.ts';
import { getOption, setOption, unsentBytes } from './descriptor.ts';

// Bounds what the kernel holds of a bulk transfer. Left alone, it grows both buffers to the maxima
// of tcp_rmem and tcp_wmem, and a slow reader then pins all of that.

/** Enough for gigabits a second within `NEARBY_RTT_US`. A longer path needs the kernel's tuning. */
const RECEIVE_BUFFER_BYTES = 1024 * 1024;
const NEARBY_RTT_US = 2000;

/** Bytes that are in flight do not count, so this slows no path. */
const MAX_UNSENT_BYTES = 1024 * 1024;

/** Setting a size would undo a lower maximum that the operator has chosen. */
const mayOutgrowCap = maxTcpReceiveBuffer() > RECEIVE_BUFFER_BYTES;

function capReceiveBuffer(fd: number): void {
  const info = getOption(fd, C.IPPROTO_TCP, C.TCP_INFO);
  if (info.readUInt32LE(C.tcp_info.tcpi_min_rtt) > NEARBY_RTT_US) return;
  // The kernel doubles the size. The first call needs CAP_NET_ADMIN, and rmem_max bounds the second.
  if (setOption(fd, C.SOL_SOCKET, C.SO_RCVBUFFORCE, RECEIVE_BUFFER_BYTES / 2) < 0) {
    setOption(fd, C.SOL_SOCKET, C.SO_RCVBUF, RECEIVE_BUFFER_BYTES / 2);
  }
}

/** Call it when a transfer turns bulky, before the first `sendBufferRoom`. */
export function capBuffers(source: number, sink: number): void {
  if (mayOutgrowCap) capReceiveBuffer(source);
  setOption(sink, C.IPPROTO_TCP, C.TCP_NOTSENT_LOWAT, MAX_UNSENT_BYTES);
}

/**
 * How many bytes the socket would take now. Little room counts as none, so that the caller waits
 * for EPOLLOUT. That comes once a third of the buffer is free, and under half of the cap is unsent.
 */
export function sendBufferRoom(fd: number): number {
  const counters = getOption(fd, C.SOL_SOCKET, C.SO_MEMINFO);
  // A kernel from before SO_MEMINFO leaves the size at 0, and is taken to have room.
  const size = counters.readUInt32LE(4 * C.SK_MEMINFO_SNDBUF) || 2 ** 30;
  const queued = counters.readUInt32LE(4 * C.SK_MEMINFO_WMEM_QUEUED);
  const room = size - queued;
  const unsent = queued < MAX_UNSENT_BYTES / 2 ? queued : unsentBytes(fd);
  if (room < size / 4 || unsent >= MAX_UNSENT_BYTES / 2) return 0;
  // An eighth of the room is left for the kernel's overhead.
  return Math.min(room - (room >> 3), MAX_UNSENT_BYTES - unsent);
}
