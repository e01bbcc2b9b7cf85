import { messageOf } from '../util/errors.ts';
import type { Core, SocketRestorer } from './cores/core.ts';
import type { Listeners } from './listeners/listeners.ts';
import type { LivePort } from './policy/live-service.ts';
import type { Policy } from './policy/policy.ts';
import type { Services } from './policy/services.ts';
import type { SavedListener, SavedState } from './saved.ts';
import type { TcpRelay } from './tcp/tcp-relay.ts';
import { restoreUdpListener } from './udp/udp-relay.ts';

interface DataPlaneParts {
  core: Core;
  services: Services;
  listeners: Listeners;
  tcp: TcpRelay;
  policy: Policy;
}

async function restoreListener(
  saved: SavedListener,
  port: LivePort,
  sockets: SocketRestorer,
  { core, listeners, tcp, policy }: DataPlaneParts,
): Promise<void> {
  try {
    await listeners.restore(saved.key, (frontend) =>
      port.stats.protocol === 'TCP'
        ? tcp.restoreListener(saved.socket, frontend, sockets)
        : restoreUdpListener(saved, port, frontend, { sockets, core, policy }),
    );
  } catch (error) {
    const fields = { listener: saved.key, cause: messageOf(error) };
    policy.log.warn(fields, "the predecessor's listener cannot be used, and will be bound anew");
  }
}

/**
 * The successor's side of a hand-over: rebuilds the predecessor's state around its sockets. Every
 * TCP connection is resumed, even if its Service is not in our plan. Listeners, UDP flows and
 * session affinity are kept only where our plan would keep them.
 */
export async function restoreState(
  state: SavedState,
  sockets: SocketRestorer,
  parts: DataPlaneParts,
): Promise<void> {
  const { services, listeners, tcp, policy } = parts;
  const now = performance.now();
  const ports = state.ports.map((saved) => ({ saved, port: services.getOrCreatePort(saved) }));
  for (const { saved, port } of ports) {
    for (const { client, backend, idleMs } of saved.affinity) {
      policy.balancer.restoreAffinity(port, { client, backend, usedAt: now - idleMs });
    }
    for (const connection of saved.connections) {
      // A connection that is still dialling needs its listener's pool in case it has to retry.
      const frontend =
        connection.kind === 'dialling' ? listeners.get(connection.listener) : undefined;
      tcp.restoreConnection(connection, port, frontend, sockets);
    }
  }
  for (const { saved, port } of ports) {
    for (const listener of saved.listeners) await restoreListener(listener, port, sockets, parts);
  }
  sockets.closeUnused();
  for (const holdOff of state.holdOffs) listeners.get(holdOff.key)?.restoreHoldOff(holdOff, now);
}
