import type { Socket as UdpSocket } from 'node:dgram';

// Finds the undocumented native handle inside one of Node's sockets. Looking does no harm on any
// Node, and a core's self-test shows whether the result works.

/** Of a net.Socket or a net.Server. */
export function tcpHandleOf(socketOrServer: object): { readonly fd: number } {
  return (socketOrServer as { _handle: { fd: number } })._handle;
}

let stateKey: symbol | undefined;

/** The socket must be open. */
export function udpHandleOf(socket: UdpSocket): { readonly fd: number } {
  stateKey ??= Object.getOwnPropertySymbols(socket).find(
    (symbol) => symbol.description === 'state symbol',
  );
  if (stateKey === undefined) throw new Error('node:dgram does not keep its handles as expected');
  return (Reflect.get(socket, stateKey) as { handle: { fd: number } }).handle;
}
