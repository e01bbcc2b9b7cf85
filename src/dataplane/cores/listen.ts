import { once } from 'node:events';
import type { AddressInfo, Server } from 'node:net';
import type { SocketAddress } from '../../model/address.ts';
import type { Acceptor, TcpListenerSocket } from '../tcp/leg.ts';

/** The kernel lowers this to its own maximum. */
const BACKLOG = 65_535;

/** Every core binds and listens this way. */
export async function listenOn(
  server: Server,
  { address, port }: SocketAddress,
  acceptor: Acceptor,
): Promise<TcpListenerSocket> {
  await once(
    server.listen({ host: address, port, backlog: BACKLOG, exclusive: true }),
    'listening',
  );
  server.on('error', (error) => acceptor.onError(error));
  return { port: (server.address() as AddressInfo).port, close: () => void server.close() };
}
