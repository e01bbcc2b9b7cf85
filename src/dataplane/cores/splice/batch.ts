import type { DatagramOwner } from '../../udp/sockets.ts';
import {
  cmsghdr,
  iovec,
  IP_TOS,
  IPPROTO_IP,
  IPPROTO_IPV6,
  IPV6_TCLASS,
  mmsghdr,
  msghdr,
  sockaddr_in6,
} from './abi.ts';
import { errno, libc, NULL, pointerTo } from './libc.ts';

// Batched UDP I/O. recvmmsg(2) puts each datagram in a slot, and sendmmsg(2) sends it from the same
// slot once all the events of one epoll_wait(2) have been handled. So a datagram is never copied,
// and a receiver on this host is woken once for the batch.

const SLOTS = 64;

/** Room for the largest datagram. A page is resident only once a datagram has reached it. */
const SLOT_BYTES = 65_536;

/** sockaddr_in6, rounded up so that each one is aligned. */
const NAME_BYTES = 32;

/** A control message that holds an int, with its padding. */
const CMSG_BYTES = cmsghdr.size + 8;
/** A socket skips the control message of the other family, so a marked datagram is sent with both. */
const TRAFFIC_CLASS_OPTIONS = [
  { level: IPPROTO_IP, type: IP_TOS },
  { level: IPPROTO_IPV6, type: IPV6_TCLASS },
];
const CONTROL_BYTES = TRAFFIC_CLASS_OPTIONS.length * CMSG_BYTES;

const controls = new DataView(new ArrayBuffer(SLOTS * CONTROL_BYTES));
const payloads = Buffer.allocUnsafeSlow(SLOTS * SLOT_BYTES);
const names = Buffer.alloc(SLOTS * NAME_BYTES);
const vectors = new DataView(new ArrayBuffer(SLOTS * iovec.size));
const headers = new DataView(new ArrayBuffer(SLOTS * mmsghdr.size));

/** One `struct mmsghdr`, with the memory that it points to. */
class Slot {
  readonly data: Buffer;
  /** The sender's `struct sockaddr`, and later the receiver's. */
  readonly name: Buffer;
  readonly pointer: bigint;
  /** The socket to send it on, or -1. */
  fd = -1;
  /** Who is told if the kernel refuses the datagram. */
  owner: DatagramOwner | undefined;
  readonly #dataPointer: bigint;
  readonly #header: number;
  readonly #vector: number;
  readonly #control: number;
  /** Whether write(2) can send it: it has no address and no mark. */
  #isPlain = false;

  constructor(index: number) {
    this.data = payloads.subarray(index * SLOT_BYTES, (index + 1) * SLOT_BYTES);
    this.name = names.subarray(index * NAME_BYTES, (index + 1) * NAME_BYTES);
    this.#header = index * mmsghdr.size + mmsghdr.msg_hdr;
    this.#vector = index * iovec.size;
    this.#control = index * CONTROL_BYTES;
    this.pointer = pointerTo(headers) + BigInt(this.#header);
    this.#dataPointer = pointerTo(this.data);
    const vectorPointer = pointerTo(vectors) + BigInt(this.#vector);
    vectors.setBigUint64(this.#vector + iovec.iov_base, this.#dataPointer, true);
    headers.setBigUint64(this.#header + msghdr.msg_name, pointerTo(this.name), true);
    headers.setBigUint64(this.#header + msghdr.msg_iov, vectorPointer, true);
    headers.setBigUint64(this.#header + msghdr.msg_iovlen, 1n, true);
    const controlPointer = pointerTo(controls) + BigInt(this.#control);
    headers.setBigUint64(this.#header + msghdr.msg_control, controlPointer, true);
    this.clear();
  }

  get receivedLength(): number {
    return headers.getUint32(this.#header + mmsghdr.msg_len, true);
  }

  /** Makes it ready to send, with the traffic class (DSCP and ECN) that it was received with. */
  prepare(length: number, to: Buffer | undefined): void {
    // The class is the only control message that we ask for.
    const trafficClass = controls.getUint8(this.#control + cmsghdr.size);
    if (trafficClass !== 0) this.#mark(trafficClass);
    if (to) this.name.set(to);
    this.#setLengths(length, to?.length ?? 0, trafficClass === 0 ? 0 : CONTROL_BYTES);
    this.#isPlain = to === undefined && trafficClass === 0;
  }

  #mark(trafficClass: number): void {
    let at = this.#control;
    for (const { level, type } of TRAFFIC_CLASS_OPTIONS) {
      controls.setUint32(at + cmsghdr.cmsg_len, cmsghdr.size + 4, true);
      controls.setInt32(at + cmsghdr.cmsg_level, level, true);
      controls.setInt32(at + cmsghdr.cmsg_type, type, true);
      controls.setInt32(at + cmsghdr.size, trafficClass, true);
      at += CMSG_BYTES;
    }
  }

  #setLengths(data: number, name: number, control: number): void {
    vectors.setUint32(this.#vector + iovec.iov_len, data, true);
    headers.setUint32(this.#header + msghdr.msg_namelen, name, true);
    headers.setUint32(this.#header + msghdr.msg_controllen, control, true);
  }

  /** Sends `count` slots from this one on. Returns how many were sent, or -1 with errno set. */
  sendRun(count: number): number {
    if (count > 1 || !this.#isPlain) return libc.sendmmsg(this.fd, this.pointer, count, 0);
    // One datagram on a connected socket is the usual case, and write(2) is cheaper.
    const length = vectors.getBigUint64(this.#vector + iovec.iov_len, true);
    return libc.write(this.fd, this.#dataPointer, length) < 0 ? -1 : 1;
  }

  /** Makes it ready to receive. */
  clear(): void {
    this.fd = -1;
    this.owner = undefined;
    controls.setUint8(this.#control + cmsghdr.size, 0);
    this.#setLengths(SLOT_BYTES, sockaddr_in6.size, CONTROL_BYTES);
  }
}

const slots = Array.from({ length: SLOTS }, (_, index) => new Slot(index));
/** Slots below `used` hold datagrams. Those below `delivered` have been passed to `onDatagram`. */
let used = 0;
let delivered = 0;

function slotAt(index: number): Slot {
  const slot = slots[index];
  if (slot === undefined) throw new RangeError(`there is no slot ${index}`);
  return slot;
}

/**
 * Sends what is queued, without freeing the slots. Consecutive datagrams on a socket take one call.
 */
export function sendQueued(): void {
  for (let start = 0; start < delivered;) {
    const first = slotAt(start);
    const { fd, owner } = first;
    let end = start + 1;
    while (end < delivered && slotAt(end).fd === fd) end++;
    const sent = fd < 0 ? end - start : first.sendRun(end - start);
    // The kernel's buffer is the only queue, so a datagram that it refuses is lost.
    if (sent <= 0) owner?.onDrops(1, sent < 0 ? -errno() : undefined);
    for (end = start + Math.max(sent, 1); start < end; start++) slotAt(start).fd = -1;
  }
}

/** Sends what is queued, and frees every slot. Do not call it during an `onDatagram`. */
export function flush(): void {
  sendQueued();
  for (let index = 0; index < used; index++) slotAt(index).clear();
  used = delivered = 0;
}

/** Flushes if few slots are free. Returns how many datagrams the next `receive` can take. */
export function makeRoom(): number {
  if (used > SLOTS - SLOTS / 4) flush();
  return SLOTS - used;
}

/**
 * Returns how many datagrams were read, or -1 with errno set. Call `nextReceived` once for each.
 */
export function receive(fd: number): number {
  const count = libc.recvmmsg(fd, slotAt(used).pointer, SLOTS - used, 0, NULL);
  if (count > 0) used += count;
  return count;
}

export function nextReceived(): Slot {
  return slotAt(delivered++);
}

/** The slot that `nextReceived` gave last. */
export function currentSlot(): Slot {
  return slotAt(delivered - 1);
}

/**
 * Sends a datagram. `to` is a `struct sockaddr`, or undefined on a connected socket. If `data` is
 * the datagram being delivered, it is queued in its slot until the batch ends. Any other data is
 * copied into a slot and sent at once.
 */
export function send(
  fd: number,
  data: Buffer,
  length: number,
  to: Buffer | undefined,
  owner: DatagramOwner,
): void {
  const isInSlot = delivered > 0 && data === currentSlot().data;
  if (!isInSlot) {
    flush();
    used = delivered = 1;
    data.copy(currentSlot().data, 0, 0, length);
  }
  const slot = currentSlot();
  slot.fd = fd;
  slot.owner = owner;
  slot.prepare(length, to);
  if (!isInSlot) flush();
}
