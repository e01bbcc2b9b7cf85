export interface Ranked {
  count: number;
  /** Its index in `Ranking.items`, while `count` is above 0. */
  rank: number;
}

/** Keeps items sorted by a count that changes by one at a time, so that the largest is at hand. */
export class Ranking<Item extends Ranked> {
  /** Those whose count is above 0, the largest first. */
  readonly items: Item[] = [];

  increment(item: Item): void {
    if (item.count === 0) item.rank = this.items.push(item) - 1;
    else this.#swap(item, this.#countAbove(item.count));
    item.count++;
  }

  decrement(item: Item): void {
    this.#swap(item, this.#countAbove(item.count - 1) - 1);
    if (--item.count === 0) this.items.pop();
  }

  /** How many items have a greater count. */
  #countAbove(count: number): number {
    let low = 0;
    for (let high = this.items.length; low < high;) {
      const middle = (low + high) >> 1;
      if ((this.items[middle]?.count ?? 0) > count) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  #swap(item: Item, rank: number): void {
    const other = this.items[rank] ?? item;
    this.items[item.rank] = other;
    this.items[rank] = item;
    other.rank = item.rank;
    item.rank = rank;
  }
}
