import { familyOf, LOOPBACK, type Protocol, socketKey } from '../../model/address.ts';
import {
  type Backend,
  backendOf,
  type Listener,
  type Pool,
  type SharedBackend,
} from '../../model/relay.ts';
import { addressSetOf } from './address-set.ts';
import { DialHistory } from './dial-failures.ts';
import { Health } from './health.ts';
import { TimeWaitEstimator } from './port-pressure.ts';
import type { LivePort } from './services.ts';

/**
 * A backend of one Service port, with its health and counters. It is made when it is first
 * considered for a client, and lasts as long as the plan lists it.
 */
export class LiveBackend {
  /** Its address and port, as the plan gives them. */
  readonly spec: Backend;
  /** The `socketKey` that a dial reaches, to detect loops. Empty for a backend behind a tunnel. */
  readonly destinationKey: string;
  /** Its connections or flows, including those still dialling. */
  openCount = 0;
  readonly health = new Health();
  readonly dialHistory = new DialHistory();
  readonly timeWaits = new TimeWaitEstimator();

  constructor(backend: Backend, protocol: Protocol) {
    // A dial to the wildcard address arrives on loopback.
    const isWildcard = backend.address === '0.0.0.0' || backend.address === '::';
    const address = isWildcard ? LOOPBACK[familyOf(backend.address)] : backend.address;
    const direct = socketKey({ address, port: backend.port }, protocol);
    this.spec = backend;
    this.destinationKey = backend.tunnel === undefined ? direct : '';
  }
}

function keyOf({ address, tunnel = '' }: Omit<Backend, 'port'>, portIndex: number): string {
  return `${address} ${tunnel} ${portIndex}`;
}

/**
 * Turns a Service's lists of backends into sets, for fast membership tests. A list that many ports
 * share is indexed once.
 */
export class BackendIndexes {
  readonly #byList = new Map<readonly SharedBackend[], { id: number; keys: Set<string> }>();
  readonly #unionSizes = new Map<string, number>();

  keysOf(list: readonly SharedBackend[]): ReadonlySet<string> {
    return this.#index(list).keys;
  }

  /** How many different backends the lists of one port hold. */
  unionSize(lists: (readonly SharedBackend[])[]): number {
    const indexes = lists.map((list) => this.#index(list));
    const ids = indexes.map(({ id }) => id).join();
    const size =
      this.#unionSizes.get(ids) ?? new Set(indexes.flatMap(({ keys }) => [...keys])).size;
    this.#unionSizes.set(ids, size);
    return size;
  }

  #index(list: readonly SharedBackend[]): { id: number; keys: Set<string> } {
    const index = this.#byList.get(list) ?? {
      id: this.#byList.size,
      keys: new Set(list.map((backend) => keyOf(backend, backend.portIndex))),
    };
    this.#byList.set(list, index);
    return index;
  }
}

/**
 * A pool of the current plan: some listeners, and the backends that their clients are relayed to.
 * Its `LiveBackend`s are made on demand, so making a pool takes constant time.
 */
export class LivePool {
  /** The Service's port with its counters, not a port number. */
  readonly port: LivePort;
  /** Where the search for a backend starts next. */
  cursor: number;
  readonly #spec: Pool;
  readonly #backendKeys: ReadonlySet<string>;
  readonly #drainingKeys: ReadonlySet<string>;
  /** A cache for `backendAt`, by position in the pool. */
  #backends: Map<number, LiveBackend> | undefined;

  constructor(port: LivePort, spec: Pool, indexes: BackendIndexes, cursor: number) {
    this.port = port;
    this.cursor = cursor;
    this.#spec = spec;
    this.#backendKeys = indexes.keysOf(spec.backends);
    this.#drainingKeys = indexes.keysOf(spec.drainingBackends);
  }

  get listeners(): readonly Listener[] {
    return this.#spec.listeners;
  }

  get udpIdleTimeoutMs(): number {
    return this.#spec.udpIdleTimeoutMs;
  }

  /** How many backends take new clients. */
  get size(): number {
    return this.#spec.backends.length;
  }

  backendAt(position: number): LiveBackend | undefined {
    this.#backends ??= new Map();
    const known = this.#backends.get(position);
    const shared = this.#spec.backends[position];
    if (known || !shared) return known;
    const live = this.port.liveBackend(backendOf(shared, this.#spec));
    this.#backends.set(position, live);
    return live;
  }

  /** Whether the backend's allowed clients include this one. */
  admits({ address }: Pick<Backend, 'address'>, client: string): boolean {
    const allowed = this.#spec.allowedClients?.[address];
    return allowed === undefined || addressSetOf(allowed).has(client);
  }

  /** Whether there are backends, and none of them admits the client. */
  denies(client: string): boolean {
    const { allowedClients, backends } = this.#spec;
    if (allowedClients === undefined || backends.length === 0) return false;
    return !backends.some((backend) => this.admits(backend, client));
  }

  /** Whether the backend takes new clients of this pool. */
  isActive(live: LiveBackend): boolean {
    return this.#backendKeys.has(this.#keyOf(live.spec));
  }

  /** A draining backend takes no new clients, but keeps the flows that it has. */
  isActiveOrDraining(live: LiveBackend): boolean {
    return this.isActive(live) || this.#drainingKeys.has(this.#keyOf(live.spec));
  }

  #keyOf(backend: Backend): string {
    return keyOf(backend, this.#spec.targetPorts.indexOf(backend.port));
  }
}
