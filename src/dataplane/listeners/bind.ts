import { connect } from 'node:net';
import { setImmediate } from 'node:timers/promises';
import { familyOf, type Protocol, type SocketAddress } from '../../model/address.ts';
import type { BindFailure } from '../../model/relay.ts';
import { codeOf, messageOf } from '../../util/errors.ts';
import type { TransferableSocket, SavedFlow, Saver } from '../saved.ts';

// Binding a listener's address without taking clients from another program.

/** A bound TCP or UDP listening socket, as far as listeners/ needs to know it. */
export interface BoundSocket {
  /** Frees the port before it returns. */
  close(): void;
  /** Called when a new plan has replaced the listener's pool. */
  onPoolChanged?(): void;
  /** Present if the socket can be handed over to a successor. */
  readonly transferable?: TransferableSocket;
  /** UDP only: the listener's flows, for a hand-over. */
  saveFlows?(saver: Saver): SavedFlow[];
}

export function bindFailure(error: unknown): BindFailure {
  const code = codeOf(error) ?? messageOf(error);
  if (code === 'EADDRINUSE') return { kind: 'busy' };
  if (code === 'EACCES' || code === 'EPERM') return { kind: 'denied' };
  if (code === 'EADDRNOTAVAIL' || code === 'EAFNOSUPPORT') return { kind: 'no-address' };
  return { kind: 'failed', code };
}

/**
 * Linux refuses to bind a specific address while another program listens on the wildcard address of
 * that port. The BSDs allow it for TCP, and Windows for UDP too, and we would then take that
 * program's clients. On those systems we first try to bind the wildcard, which fails with
 * EADDRINUSE if another program has it.
 */
export async function bindWithoutShadowing(
  bind: (address: SocketAddress) => Promise<BoundSocket>,
  { address, port }: SocketAddress,
  protocol: Protocol,
  platform: NodeJS.Platform = process.platform,
): Promise<BoundSocket> {
  if (platform === 'win32' || (platform !== 'linux' && protocol === 'TCP')) {
    // A socket on :: usually takes IPv4 clients as well.
    for (const wildcard of familyOf(address) === 'IPv4' ? ['0.0.0.0', '::'] : ['::']) {
      try {
        (await bind({ address: wildcard, port })).close();
      } catch (error) {
        if (codeOf(error) === 'EADDRINUSE') throw error;
      }
    }
  }
  return bind({ address, port });
}

/**
 * Rejects if this TCP port could not be bound. It never listens, so it takes no client, and a
 * daemon with SO_REUSEADDR can bind the port at the same moment. UDP has no such test: to try a UDP
 * port is to take it for an instant.
 *
 * Node has no bare bind(). connect() with a localPort binds first, so this dials port 0 of the same
 * address, where nothing can listen, to test for EADDRINUSE.
 */
export async function testTcpBind({ address, port }: SocketAddress): Promise<void> {
  const socket = connect({ host: address, port: 0, localAddress: address, localPort: port });
  socket.on('error', () => {});
  await setImmediate();
  const error: NodeJS.ErrnoException | null = socket.errored;
  socket.destroy();
  if (error?.syscall === 'bind') throw error;
}
