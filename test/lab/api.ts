import { once } from 'node:events';
import type { IncomingMessage } from 'node:http';
import { Agent, request } from 'node:https';
import { text } from 'node:stream/consumers';
import { connect } from 'node:tls';
import type { SocketAddress } from '../../src/model/address.ts';
import { checkPort, type KubeObject, type Network, onCleanup } from '../support/index.ts';

/** Enough of an object to find it. */
export type Reference = Pick<KubeObject, 'apiVersion' | 'kind' | 'metadata'>;

const GROUPS: Record<string, RegExp> = {
  'discovery.k8s.io/v1': /^EndpointSlice$/,
  'coordination.k8s.io/v1': /^Lease$/,
  'rbac.authorization.k8s.io/v1': /Role/,
  'networking.k8s.io/v1': /^NetworkPolicy$/,
  'apps/v1': /^(DaemonSet|Deployment)$/,
};
const CLUSTER_SCOPED = /^(Node|Namespace|Cluster.*|PriorityClass)$/;

export function ref(kind: string, name: string, namespace = 'default'): Reference {
  const apiVersion = Object.keys(GROUPS).find((group) => GROUPS[group]?.test(kind)) ?? 'v1';
  return { apiVersion, kind, metadata: { name, namespace } };
}

function collectionOf({
  apiVersion,
  kind,
  metadata: { namespace = 'default' },
}: Reference): string {
  const root = apiVersion === 'v1' ? '/api/v1' : `/apis/${apiVersion}`;
  const scope = CLUSTER_SCOPED.test(kind) || namespace === '' ? '' : `/namespaces/${namespace}`;
  const plural = kind === 'Endpoints' ? kind : `${kind.replace(/s$/, 'se').replace(/y$/, 'ie')}s`;
  return `${root}${scope}/${plural.toLowerCase()}`;
}

function pathOf(object: Reference): string {
  return `${collectionOf(object)}/${object.metadata.name}`;
}

/** The API server, as its administrator. Rejects with an error that has the HTTP `status`. */
export class Api {
  readonly #agent = new Agent({ keepAlive: true, maxSockets: 16 });
  readonly #at: SocketAddress;
  readonly #token: string;

  constructor(on: Network, at: SocketAddress, ca: string, token: string) {
    this.#at = at;
    this.#token = token;
    const { address: host, port } = at;
    const createConnection = (
      _: unknown,
      done: (error: unknown, socket?: unknown) => void,
    ): void => {
      on.connect({ host, port }, 5000).then(
        (socket) => done(null, connect({ socket, host, ca })),
        done,
      );
    };
    Object.assign(this.#agent, { createConnection });
    onCleanup(() => this.#agent.destroy());
  }

  async request(method: string, path: string, body?: any, type = 'application/json'): Promise<any> {
    for (const { port } of body?.spec?.ports ?? []) checkPort(port);
    const payload = body === undefined ? '' : JSON.stringify(body);
    const outgoing = request({
      host: this.#at.address,
      port: this.#at.port,
      method,
      path,
      agent: this.#agent,
      signal: AbortSignal.timeout(60_000),
      headers: {
        authorization: `Bearer ${this.#token}`,
        'content-type': type,
        'content-length': Buffer.byteLength(payload),
      },
    });
    outgoing.on('error', () => {}).end(payload);
    const response: IncomingMessage = (await once(outgoing, 'response'))[0];
    const [status, answer] = [response.statusCode ?? 0, await text(response)];
    if (status >= 300) {
      throw Object.assign(new Error(`${method} ${path}: ${status} ${answer}`), { status });
    }
    return response.headers['content-type']?.includes('json') ? JSON.parse(answer) : answer;
  }

  /** Creates the objects in order, and returns the last as stored. */
  async create(...objects: (KubeObject | KubeObject[])[]): Promise<any> {
    let stored;
    for (const object of objects.flat()) {
      stored = await this.request('POST', collectionOf(object), object);
    }
    return stored;
  }

  /** Creates or updates, by server-side apply. A field that an earlier `apply` set and this one lacks goes. */
  apply(object: KubeObject): Promise<any> {
    const path = `${pathOf(object)}?fieldManager=lab&force=true`;
    return this.request('PATCH', path, object, 'application/apply-patch+yaml');
  }

  get(object: Reference): Promise<any> {
    return this.request('GET', pathOf(object));
  }

  /** Without a namespace, in all of them. */
  async list(kind: string, { namespace = '', labelSelector = '' } = {}): Promise<any[]> {
    const query = new URLSearchParams({ labelSelector }).toString();
    return (await this.request('GET', `${collectionOf(ref(kind, '', namespace))}?${query}`)).items;
  }

  /** A merge patch: null removes a field, and a list is replaced whole. */
  patch(object: Reference, patch: object): Promise<any> {
    return this.request('PATCH', pathOf(object), patch, 'application/merge-patch+json');
  }

  patchStatus(object: Reference, status: object): Promise<any> {
    const path = `${pathOf(object)}/status`;
    return this.request('PATCH', path, { status }, 'application/merge-patch+json');
  }

  /** A pod with a grace period stays, terminating, since no kubelet finishes the job. */
  delete(object: Reference, gracePeriodSeconds = 0): Promise<any> {
    return this.request('DELETE', pathOf(object), { gracePeriodSeconds });
  }

  /** A token of a service account that exists. */
  async token(account: string, namespace = 'default'): Promise<string> {
    const path = `${pathOf(ref('ServiceAccount', account, namespace))}/token`;
    return (await this.request('POST', path, { spec: {} })).status.token;
  }
}
