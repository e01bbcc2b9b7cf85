import { type Family, familyOf, fromGroups, isMapped, toGroups } from './address.ts';

export interface Cidr {
  /** Canonical text, with the host bits cleared. */
  text: string;
  family: Family;
  prefix: number;
  groups: readonly number[];
}

function maskOf(prefix: number, groupIndex: number): number {
  const bits = Math.min(16, Math.max(0, prefix - groupIndex * 16));
  return (0xffff_0000 >>> bits) & 0xffff;
}

function cidrOf(address: readonly number[], prefix: number): Cidr {
  const groups = address.map((group, index) => group & maskOf(prefix, index));
  const family = groups.length === 2 ? 'IPv4' : 'IPv6';
  return { text: `${fromGroups(groups)}/${prefix}`, family, prefix, groups };
}

/** Reads every form that the API stores: spaces, leading zeros, host bits, IPv4-mapped. */
export function parseCidr(text: string): Cidr | undefined {
  const [, address = '', length] = /^([^/]+)\/(\d+)$/.exec(text.trim()) ?? [];
  let groups = toGroups(address);
  let prefix = Number(length);
  if (groups === undefined || prefix > groups.length * 16) return undefined;
  if (isMapped(groups) && prefix >= 96) {
    groups = groups.slice(6);
    prefix -= 96;
  }
  return cidrOf(groups, prefix);
}

export function parseCidrs(texts: readonly string[]): Cidr[] {
  return texts.flatMap((text) => parseCidr(text) ?? []);
}

function hasGroups(range: Cidr, groups: readonly number[]): boolean {
  return (
    range.groups.length === groups.length &&
    groups.every((group, index) => (group & maskOf(range.prefix, index)) === range.groups[index])
  );
}

/** Two CIDRs overlap only if one covers the other. */
export function covers(outer: Cidr, inner: Cidr): boolean {
  return outer.prefix <= inner.prefix && hasGroups(outer, inner.groups);
}

/**
 * The fewest CIDRs that hold every address of `range` that is in none of `holes`. Once it has more
 * than `limit`, it stops and returns those.
 */
export function subtractRanges(range: Cidr, holes: readonly Cidr[], limit = Infinity): Cidr[] {
  if (holes.some((hole) => covers(hole, range))) return [];
  const inside = holes.filter((hole) => covers(range, hole));
  if (inside.length === 0) return [range];
  const { groups, prefix } = range;
  const upper = groups.map((group, index) =>
    index === prefix >> 4 ? group | (0x8000 >> (prefix & 15)) : group,
  );
  const lower = subtractRanges(cidrOf(groups, prefix + 1), inside, limit);
  if (lower.length > limit) return lower;
  return lower.concat(subtractRanges(cidrOf(upper, prefix + 1), inside, limit - lower.length));
}

/** A range never matches an address of the other family. An unreadable address matches nothing. */
export function inRanges(ranges: readonly Cidr[], address: string): boolean {
  // The kernel reports a link-local client with its zone, as in fe80::1%eth0.
  const zone = address.indexOf('%');
  const parsed = toGroups(zone === -1 ? address : address.slice(0, zone));
  if (parsed === undefined) return false;
  const groups = isMapped(parsed) ? parsed.slice(6) : parsed;
  return ranges.some((range) => hasGroups(range, groups));
}

/** The CIDR that holds this address alone. */
export function hostRange(address: string): string {
  return `${address}/${familyOf(address) === 'IPv6' ? 128 : 32}`;
}
