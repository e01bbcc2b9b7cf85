export type Key = string | number;

/** A node of a partition's doubly linked LRU list. */
export interface Entry<T> {
  readonly key: Key;
  readonly value: T;
  usedAt: number;
  older: Entry<T> | undefined;
  newer: Entry<T> | undefined;
}

/** What one owner has in the table. */
interface Share<T> {
  size: number;
  partitions: Set<Partition<T>>;
}

/**
 * An LRU table with idle timeouts, used for UDP flows and for session affinity. Entries live in
 * `Partition`s, and each partition has an owner, which is a Service. Eviction goes by owner, so
 * that one Service cannot push out the others. `onRemove` is called once for each entry that
 * leaves, whatever the cause.
 */
export class IdleTable<T> {
  size = 0;
  /** Only owners and partitions that hold something, so that a sweep at rest costs nothing. */
  readonly #shares = new Map<object, Share<T>>();
  readonly #onRemove: ((value: T) => void) | undefined;

  constructor(onRemove?: (value: T) => void) {
    this.#onRemove = onRemove;
  }

  expire(now: number): void {
    for (const { partitions } of this.#shares.values()) {
      for (const partition of partitions) {
        while (partition.oldest && now - partition.oldest.usedAt >= partition.idleMs) {
          partition.remove(partition.oldest);
        }
      }
    }
  }

  /** The owner that has the most entries. A tie goes to `requester`. */
  largestOwner(requester: object): object {
    let largest = requester;
    for (const [owner, { size }] of this.#shares) {
      if (size > (this.#shares.get(largest)?.size ?? 0)) largest = owner;
    }
    return largest;
  }

  /** The owner's longest idle entry, if it has any. */
  idlestOf(owner: object): T | undefined {
    return this.#idlestPartition(owner)?.oldest?.value;
  }

  /** Removes the longest idle entry of the `largestOwner`. */
  evictFromLargest(requester: object): T | undefined {
    const idlest = this.#idlestPartition(this.largestOwner(requester));
    const entry = idlest?.oldest;
    if (entry) idlest.remove(entry);
    return entry?.value;
  }

  #idlestPartition(owner: object): Partition<T> | undefined {
    let idlest: Partition<T> | undefined;
    for (const partition of this.#shares.get(owner)?.partitions ?? []) {
      if (idlest === undefined || partition.idleSince < idlest.idleSince) idlest = partition;
    }
    return idlest;
  }

  /** Looks at every entry. Returns whether any was removed. */
  removeWhere(matches: (value: T) => boolean): boolean {
    const before = this.size;
    for (const { partitions } of this.#shares.values()) {
      for (const partition of partitions) partition.removeWhere(matches);
    }
    return this.size < before;
  }

  /** This and `onRemoved` are called only by `Partition`, to keep the totals. */
  onAdded(partition: Partition<T>): void {
    let share = this.#shares.get(partition.owner);
    if (share === undefined) {
      share = { size: 0, partitions: new Set() };
      this.#shares.set(partition.owner, share);
    }
    share.partitions.add(partition);
    share.size++;
    this.size++;
  }

  onRemoved(partition: Partition<T>, value: T): void {
    const share = this.#shares.get(partition.owner);
    if (partition.oldest === undefined) share?.partitions.delete(partition);
    if (share && --share.size === 0) this.#shares.delete(partition.owner);
    this.size--;
    this.#onRemove?.(value);
  }
}

type Table<T> = Pick<IdleTable<T>, 'onAdded' | 'onRemoved'>;

/** A part of an `IdleTable` with its own keys and idle timeout, such as one listener's flows. */
export class Partition<T> {
  readonly owner: object;
  idleMs: number;
  oldest: Entry<T> | undefined;
  #newest: Entry<T> | undefined;
  readonly #entries = new Map<Key, Entry<T>>();
  readonly #table: Table<T>;

  constructor(table: Table<T>, owner: object, idleMs: number) {
    this.#table = table;
    this.owner = owner;
    this.idleMs = idleMs;
  }

  get idleSince(): number {
    return this.oldest?.usedAt ?? Infinity;
  }

  /** The longest idle first. */
  *entries(): Generator<Entry<T>> {
    for (let entry = this.oldest; entry; entry = entry.newer) yield entry;
  }

  get(key: Key): Entry<T> | undefined {
    return this.#entries.get(key);
  }

  /** The key must not be in the partition. */
  add(key: Key, value: T, now: number): Entry<T> {
    const entry = { key, value, usedAt: now, older: undefined, newer: undefined };
    this.#entries.set(key, entry);
    this.#append(entry);
    this.#table.onAdded(this);
    return entry;
  }

  /** Marks the entry as just used. */
  touch(entry: Entry<T>, now: number): void {
    entry.usedAt = now;
    if (entry === this.#newest) return;
    this.#unlink(entry);
    this.#append(entry);
  }

  remove(entry: Entry<T>): void {
    if (this.#entries.get(entry.key) !== entry) return;
    this.#entries.delete(entry.key);
    this.#unlink(entry);
    this.#table.onRemoved(this, entry.value);
  }

  removeWhere(matches: (value: T) => boolean): void {
    for (const entry of this.#entries.values()) {
      if (matches(entry.value)) this.remove(entry);
    }
  }

  clear(): void {
    this.removeWhere(() => true);
  }

  #append(entry: Entry<T>): void {
    entry.older = this.#newest;
    entry.newer = undefined;
    if (this.#newest) this.#newest.newer = entry;
    else this.oldest = entry;
    this.#newest = entry;
  }

  #unlink({ older, newer }: Entry<T>): void {
    if (older) older.newer = newer;
    else this.oldest = newer;
    if (newer) newer.older = older;
    else this.#newest = older;
  }
}
