import { createSocket, type Socket, type SocketOptions } from 'node:dgram';
import { once } from 'node:events';
import { familyOf, type SocketAddress } from '../../model/address.ts';
import type { Key } from '../policy/idle-table.ts';
import type { TransferableSocket } from '../saved.ts';

// The interface between udp/, which keeps the flows, and cores/, which move their datagrams.
// node:dgram binds the listeners here, and a core then adopts them.

/** Receives a UDP socket's events. */
export interface DatagramOwner {
  /**
   * The datagram is the first `length` bytes of `data`, which is valid only during the call.
   * On a listener, `senderKey` is the same for all datagrams from one address and port.
   */
  onDatagram(data: Buffer, length: number, now: number, senderKey: Key): void;
  /** A receive error. On a flow's connected socket, that is how an ICMP error arrives. */
  onError(error: unknown): void;
  /** Datagrams were lost to a full queue, or to a send error, whose negative `errno` is given. */
  onDrops(count: number, errno?: number): void;
}

export interface DatagramSink {
  /**
   * `data` is either the buffer that `onDatagram` was given, or a Buffer of exactly `length` bytes.
   */
  send(data: Buffer, length: number): void;
}

export interface UdpSocket {
  /** Present if the socket can be handed over to a successor. */
  readonly transferable?: TransferableSocket;
  /** Stops reading, if the core can. Datagrams that were already read are still delivered. */
  pause(): void;
  resume(): void;
  /** Datagrams that were given to `send` still go out first. */
  close(): void;
}

export interface UdpListenerSocket extends UdpSocket {
  /** The sender of the current datagram. Valid only during `onDatagram`. */
  sender(): SocketAddress;
  /** Returns a sink that sends to this client from the listener's address. */
  replyPath(client: SocketAddress): DatagramSink;
}

export interface FlowSocket extends UdpSocket, DatagramSink {
  /** Calls getsockname(2). */
  localAddress(): SocketAddress | undefined;
}

/** The UDP half of a core. */
export interface UdpCore {
  /** Takes ownership of the socket. */
  adoptListener(bound: Socket, owner: DatagramOwner): UdpListenerSocket;
  /** Makes a socket that is connected to the backend, at once if the core can. */
  openFlow(backend: SocketAddress, owner: DatagramOwner): FlowSocket | Promise<FlowSocket>;
}

/** Every address here is an IP already. Node's own lookup would cost a tick for each datagram. */
const lookup: SocketOptions['lookup'] = (address, family, callback) =>
  callback(null, address, Number(family));

/**
 * Replies to a client that does not answer ARP wait in the kernel and count against the listener's
 * send buffer, up to `unres_qlen_bytes` for each client. One such client could fill a buffer of the
 * default size, and replies to all the others would be dropped.
 */
export const LISTENER_SEND_BUFFER_BYTES = 4 * 1024 * 1024;
/** Room for the largest datagram, which macOS does not give by default. */
const FLOW_SEND_BUFFER_BYTES = process.platform === 'linux' ? undefined : 128 * 1024;
const LISTENER_RECEIVE_BUFFER_BYTES = 4 * 1024 * 1024;
export const FLOW_RECEIVE_BUFFER_BYTES = 1024 * 1024;

function createUdpSocket(address: string): Socket {
  return createSocket({ type: familyOf(address) === 'IPv4' ? 'udp4' : 'udp6', lookup });
}

/** Lets a burst wait in the kernel while the thread is busy. */
function enlargeBuffers(socket: Socket, receiveBytes: number, sendBytes: number | undefined): void {
  try {
    if (sendBytes !== undefined) socket.setSendBufferSize(sendBytes);
    socket.setRecvBufferSize(receiveBytes);
  } catch {
    // Linux lowers a size to its maximum. Other systems refuse it and keep their default.
  }
}

export async function bindUdp({ address, port }: SocketAddress): Promise<Socket> {
  const socket = createUdpSocket(address);
  try {
    const listening = once(socket, 'listening');
    socket.bind({ address, port, exclusive: true });
    await listening;
  } catch (error) {
    socket.close();
    throw error;
  }
  enlargeBuffers(socket, LISTENER_RECEIVE_BUFFER_BYTES, LISTENER_SEND_BUFFER_BYTES);
  return socket;
}

/** Finishes within one turn of the event loop, since nothing is looked up or sent. */
export function connectUdp({ address, port }: SocketAddress): Promise<Socket> {
  return new Promise((resolve, reject) => {
    const socket = createUdpSocket(address);
    const fail = (error: Error): void => {
      socket.close();
      reject(error);
    };
    // Binds first, because a socket whose implicit bind failed can no longer be closed.
    socket.on('error', fail).bind({ port: 0, exclusive: true }, () => {
      socket.connect(port, address, (error?: Error) => {
        if (error) return fail(error);
        enlargeBuffers(
          socket.off('error', fail),
          FLOW_RECEIVE_BUFFER_BYTES,
          FLOW_SEND_BUFFER_BYTES,
        );
        resolve(socket);
      });
    });
  });
}
