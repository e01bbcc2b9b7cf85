import http, { type IncomingMessage } from 'node:http';
import https from 'node:https';
import { join } from 'node:path';
import { withDeadline } from '../timing/deadline.ts';
import { codeOf } from '../util/errors.ts';
import { parseJson } from '../util/json.ts';
import { readBounded } from '../util/streams.ts';
import { connectOptionsCache } from './connect-options.ts';
import { type Credentials, CredentialStore } from './credentials.ts';
import { ApiError } from './errors.ts';
import { pluginError } from './exec-plugin.ts';
import { readInputFile } from './input-file.ts';
import {
  chooseTarget,
  type ConfigChoice,
  currentContext,
  SERVICE_ACCOUNT_DIR,
} from './kubeconfig.ts';

const REQUEST_TIMEOUT_MS = 15_000;
/** Less than a tunnel's dial may take, so that the dial fails with the true cause. */
const CREDENTIALS_TIMEOUT_MS = 8000;
const IDLE_CONNECTION_MS = 25_000;
/** Room for a burst of status writes, each of which would otherwise cost a TLS handshake. */
const MAX_IDLE_CONNECTIONS = 16;
const MAX_BODY_MIB = 32;
const MAX_ERROR_BODY_MIB = 1;

export type Method = 'GET' | 'POST' | 'PUT' | 'PATCH' | 'DELETE';
export type Query = Record<string, string | number | boolean | undefined>;

export interface RequestOptions {
  /** Entries that are undefined are left out. */
  query?: Query;
  /** Sent as JSON. */
  body?: unknown;
  /** Default: a merge patch for PATCH, else plain JSON. */
  contentType?: string;
  signal?: AbortSignal;
  /** For the whole exchange. Default: 15 s. */
  timeoutMs?: number;
}

interface Call extends RequestOptions {
  method: Method;
  path: string;
  /** A watch gets a new connection: what broke the last watch may have broken the pooled ones too. */
  pooled: boolean;
}

function urlOf(server: string, { path, query = {} }: Call): URL {
  const url = new URL(server + path);
  for (const [name, value] of Object.entries(query)) {
    if (value !== undefined) url.searchParams.set(name, String(value));
  }
  return url;
}

async function errorFromResponse(response: IncomingMessage): Promise<ApiError> {
  const text = await readBounded(response, MAX_ERROR_BODY_MIB).then(String, () => '');
  const { statusCode = 0, headers } = response;
  return new ApiError(statusCode, parseJson(text) ?? text, headers['retry-after']);
}

/** Requests to one API server. */
export class KubeClient {
  /** The pod's own namespace, when we run in one. */
  readonly podNamespace: string | undefined;
  /** The namespace of a name that has none, as kubectl would have chosen it when we started. */
  readonly namespace: string;
  readonly #choice: ConfigChoice;
  readonly #store: CredentialStore;
  readonly #connectOptionsFor = connectOptionsCache();
  #pool: http.Agent | undefined;
  #poolCredentials: Credentials | undefined;

  private constructor(
    choice: ConfigChoice,
    store: CredentialStore,
    podNamespace: string | undefined,
  ) {
    this.#choice = choice;
    this.#store = store;
    this.podNamespace = podNamespace;
    this.namespace = store.target.namespace ?? podNamespace ?? 'default';
  }

  /** Reads the kubeconfig or the service account, and sends nothing. Rejects with an `InputError`. */
  static async open(choice: ConfigChoice): Promise<KubeClient> {
    const store = await CredentialStore.open(await chooseTarget(choice));
    const file = join(choice.serviceAccountDir ?? SERVICE_ACCOUNT_DIR, 'namespace');
    const namespace = await readInputFile(file, 1).catch(() => '');
    return new KubeClient(choice, store, namespace.trim() || undefined);
  }

  get server(): string {
    return this.#store.target.cluster.server;
  }

  /** In PEM. Undefined where the system's authorities are trusted, or none is checked. */
  get certificateAuthority(): string | undefined {
    return this.#store.certificateAuthority;
  }

  /** For messages: the server, and the proxy on the way to it. */
  get route(): string {
    const { server, proxyUrl } = this.#store.target.cluster;
    return proxyUrl === undefined
      ? server
      : `${server} through the proxy ${new URL(proxyUrl).host}`;
  }

  get context(): string {
    return this.#store.target.context;
  }

  /** The kubeconfig's current context, if `kubectl config use-context` has changed it from ours. */
  async otherContext(): Promise<string | undefined> {
    const current = await currentContext(this.#choice);
    return current === this.context ? undefined : current;
  }

  /** Waits for credentials, under the credential plugin's time limit and not a request's. */
  async logIn(): Promise<void> {
    await this.#store.get();
  }

  /** For a connection made elsewhere, such as a WebSocket. Pass `refused` after a 401. */
  credentials({ refused = false } = {}): Promise<Credentials> {
    return this.#withTimeout({ timeoutMs: CREDENTIALS_TIMEOUT_MS }, async () => {
      if (refused) this.#store.reject(await this.#store.get());
      return this.#store.get();
    });
  }

  /** Resolves with the parsed answer. Rejects with an `ApiError` unless the status is 2xx. */
  request<T = unknown>(method: Method, path: string, options: RequestOptions = {}): Promise<T> {
    return this.#withTimeout(options, async (signal) => {
      const response = await this.#call({ ...options, method, path, signal, pooled: true });
      const body = parseJson(String(await readBounded(response, MAX_BODY_MIB)) || '{}');
      if (body === undefined) throw new Error('the answer is not JSON');
      return body as T;
    });
  }

  /** Resolves once the headers are in. The caller owns the response, and must end it. */
  stream(path: string, options: RequestOptions): Promise<IncomingMessage> {
    return this.#withTimeout(options, (signal) =>
      this.#call({ ...options, method: 'GET', path, signal, pooled: false }),
    );
  }

  async #withTimeout<T>(
    options: RequestOptions,
    work: (signal: AbortSignal) => Promise<T>,
  ): Promise<T> {
    try {
      const { signal, timeoutMs = REQUEST_TIMEOUT_MS } = options;
      return await withDeadline(work, { signal, timeoutMs });
    } catch (error) {
      const plugin = this.#store.runningPlugin;
      if (plugin !== undefined && codeOf(error) === 'ETIMEDOUT') {
        throw pluginError(plugin, "is still running; finish its login, as svclb's stderr may ask");
      }
      if (!(error instanceof ApiError) && !options.signal?.aborted) {
        // The kubeconfig may now name another address, and the idle connections may be dead too.
        this.#store.invalidate();
        this.#poolCredentials = undefined;
      }
      throw error;
    }
  }

  async #call(call: Call): Promise<IncomingMessage> {
    const credentials = await this.#store.get();
    let response = await this.#send(credentials, call);
    if (response.statusCode === 401) {
      const refusal = await errorFromResponse(response);
      this.#store.reject(credentials);
      const renewed = await this.#store.get();
      if (renewed === credentials) throw refusal;
      response = await this.#send(renewed, call);
    }
    const { statusCode = 0 } = response;
    if (statusCode < 200 || statusCode > 299) throw await errorFromResponse(response);
    return response;
  }

  async #send(credentials: Credentials, call: Call): Promise<IncomingMessage> {
    const { server, headers } = credentials;
    const { agent: proxyAgent, ...tls } = await this.#connectOptionsFor(credentials);
    const { method, signal, body, pooled } = call;
    const url = urlOf(server, call);
    const transport = url.protocol === 'https:' ? https : http;
    const agent = proxyAgent ?? (pooled && this.#poolFor(credentials, transport.Agent));
    const json = method === 'PATCH' ? 'application/merge-patch+json' : 'application/json';
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      const request = transport.request(url, { ...tls, method, headers, agent, signal }, resolve);
      request.setHeader('Accept', 'application/json').setHeader('User-Agent', 'svclb');
      let answered = false;
      request.once('response', () => (answered = true));
      request.on('error', (error) => {
        // The server may close an idle keep-alive connection just as we reuse it.
        const stale = !answered && request.reusedSocket && codeOf(error) === 'ECONNRESET';
        if (stale) resolve(this.#send(credentials, { ...call, pooled: false }));
        else reject(error);
      });
      if (body === undefined) {
        request.end();
        return;
      }
      const payload = Buffer.from(JSON.stringify(body));
      request.setHeader('Content-Type', call.contentType ?? json);
      request.setHeader('Content-Length', payload.length).end(payload);
    });
  }

  /** A pool that is replaced closes its connections as they go idle. */
  #poolFor(credentials: Credentials, Agent: typeof http.Agent): http.Agent {
    if (this.#pool === undefined || this.#poolCredentials !== credentials) {
      this.#pool = new Agent({
        keepAlive: true,
        maxFreeSockets: MAX_IDLE_CONNECTIONS,
        timeout: IDLE_CONNECTION_MS,
      });
      this.#poolCredentials = credentials;
    }
    return this.#pool;
  }
}
