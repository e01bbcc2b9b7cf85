import { once } from 'node:events';
import type { Duplex } from 'node:stream';
import type { MessagePort } from 'node:worker_threads';
import type { ClientOptions } from 'ws';
import { type ConnectOptions, connectOptionsCache } from '../kube/connect-options.ts';
import type { Credentials } from '../kube/credentials.ts';
import type { Backend } from '../model/relay.ts';
import { DeadlineError, withDeadline } from '../timing/deadline.ts';
import type { Logger } from '../util/log.ts';
import { Connector } from './connector.ts';
import { credentialsClient } from './credentials.ts';
import { asTunnelError, TunnelError } from './failure.ts';
import { PROTOCOL, Tunnel } from './tunnel.ts';

export interface TunnelTiming {
  /** From the start of a dial until the pod has accepted. */
  openTimeoutMs: number;
}

const TIMING: TunnelTiming = { openTimeoutMs: 15_000 };
const KEEPALIVE_MS = 30_000;

/** A container runtime sends 32 KiB at a time. */
const MAX_MESSAGE_BYTES = 1024 * 1024;

function urlOf(server: string, { tunnel = '', port }: Backend): string {
  const [namespace, pod] = tunnel.split('/').map(encodeURIComponent);
  return `${server}/api/v1/namespaces/${namespace}/pods/${pod}/portforward?ports=${port}`;
}

async function openTunnel(
  credentials: Credentials,
  options: ConnectOptions,
  backend: Backend,
  timing: TunnelTiming,
  connector: Connector | undefined,
): Promise<Tunnel> {
  // Loaded here so that a node, which dials its pods, does not pay for it.
  const { WebSocket } = await import('ws');
  const socket = new WebSocket(urlOf(credentials.server, backend), PROTOCOL, {
    // The types of ws give checkServerIdentity a boolean result, where Node wants an error or none.
    ...(options as ClientOptions),
    createConnection: connector && (() => connector.connect()),
    // Node takes a list for a repeated header, though the types of ws do not say so.
    headers: { ...(credentials.headers as Record<string, string>), 'User-Agent': 'svclb' },
    perMessageDeflate: false,
    maxPayload: MAX_MESSAGE_BYTES,
  });
  const tunnel = new Tunnel(socket);
  socket.on('upgrade', (response) => response.socket.setKeepAlive(true, KEEPALIVE_MS));
  try {
    await withDeadline(() => once(tunnel, 'connect'), { timeoutMs: timing.openTimeoutMs });
    return tunnel;
  } catch (error) {
    const failure = error instanceof DeadlineError ? new TunnelError(error.message) : error;
    // After a timeout, the wait for `connect` still listens, and takes this error.
    tunnel.destroy(asTunnelError(failure));
    throw failure;
  }
}

function logFailure(log: Logger, { tunnel: pod, port }: Backend, error: TunnelError): void {
  // This is how most connections end whose client closes first.
  if (error.kind === 'half-close') log.debug({ pod, port }, `port-forward ended: ${error.message}`);
  else log.warn({ pod, port }, `port-forward failed: ${error.message}`);
}

/**
 * In the relay thread. A dial resolves once the pod has accepted, and the caller then owns the stream.
 * Each connection has a WebSocket of its own, so that one that fails or stalls harms no other.
 * A failed dial is the caller's to log. Every later failure is logged here, so `log` must be rate-limited.
 */
export function createTunnelDialer(
  port: MessagePort,
  log: Logger,
  overrides: Partial<TunnelTiming> = {},
): (backend: Backend) => Promise<Duplex> {
  const timing = { ...TIMING, ...overrides };
  const getCredentials = credentialsClient(port);
  const connectOptionsFor = connectOptionsCache();
  let connector: Connector | undefined;

  const attempt = async (backend: Backend, refused: boolean): Promise<Tunnel> => {
    const credentials = await getCredentials({ refused });
    const options = await connectOptionsFor(credentials);
    if (connector?.options !== options) {
      // A TLS session is authenticated by the old client certificate.
      const isDirectTls = options.secureContext !== undefined && options.agent === undefined;
      connector = isDirectTls ? new Connector(credentials.server, options) : undefined;
    }
    return openTunnel(credentials, options, backend, timing, connector);
  };

  const open = async (backend: Backend): Promise<Tunnel> => {
    try {
      return await attempt(backend, false);
    } catch (error) {
      if (asTunnelError(error).kind !== 'unauthorized') throw error;
      return attempt(backend, true);
    }
  };

  return async (backend) =>
    (await open(backend)).on('error', (error) => {
      // Any other error is the owner's own, passed to destroy().
      if (error instanceof TunnelError) logFailure(log, backend, error);
    });
}
