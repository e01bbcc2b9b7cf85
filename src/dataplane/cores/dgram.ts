import type { Socket } from 'node:dgram';
import type { SocketAddress } from '../../model/address.ts';
import {
  connectUdp,
  type DatagramOwner,
  type DatagramSink,
  type FlowSocket,
  type UdpListenerSocket,
  type UdpCore,
} from '../udp/sockets.ts';
import { Outbox, type Sender } from './outbox.ts';

// UDP for the zero-copy and streams cores, which both receive through node:dgram. They differ only
// in how they send and pause, which each passes to `dgramCore`.

export type OnDrop = (errno?: number) => void;

/**
 * `to` is undefined on a connected socket. `onDrop` is called if the kernel refuses the datagram.
 */
export type Send = (
  socket: Socket,
  datagram: Buffer,
  to: SocketAddress | undefined,
  onDrop: OnDrop,
) => void;

export const plainSend: Send = (socket, datagram, to, onDrop) => {
  const onSent = (error: NodeJS.ErrnoException | null): void => {
    if (error) onDrop(error.errno);
  };
  if (to) socket.send(datagram, to.port, to.address, onSent);
  else socket.send(datagram, onSent);
};

/**
 * Once the kernel's send buffer is full, this many datagrams wait in libuv and the rest are
 * dropped.
 */
const MAX_QUEUED_REPLIES = 64;
const MAX_QUEUED_PER_FLOW = 1;

interface Methods {
  send: Send;
  setReceiving(socket: Socket, isOn: boolean): void;
}

const outbox = new Outbox();

/** What a listener's socket and a flow's socket have in common. */
class DgramSocket {
  protected readonly socket: Socket;
  readonly #owner: DatagramOwner;
  readonly #methods: Methods;
  #isClosed = false;
  readonly #onDrop: OnDrop;

  constructor(socket: Socket, owner: DatagramOwner, methods: Methods) {
    this.socket = socket.on('error', (error) => owner.onError(error));
    this.#owner = owner;
    this.#methods = methods;
    this.#onDrop = (errno) => owner.onDrops(1, errno);
  }

  transmitTo(datagram: Buffer, to: SocketAddress | undefined, maxQueued: number): void {
    if (this.socket.getSendQueueCount() >= maxQueued) return this.#onDrop();
    try {
      this.#methods.send(this.socket, datagram, to, this.#onDrop);
    } catch (error) {
      this.#owner.onError(error);
    }
  }

  pause(): void {
    if (!this.#isClosed) this.#methods.setReceiving(this.socket, false);
  }

  resume(): void {
    if (!this.#isClosed) this.#methods.setReceiving(this.socket, true);
  }

  close(): void {
    this.#isClosed = true;
    outbox.flush();
    this.socket.close();
  }
}

/** Sends to one client from the listener's socket. */
class ReplyPath implements DatagramSink, Sender {
  readonly #listener: DgramSocket;
  readonly #client: SocketAddress;

  constructor(listener: DgramSocket, client: SocketAddress) {
    this.#listener = listener;
    this.#client = client;
  }

  send(datagram: Buffer): void {
    outbox.add(this, datagram);
  }

  transmit(datagram: Buffer): void {
    this.#listener.transmitTo(datagram, this.#client, MAX_QUEUED_REPLIES);
  }
}

/** A bound socket, which tells its clients apart by address and port. */
class DgramListener extends DgramSocket implements UdpListenerSocket {
  #sender: SocketAddress = { address: '', port: 0 };

  constructor(socket: Socket, owner: DatagramOwner, methods: Methods) {
    super(socket, owner, methods);
    socket.on('message', (datagram, sender) => {
      this.#sender = sender;
      owner.onDatagram(datagram, datagram.length, outbox.now, `${sender.address} ${sender.port}`);
    });
  }

  sender(): SocketAddress {
    return this.#sender;
  }

  replyPath(client: SocketAddress): DatagramSink {
    return new ReplyPath(this, client);
  }
}

/** A socket that is connected to one backend. */
class DgramFlow extends DgramSocket implements FlowSocket, Sender {
  constructor(socket: Socket, owner: DatagramOwner, methods: Methods) {
    super(socket, owner, methods);
    socket.on('message', (datagram) => owner.onDatagram(datagram, datagram.length, outbox.now, 0));
  }

  localAddress(): SocketAddress {
    return this.socket.address();
  }

  send(datagram: Buffer): void {
    outbox.add(this, datagram);
  }

  transmit(datagram: Buffer): void {
    this.transmitTo(datagram, undefined, MAX_QUEUED_PER_FLOW);
  }
}

/**
 * `makeSend` is called once, with the first listener, from which it may discover Node's internals.
 * Without `setReceiving`, sockets cannot be paused.
 */
export function dgramCore(
  makeSend: (sample: Socket) => Send,
  setReceiving: Methods['setReceiving'] = () => {},
): UdpCore {
  const methods: Methods = { send: plainSend, setReceiving };
  let hasMadeSend = false;
  return {
    adoptListener(socket, owner) {
      if (!hasMadeSend) methods.send = makeSend(socket);
      hasMadeSend = true;
      return new DgramListener(socket, owner, methods);
    },
    openFlow: async (backend, owner) => new DgramFlow(await connectUdp(backend), owner, methods),
  };
}
