import { once } from 'node:events';
import http from 'node:http';
import https from 'node:https';
import type { Duplex } from 'node:stream';
import { connect, type ConnectionOptions } from 'node:tls';
import { urlToHttpOptions } from 'node:url';
import { withDeadline } from '../timing/deadline.ts';
import { codeOf, messageOf } from '../util/errors.ts';

// client-node's agent for HTTP proxies names the proxy in SNI even when that is an address, which
// Node 26 refuses, and leaves the brackets off an IPv6 server.

/** A request's signal does not reach the CONNECT, which would stay open if never answered. */
const TIMEOUT_MS = 10_000;

type Done = (error: Error | null, socket?: Duplex) => void;

async function sendConnect(
  server: URL,
  proxy: URL,
  tls: ConnectionOptions,
  signal: AbortSignal,
): Promise<Duplex> {
  const target = `${server.hostname}:${server.port || (server.protocol === 'https:' ? 443 : 80)}`;
  const { hostname, port, auth } = urlToHttpOptions(proxy);
  const headers: http.OutgoingHttpHeaders = { Host: target };
  if (auth) headers['Proxy-Authorization'] = `Basic ${Buffer.from(auth).toString('base64')}`;
  const options = { ...tls, hostname, port, headers, signal, method: 'CONNECT', path: target };
  const transport = proxy.protocol === 'https:' ? https : http;
  const request = transport.request({ ...options, agent: false }).end();
  const [response, socket] = (await once(request, 'connect')) as [http.IncomingMessage, Duplex];
  if (response.statusCode === 200) return socket;
  socket.destroy();
  throw new Error(`HTTP ${response.statusCode} ${response.statusMessage}`);
}

function proxyError(cause: unknown): Error {
  const error = new Error(`the proxy failed: ${messageOf(cause)}`, { cause });
  return Object.assign(error, { code: codeOf(cause) });
}

/** An agent that reaches `server` by a CONNECT to `proxy`. `tls` is for an HTTPS proxy itself. */
export function connectAgent(server: string, proxy: URL, tls: ConnectionOptions = {}): http.Agent {
  const url = new URL(server);
  const isSecure = url.protocol === 'https:';
  const createConnection = (options: ConnectionOptions, done: Done): void => {
    withDeadline((signal) => sendConnect(url, proxy, tls, signal), { timeoutMs: TIMEOUT_MS }).then(
      (socket) => done(null, isSecure ? connect({ ...options, socket }) : socket),
      (error: unknown) => done(proxyError(error)),
    );
  };
  return Object.assign(new (isSecure ? https : http).Agent(), { createConnection });
}
