import type { Socket } from 'node:dgram';
import type { SocketAddress } from '../../../model/address.ts';
import type { TransferableSocket } from '../../saved.ts';
import {
  type DatagramOwner,
  type DatagramSink,
  type FlowSocket,
  LISTENER_SEND_BUFFER_BYTES,
  type UdpListenerSocket,
} from '../../udp/sockets.ts';
import { udpHandleOf } from '../node-handles.ts';
import * as C from './abi.ts';
import * as batch from './batch.ts';
import {
  addressOf,
  EAGAIN,
  lastError,
  receiveDrops,
  setOption,
  takeDescriptor,
} from './descriptor.ts';
import { errno, libc } from './libc.ts';
import { forgetBeforeClose, onBatchEnd, unwatch, watch, type Watcher } from './poller.ts';
import { decodeAddress, encodeAddress, keyOf } from './sockaddr.ts';

/**
 * Asking for the kernel's drop counter costs a system call, so it is done only after a read that
 * suggests that the receive queue overflowed: a full batch, or this many bytes.
 */
const OVERFLOW_BYTES = 32 * 1024;

/** Clock reading shared by one batch, to save a call for each socket. */
let batchTime: number | undefined;

function endBatch(): void {
  batchTime = undefined;
  batch.flush();
}

onBatchEnd(endBatch);

/** The splice core's UDP socket, for a listener or a flow. It reads and writes through batch.ts. */
export class SpliceUdpSocket implements UdpListenerSocket, FlowSocket, TransferableSocket, Watcher {
  /** -1 after the close, so that a late call cannot hit a reused descriptor. */
  #fd: number;
  readonly #owner: DatagramOwner;
  readonly #isListener: boolean;
  #isPaused = false;
  /** Events are edge-triggered, so this stays set until a read shows that nothing is left. */
  #isReadable = false;
  #countedDrops = 0;

  /** If it throws, it has closed the descriptor. */
  constructor(fd: number, owner: DatagramOwner, isListener: boolean) {
    this.#fd = fd;
    this.#owner = owner;
    this.#isListener = isListener;
    // Asks for each datagram's DSCP and ECN bits. The option of the other family has no effect.
    setOption(fd, C.IPPROTO_IP, C.IP_RECVTOS, 1);
    setOption(fd, C.IPPROTO_IPV6, C.IPV6_RECVTCLASS, 1);
    try {
      watch(fd, C.EPOLLIN, this);
    } catch (error) {
      libc.close(fd);
      throw error;
    }
  }

  /** For a predecessor's socket, whose drops so far are not ours to count. */
  ignoreEarlierDrops(): this {
    this.#countedDrops = receiveDrops(this.#fd);
    return this;
  }

  get transferable(): TransferableSocket {
    return this;
  }

  share(): number {
    return this.#fd;
  }

  detach(): void {
    unwatch(this.#fd);
  }

  sender(): SocketAddress {
    return decodeAddress(batch.currentSlot().name);
  }

  replyPath(client: SocketAddress): DatagramSink {
    return new ReplyPath(this, encodeAddress(client));
  }

  localAddress(): SocketAddress | undefined {
    return addressOf(this.#fd, 'local');
  }

  send(data: Buffer, length: number, to?: Buffer): void {
    batch.send(this.#fd, data, length, to, this.#owner);
  }

  pause(): void {
    this.#isPaused = true;
  }

  resume(): void {
    this.#isPaused = false;
    this.#read();
  }

  close(): void {
    batch.sendQueued();
    forgetBeforeClose(this.#fd);
    libc.close(this.#fd);
    this.#fd = -1;
  }

  onEvents(): void {
    this.#isReadable = true;
    this.#read();
  }

  #read(): void {
    let errors = 0;
    while (this.#isReadable && !this.#isPaused && this.#fd >= 0) {
      const room = batch.makeRoom();
      const count = batch.receive(this.#fd);
      if (count >= 0) {
        this.#isReadable = count === room;
        if (this.#deliver(count) >= OVERFLOW_BYTES || count === room) this.#countDrops();
      } else if (errno() === EAGAIN) {
        this.#isReadable = false;
      } else {
        // An ICMP error is reported once, ahead of the waiting datagrams, so read again after one
        // error. Stop at the second: another ICMP error raises a new event, and any other error
        // might repeat for ever.
        this.#isReadable = ++errors === 1;
        this.#owner.onError(lastError('recvmmsg'));
      }
    }
  }

  /** Passes the datagrams just read to the owner, and returns their total length. */
  #deliver(count: number): number {
    const now = (batchTime ??= performance.now());
    let total = 0;
    for (let left = count; left > 0; left--) {
      const { data, name, receivedLength } = batch.nextReceived();
      this.#owner.onDatagram(data, receivedLength, now, this.#isListener ? keyOf(name) : 0);
      total += receivedLength;
    }
    return total;
  }

  #countDrops(): void {
    if (this.#fd < 0) return;
    const drops = receiveDrops(this.#fd);
    if (drops !== this.#countedDrops) this.#owner.onDrops((drops - this.#countedDrops) >>> 0);
    this.#countedDrops = drops;
  }
}

/** Sends to one client from the listener's socket. */
class ReplyPath implements DatagramSink {
  readonly #listener: SpliceUdpSocket;
  readonly #client: Buffer;

  constructor(listener: SpliceUdpSocket, client: Buffer) {
    this.#listener = listener;
    this.#client = client;
  }

  send(data: Buffer, length: number): void {
    this.#listener.send(data, length, this.#client);
  }
}

export function adoptListener(bound: Socket, owner: DatagramOwner): UdpListenerSocket {
  const fd = takeDescriptor(udpHandleOf(bound).fd, bound);
  // With CAP_NET_ADMIN this goes past net.core.wmem_max. Without, it changes nothing.
  setOption(fd, C.SOL_SOCKET, C.SO_SNDBUFFORCE, LISTENER_SEND_BUFFER_BYTES);
  return new SpliceUdpSocket(fd, owner, true);
}
