import { type Ranked, Ranking } from './ranking.ts';

// Who holds how many connections, or how many flows: each Service, and each client within it. At a
// limit, this decides who gives one up.

/** A connection or flow, as a node of its client's LRU list. */
export interface Held<Self> {
  older: Self | undefined;
  newer: Self | undefined;
}

/** What one client holds of one Service. */
export class ClientUsage<Item extends Held<Item>> implements Ranked {
  count = 0;
  rank = 0;
  readonly service: ServiceUsage<Item>;
  readonly key: string;
  /** The longest idle. Follow `newer` for the rest. */
  oldest: Item | undefined;
  #newest: Item | undefined;

  constructor(service: ServiceUsage<Item>, key: string) {
    this.service = service;
    this.key = key;
  }

  add(item: Item): void {
    this.#append(item);
    this.service.onAdded(this);
  }

  remove(item: Item): void {
    this.#unlink(item);
    item.older = item.newer = undefined;
    this.service.onRemoved(this);
  }

  /** Marks the item as just used. */
  touch(item: Item): void {
    // Neither the newest nor a removed item has a `newer`.
    if (item.newer === undefined) return;
    this.#unlink(item);
    this.#append(item);
  }

  #append(item: Item): void {
    item.older = this.#newest;
    item.newer = undefined;
    if (this.#newest) this.#newest.newer = item;
    else this.oldest = item;
    this.#newest = item;
  }

  #unlink({ older, newer }: Item): void {
    if (older) older.newer = newer;
    else this.oldest = newer;
    if (newer) newer.older = older;
    else this.#newest = older;
  }
}

/** What all the clients of one Service hold. */
export class ServiceUsage<Item extends Held<Item>> implements Ranked {
  count = 0;
  rank = 0;
  readonly #services: Ranking<ServiceUsage<Item>>;
  readonly #clients = new Ranking<ClientUsage<Item>>();
  /** Only the clients that hold something. */
  readonly #byKey = new Map<string, ClientUsage<Item>>();

  /** `services` ranks this Service among the others. */
  constructor(services: Ranking<ServiceUsage<Item>>) {
    this.#services = services;
  }

  of(key: string): ClientUsage<Item> {
    return this.#byKey.get(key) ?? new ClientUsage(this, key);
  }

  /** At this Service's own limit: the client that must give way to one that holds `count`. */
  clientToEvict(count: number): ClientUsage<Item> | undefined {
    const [largest] = this.#clients.items;
    return largest && mustGiveWay(largest, count) ? largest : undefined;
  }

  /** At the process's limit: the client of any Service that must give way to one of ours. */
  anyClientToEvict(count: number): ClientUsage<Item> | undefined {
    const services = this.#services.items;
    const [largest] = services;
    if (largest && mustGiveWay(largest, this.count)) return largest.#clients.items[0];
    let found = this.clientToEvict(count);
    // Only from Services that hold more, or a flood of new addresses could strip a small one.
    for (const service of services) {
      if (service.count <= this.count + 1) break;
      const client = service.clientToEvict(count);
      if (client && client.count > (found?.count ?? 0)) found = client;
    }
    return found;
  }

  /** This and `onRemoved` are called only by `ClientUsage`, to keep the counts. */
  onAdded(client: ClientUsage<Item>): void {
    if (client.count === 0) this.#byKey.set(client.key, client);
    this.#clients.increment(client);
    this.#services.increment(this);
  }

  onRemoved(client: ClientUsage<Item>): void {
    this.#clients.decrement(client);
    this.#services.decrement(this);
    if (client.count === 0) this.#byKey.delete(client.key);
  }
}

/** The margin keeps two holders of a similar size from evicting each other by turns. */
function mustGiveWay(holder: Ranked, newcomerCount: number): boolean {
  return holder.count >= 2 * newcomerCount + 2;
}
