import type { SocketAddress } from '../../model/address.ts';
import type { CoreName } from '../../model/relay.ts';
import type { Key } from '../policy/idle-table.ts';
import type { Acceptor, Leg, LegOwner, TcpListenerSocket, TcpCore } from '../tcp/leg.ts';
import type { DatagramOwner, FlowSocket, UdpListenerSocket, UdpCore } from '../udp/sockets.ts';

/**
 * One implementation of socket I/O: splice/, handles/ (named zero-copy) or streams/. A core only
 * moves bytes. Every decision is made in policy/, tcp/ and udp/, and so is the same on all cores.
 */
export interface Core extends TcpCore, UdpCore {
  readonly name: CoreName;
  /** Calls back after the event loop has next polled the sockets. That poll does not block. */
  afterPoll: (callback: () => void) => void;
  /** Set if the core accepts many clients in one turn. libuv accepts one. */
  readonly acceptsInBatches?: true;
  /** Present if the core can dial from a client's address, with IP_TRANSPARENT. */
  readonly transparent?: TransparentCore;
  /** Present if the core can take over a predecessor's sockets. */
  createRestorer?(descriptors: readonly number[]): SocketRestorer;
}

/**
 * Makes sockets whose source address is `client`, which must be of the backend's IP family. They
 * have the client's port too where it is free, and otherwise one that the kernel picks.
 */
interface TransparentCore {
  /** Whether this process has CAP_NET_ADMIN or CAP_NET_RAW. */
  isPermitted(): boolean;
  /** As `TcpCore.dial`. */
  dial(client: SocketAddress, backend: SocketAddress, owner: LegOwner): Leg;
  /** Makes a connected UDP socket, or throws. */
  openFlow(client: SocketAddress, backend: SocketAddress, owner: DatagramOwner): FlowSocket;
}

/**
 * Wraps the descriptors that came from a predecessor in this core's socket objects. `socket` is an
 * index into those descriptors, as in the saved state, and each may be used once.
 */
export interface SocketRestorer {
  /** For a connected TCP socket. */
  leg(socket: number): Leg;
  /** For a socket whose dial is under way. */
  dial(socket: number, owner: LegOwner): Leg;
  listen(socket: number, acceptor: Acceptor): TcpListenerSocket;
  udpListener(socket: number, owner: DatagramOwner): UdpListenerSocket;
  udpFlow(socket: number, owner: DatagramOwner): FlowSocket;
  /** The `senderKey` that this client's datagrams will come with. */
  keyOf(client: SocketAddress): Key;
  /** Closes the descriptors that no method was called for. */
  closeUnused(): void;
}
