import type { ServiceReason } from '../../findings/table.ts';
import { type Family, familyOf, isLoopback, LOOPBACK } from '../../model/address.ts';
import { type Cidr, inRanges, parseCidr } from '../../model/cidr.ts';
import { SOURCE_RANGES_ANNOTATION } from '../../model/names.ts';
import type { Service } from '../../model/snapshot.ts';

// Reads `spec.loadBalancerSourceRanges`, or if that is empty, the older annotation. An entry that
// is not a CIDR matches no client, so a typo never opens the Service.

interface SourceRanges {
  /** Null allows every client. */
  ranges: Cidr[] | null;
  reasons: ServiceReason[];
}

const LOOPBACK_RANGES = ['127.0.0.0/8', '::1/128'].flatMap((text) => parseCidr(text) ?? []);

function entriesOf(service: Service): string[] {
  if (service.sourceRanges.length > 0) return service.sourceRanges;
  const annotation = service.annotations[SOURCE_RANGES_ANNOTATION]?.trim() ?? '';
  return annotation === '' ? [] : annotation.split(',');
}

function statedRanges(service: Service): SourceRanges {
  const ranges = new Map<string, Cidr>();
  const unreadable: string[] = [];
  for (const entry of entriesOf(service)) {
    const range = parseCidr(entry);
    if (range === undefined) unreadable.push(entry);
    else ranges.set(range.text, range);
  }
  const [entry] = unreadable;
  if (entry !== undefined) {
    const reason = { kind: 'bad-source-range', entry, count: unreadable.length } as const;
    return { ranges: [...ranges.values()], reasons: [reason] };
  }
  // 0.0.0.0/0 alone is Kubernetes's way to say "no restriction", so as in k3s it allows IPv6 too.
  const open = ranges.size === 0 || (ranges.size === 1 && ranges.has('0.0.0.0/0'));
  return { ranges: open ? null : [...ranges.values()], reasons: [] };
}

/**
 * A Service chosen by name or `-l` also allows loopback clients, since this user could reach its
 * pods with `kubectl port-forward` anyway. The ranges still apply to all other clients.
 */
export function readSourceRanges(service: Service): SourceRanges {
  const { ranges, reasons } = statedRanges(service);
  if (ranges === null || service.chosen === undefined) return { ranges, reasons };
  const added = LOOPBACK_RANGES.filter(({ text }) => ranges.every((range) => range.text !== text));
  return { ranges: [...ranges, ...added], reasons };
}

/**
 * Whether the ranges exclude every possible client of an address. That is known only for loopback.
 */
export function excludesAllClients(ranges: Cidr[] | null, address: string): boolean {
  if (ranges === null || !isLoopback(address)) return false;
  const family = familyOf(address);
  const isWithinLoopback = (range: Cidr): boolean =>
    range.family === family && isLoopback(range.text.replace(/\/.*/, ''));
  return !inRanges(ranges, LOOPBACK[family]) && !ranges.some(isWithinLoopback);
}

export function allowsFamily(ranges: Cidr[] | null, family: Family): boolean {
  return ranges === null || ranges.some((range) => range.family === family);
}
