import { constants } from 'node:os';
import * as C from '../dataplane/cores/splice/abi.ts';
import { EAGAIN, lastError, peerUser } from '../dataplane/cores/splice/descriptor.ts';
import { errno, libc, pointerTo } from '../dataplane/cores/splice/libc.ts';
import { unwatch, watch, yieldSoon } from '../dataplane/cores/splice/poller.ts';
import { withDeadline } from '../timing/deadline.ts';
import { STEP_TIMEOUT_MS } from './format.ts';

const { EINTR } = constants.errno;

/** The kernel's SCM_MAX_FD. */
const DESCRIPTORS_PER_MESSAGE = 253;

const TIMED_OUT = `the other process was silent for ${STEP_TIMEOUT_MS / 1000} s`;

/** A `struct msghdr` that carries one byte and, as SCM_RIGHTS, a batch of descriptors. */
class RightsMessage {
  readonly #byte = Buffer.alloc(1);
  readonly #vector = Buffer.alloc(C.iovec.size);
  readonly #control = Buffer.alloc(C.cmsghdr.size + 4 * (DESCRIPTORS_PER_MESSAGE + 1));
  readonly #header = Buffer.alloc(C.msghdr.size);
  readonly pointer = pointerTo(this.#header);

  constructor() {
    this.#vector.writeBigUInt64LE(pointerTo(this.#byte), C.iovec.iov_base);
    this.#vector.writeUInt32LE(1, C.iovec.iov_len);
    this.#header.writeBigUInt64LE(pointerTo(this.#vector), C.msghdr.msg_iov);
    this.#header.writeUInt32LE(1, C.msghdr.msg_iovlen);
    this.#header.writeBigUInt64LE(pointerTo(this.#control), C.msghdr.msg_control);
  }

  fill(descriptors: readonly number[]): void {
    const length = C.cmsghdr.size + 4 * descriptors.length;
    this.#header.writeUInt32LE(length, C.msghdr.msg_controllen);
    this.#control.writeUInt32LE(length, C.cmsghdr.cmsg_len);
    this.#control.writeInt32LE(C.SOL_SOCKET, C.cmsghdr.cmsg_level);
    this.#control.writeInt32LE(C.SCM_RIGHTS, C.cmsghdr.cmsg_type);
    descriptors.forEach((fd, at) => this.#control.writeInt32LE(fd, C.cmsghdr.size + 4 * at));
  }

  clear(): void {
    this.#control.fill(0);
    this.#header.writeUInt32LE(this.#control.length, C.msghdr.msg_controllen);
  }

  get descriptors(): number[] {
    const isRights = this.#control.readInt32LE(C.cmsghdr.cmsg_type) === C.SCM_RIGHTS;
    const bytes = isRights ? this.#control.readUInt32LE(C.cmsghdr.cmsg_len) - C.cmsghdr.size : 0;
    const fdAt = (_: unknown, at: number): number =>
      this.#control.readInt32LE(C.cmsghdr.size + 4 * at);
    return Array.from({ length: bytes / 4 }, fdAt);
  }

  get isTruncated(): boolean {
    return (this.#header.readInt32LE(C.msghdr.msg_flags) & C.MSG_CTRUNC) !== 0;
  }
}

/**
 * The Unix socket between two svclb processes, which the main thread has connected and will close.
 * The methods block the relay thread, so that no byte is relayed while its state is on the way.
 * Each throws if the other process has gone or stays silent.
 */
export class Channel {
  readonly #fd: number;
  readonly #rights = new RightsMessage();

  /** Throws unless SO_PEERCRED shows that the other process runs as the same user. */
  constructor(fd: number) {
    const uid = peerUser(fd);
    if (uid !== process.geteuid?.()) throw new Error(`the other process belongs to user ${uid}`);
    this.#fd = fd;
  }

  /** Waits for data or end of file. Unlike the other methods, it lets the thread go on relaying. */
  whenReadable(): Promise<void> {
    const readable = (): Promise<void> =>
      new Promise((resolve) => {
        const onEvents = (): void => {
          resolve();
          yieldSoon();
        };
        watch(this.#fd, C.EPOLLIN, { onEvents });
      });
    const deadline = { timeoutMs: STEP_TIMEOUT_MS, message: TIMED_OUT };
    return withDeadline(readable, deadline).finally(() => unwatch(this.#fd));
  }

  write(bytes: Buffer): void {
    for (let done = 0; done < bytes.length;) {
      const [pointer, length] = [pointerTo(bytes) + BigInt(done), BigInt(bytes.length - done)];
      done += this.#call(C.POLLOUT, () => libc.write(this.#fd, pointer, length));
    }
  }

  read(length: number): Buffer {
    const bytes = Buffer.allocUnsafeSlow(length);
    for (let done = 0; done < length;) {
      const [pointer, rest] = [pointerTo(bytes) + BigInt(done), BigInt(length - done)];
      done += this.#call(C.POLLIN, () => libc.read(this.#fd, pointer, rest));
    }
    return bytes;
  }

  writeCount(count: number): void {
    const bytes = Buffer.alloc(4);
    bytes.writeUInt32LE(count);
    this.write(bytes);
  }

  readCount(): number {
    return this.read(4).readUInt32LE();
  }

  sendDescriptors(descriptors: readonly number[]): void {
    for (let done = 0; done < descriptors.length; done += DESCRIPTORS_PER_MESSAGE) {
      this.#rights.fill(descriptors.slice(done, done + DESCRIPTORS_PER_MESSAGE));
      this.#call(C.POLLOUT, () => libc.sendmsg(this.#fd, this.#rights.pointer, 0));
    }
  }

  /** Adds them to `into` as they come, so that the caller can close them if this throws. */
  receiveDescriptors(count: number, into: number[]): void {
    const rights = this.#rights;
    while (into.length < count) {
      rights.clear();
      this.#call(C.POLLIN, () => libc.recvmsg(this.#fd, rights.pointer, C.MSG_CMSG_CLOEXEC));
      into.push(...rights.descriptors);
      if (rights.isTruncated) throw new Error('the successor has run out of descriptors');
    }
  }

  /**
   * Grows the kernel's descriptor table once, by duplicating a descriptor to a high number. Left to
   * itself the table doubles step by step, and each step waits for an RCU grace period.
   */
  reserveDescriptors(count: number): void {
    const fd = libc.fcntl(this.#fd, C.F_DUPFD_CLOEXEC, this.#fd + count);
    if (fd >= 0) libc.close(fd);
  }

  /**
   * Waits for the successor's one-byte acknowledgement, and returns whether it came. The answer is
   * final: after shutdown(SHUT_RD) a late write fails with EPIPE, and an earlier one is queued here.
   */
  awaitAcknowledgement(): boolean {
    this.#poll(C.POLLIN);
    libc.shutdown(this.#fd, C.SHUT_RD);
    const byte = Buffer.alloc(1);
    return libc.read(this.#fd, pointerTo(byte), BigInt(byte.length)) === 1;
  }

  /** Waits until the other process has closed its end, or the time is up. */
  awaitClose(timeoutMs: number): void {
    this.#poll(0, timeoutMs);
  }

  /** Makes a non-blocking system call block: on EAGAIN it polls for `readiness` and tries again. */
  #call(readiness: number, call: () => number): number {
    for (;;) {
      const result = call();
      if (result > 0) return result;
      if (result === 0) throw new Error('the other process closed the socket');
      if (errno() !== EAGAIN) throw lastError('the socket between the processes failed with');
      if (!this.#poll(readiness)) throw new Error(TIMED_OUT);
    }
  }

  /** Returns false at the timeout. */
  #poll(events: number, timeoutMs = STEP_TIMEOUT_MS): boolean {
    const request = Buffer.alloc(C.pollfd.size);
    request.writeInt32LE(this.#fd, C.pollfd.fd);
    request.writeInt16LE(events, C.pollfd.events);
    for (;;) {
      const ready = libc.poll(pointerTo(request), 1n, timeoutMs);
      if (ready >= 0 || errno() !== EINTR) return request.readInt16LE(C.pollfd.revents) !== 0;
    }
  }
}
