import { NO_OWNER } from '../../tcp/leg.ts';
import type { SocketRestorer } from '../core.ts';
import * as C from './abi.ts';
import { SpliceLeg } from './leg.ts';
import { libc } from './libc.ts';
import { SpliceListener } from './listener.ts';
import type { Pipes } from './pipes.ts';
import { encodeAddress, keyOf } from './sockaddr.ts';
import { SpliceUdpSocket } from './udp.ts';

/** The splice core's `SocketRestorer`. It owns each descriptor until a socket object takes it. */
export function createSpliceRestorer(descriptors: readonly number[], pipes: Pipes): SocketRestorer {
  const unused = new Set(descriptors);
  function take(socket: number): number {
    const fd = descriptors[socket] ?? -1;
    if (!unused.delete(fd)) throw new Error(`the message names socket ${socket} wrongly`);
    return fd;
  }
  return {
    leg: (socket) => new SpliceLeg(NO_OWNER, pipes).restore(take(socket)),
    dial(socket, owner) {
      const leg = new SpliceLeg(owner, pipes).restore(take(socket));
      leg.awaitConnect();
      return leg;
    },
    listen(socket, acceptor) {
      const listener = new SpliceListener(take(socket), acceptor, pipes);
      // The predecessor may not have closed its copy yet.
      listener.share();
      return listener;
    },
    udpListener: (socket, owner) =>
      new SpliceUdpSocket(take(socket), owner, true).ignoreEarlierDrops(),
    udpFlow: (socket, owner) =>
      new SpliceUdpSocket(take(socket), owner, false).ignoreEarlierDrops(),
    keyOf: (client) => keyOf(encodeAddress(client)),
    closeUnused() {
      for (const fd of unused) {
        // The predecessor may not have closed its copy yet. shutdown(2) stops a TCP listener for
        // both.
        libc.shutdown(fd, C.SHUT_RD);
        libc.close(fd);
      }
      unused.clear();
    },
  };
}
