import type { IncomingMessage } from 'node:http';
import { isLoopback, parseIp } from '../model/address.ts';
import type { Instance } from '../model/instance.ts';
import { withDeadline } from '../timing/deadline.ts';
import { messageOf } from '../util/errors.ts';
import { printable } from '../util/text.ts';
import { type CurrentInstance, checkAlive } from './health.ts';

export interface Reply {
  status: number;
  type: string;
  body: string | Buffer;
}

/** A report can wait for iptables, and a scrape of many Services takes a while. */
const REPLY_DEADLINE = { message: 'timed out; see /healthz', timeoutMs: 20_000 };

export const ROUTES = ['/healthz', '/readyz', '/metrics', '/status'] as const;
type Handlers = Record<(typeof ROUTES)[number], () => Promise<Reply>>;

function text(status: number, line: string): Reply {
  return { status, type: 'text/plain; charset=utf-8', body: `${printable(line)}\n` };
}

/** Requests that come while a reply is being made share it, so a flood costs one reply at a time. */
function shared(make: () => Promise<Reply>): () => Promise<Reply> {
  let pending: Promise<Reply> | undefined;
  return () =>
    (pending ??= withDeadline(make, REPLY_DEADLINE).finally(() => {
      pending = undefined;
    }));
}

/**
 * Like `shared`, but requests that come meanwhile share the next reply. So a client that has just
 * seen a port answer is never told of the time before.
 */
function sharedFresh(make: () => Promise<Reply>): () => Promise<Reply> {
  let current: Promise<unknown> = Promise.resolve();
  let next: Promise<Reply> | undefined;
  function begin(): Promise<Reply> {
    next = undefined;
    const reply = make();
    current = reply.catch(() => {});
    return reply;
  }
  return () => withDeadline(() => (next ??= current.then(begin)), REPLY_DEADLINE);
}

function handlersFor(instance: Instance): Handlers {
  return {
    '/healthz': shared(() => checkAlive(instance).then(() => text(200, 'ok'))),
    '/readyz': async () => {
      if (instance.isReady()) return text(200, 'ok');
      const why = instance.heldBack();
      if (why !== undefined) return text(503, `not ready: ${why.message} Next: ${why.next}`);
      return text(503, `not ready: ${instance.sourceHealth().error ?? 'starting or stopping'}`);
    },
    '/metrics': shared(async () => {
      // prom-client takes memory, so an instance that nobody scrapes never loads it.
      const { renderMetrics } = await import('./metrics.ts');
      const metrics = await renderMetrics(instance);
      return { status: 200, type: metrics.contentType, body: Buffer.from(metrics.text) };
    }),
    '/status': sharedFresh(async () => {
      const body = Buffer.from(`${JSON.stringify(await instance.report())}\n`);
      return { status: 200, type: 'application/json', body };
    }),
  };
}

/**
 * Guards against DNS rebinding: a web page can point its own name at 127.0.0.1 and then read from
 * it. So besides a loopback client, the Host header must be an IP address or localhost.
 */
function isLocal({ socket, headers }: IncomingMessage): boolean {
  const host = (headers.host ?? 'localhost').replace(/:\d+$/, '').replace(/^\[(.*)\]$/, '$1');
  const direct = host.toLowerCase() === 'localhost' || parseIp(host) !== undefined;
  return direct && isLoopback(parseIp(socket.remoteAddress ?? '') ?? '');
}

/** Answers a request to the admin listener. Never rejects. */
export function createRouter(
  current: CurrentInstance,
): (request: IncomingMessage) => Promise<Reply> {
  let handlers: Handlers | undefined;
  return async (request) => {
    if (request.method !== 'GET' && request.method !== 'HEAD') return text(405, 'use GET or HEAD');
    const route = ROUTES.find((path) => path === request.url?.split('?')[0]);
    if (route === undefined) return text(404, `not found; svclb serves ${ROUTES.join(', ')}`);
    if (route === '/status' && !isLocal(request)) {
      return text(403, '/status is only for loopback clients that ask for localhost or an address');
    }
    const instance = current();
    if (instance === undefined) return text(503, 'starting');
    handlers ??= handlersFor(instance);
    return handlers[route]().catch((error: unknown) => text(503, messageOf(error)));
  };
}
