import { isMapped, toGroups } from '../../model/address.ts';
import { parseCidr } from '../../model/cidr.ts';
import { cached } from '../../util/collections.ts';

/** IPv6 addresses are numbered after all of IPv4, so that one sorted list holds both families. */
const FIRST_IPV6 = 1n << 32n;

function numberOf(groups: readonly number[]): bigint {
  const value = groups.reduce((sum, group) => (sum << 16n) | BigInt(group), 0n);
  return groups.length === 2 ? value : FIRST_IPV6 + value;
}

/**
 * A list of CIDRs, indexed so that judging a client takes a binary search. It gives the same
 * answers as `inRanges`.
 */
export class AddressSet {
  /** Sorted and disjoint. `end` is the first address after the range. */
  readonly #ranges: { start: bigint; end: bigint }[] = [];

  constructor(cidrs: readonly string[]) {
    const ranges = cidrs
      .flatMap((text) => parseCidr(text) ?? [])
      .map(({ groups, prefix }) => {
        const start = numberOf(groups);
        return { start, end: start + (1n << BigInt(groups.length * 16 - prefix)) };
      })
      .sort((a, b) => (a.start < b.start ? -1 : 1));
    for (const range of ranges) {
      const last = this.#ranges.at(-1);
      if (last === undefined || range.start > last.end) this.#ranges.push(range);
      else if (range.end > last.end) last.end = range.end;
    }
  }

  has(address: string): boolean {
    // The kernel reports a link-local client with its zone, as in fe80::1%eth0.
    const zone = address.indexOf('%');
    const groups = toGroups(zone === -1 ? address : address.slice(0, zone));
    if (groups === undefined) return false;
    const value = numberOf(isMapped(groups) ? groups.slice(6) : groups);
    for (let low = 0, high = this.#ranges.length; low < high;) {
      const middle = (low + high) >> 1;
      const range = this.#ranges[middle];
      if (range === undefined || value < range.start) high = middle;
      else if (value >= range.end) low = middle + 1;
      else return true;
    }
    return false;
  }
}

const sets = new WeakMap<readonly string[], AddressSet>();

/** Indexes a list once, however many backends and ports share it. */
export function addressSetOf(cidrs: readonly string[]): AddressSet {
  return cached(sets, cidrs, () => new AddressSet(cidrs));
}
