import { InputError } from '../util/errors.ts';
import { quote } from '../util/text.ts';
import { parsePort, type Protocol } from './address.ts';

// The value of `--reserved-ports`: how it is read, what it adds up to, and how to free one port.

/** ssh, etcd, the API server, containerd, the Kubernetes components, and flannel's VXLAN. */
export const NODE_RESERVED_PORTS = '22,2379-2380,6443-6444,10010,10248-10259,8472/udp';

export interface PortRange {
  first: number;
  last: number;
  /** Absent: both protocols. */
  protocol?: Protocol;
}

/** One entry of the list, as in `default`, `none`, `8000-8100/tcp` or `-22`. */
export type ReservedPortsEntry =
  { kind: 'default' } | { kind: 'none' } | { kind: 'add' | 'remove'; range: PortRange };

const RANGE_ENTRY = /^(-?)(\d+)(?:-(\d+))?(?:\/(tcp|udp))?$/i;

function readEntry(text: string): ReservedPortsEntry {
  if (text.toLowerCase() === 'default') return { kind: 'default' };
  if (text.toLowerCase() === 'none') throw new InputError('none cannot be part of a list');
  const [, minus, low = '', high = low, protocol] = RANGE_ENTRY.exec(text) ?? [];
  const [first, last] = [parsePort(low), parsePort(high)];
  if (first === undefined || last === undefined || first > last) {
    throw new InputError(
      `${quote(text)} is not a port or a range, as in 22, 2379-2380 or 8472/udp; default,-22 takes a port out of the default`,
    );
  }
  const range: PortRange = { first, last };
  if (protocol !== undefined) range.protocol = protocol.toUpperCase() === 'TCP' ? 'TCP' : 'UDP';
  return { kind: minus ? 'remove' : 'add', range };
}

export function readReservedPorts(text: string): ReservedPortsEntry[] {
  if (/^(?:none)?$/i.test(text.trim())) return [{ kind: 'none' }];
  return text.split(',').map((entry) => readEntry(entry.trim()));
}

function rangeText({ first, last, protocol }: PortRange): string {
  const ports = first === last ? `${first}` : `${first}-${last}`;
  return protocol === undefined ? ports : `${ports}/${protocol.toLowerCase()}`;
}

function overlaps(a: PortRange, b: PortRange): boolean {
  const sharesProtocol = !a.protocol || !b.protocol || a.protocol === b.protocol;
  return sharesProtocol && a.first <= b.last && b.first <= a.last;
}

/**
 * What is left of `range`: the ports below and above `removed`, and those of the other protocol.
 */
function subtract(range: PortRange, removed: PortRange): PortRange[] {
  if (!overlaps(range, removed)) return [range];
  const rest: PortRange[] = [];
  if (range.first < removed.first) rest.push({ ...range, last: removed.first - 1 });
  if (range.protocol === undefined && removed.protocol !== undefined) {
    rest.push({
      first: Math.max(range.first, removed.first),
      last: Math.min(range.last, removed.last),
      protocol: removed.protocol === 'TCP' ? 'UDP' : 'TCP',
    });
  }
  if (range.last > removed.last) rest.push({ ...range, first: removed.last + 1 });
  return rest;
}

function startsFromDefault(entries: ReservedPortsEntry[]): boolean {
  const [first] = entries;
  return !first || first.kind === 'remove' || entries.some(({ kind }) => kind === 'default');
}

/**
 * The ports that the entries reserve. The list starts as `defaults` if there is no entry, if one is
 * `default`, or if the first is a removal. Otherwise it starts empty. The entries then apply in
 * order.
 */
export function resolveReservedPorts(entries: ReservedPortsEntry[], defaults: string): PortRange[] {
  const hasDefault = startsFromDefault(entries);
  let ranges: PortRange[] = [];
  for (const entry of [...(hasDefault ? readReservedPorts(defaults) : []), ...entries]) {
    if (entry.kind === 'add') ranges.push(entry.range);
    if (entry.kind !== 'remove') continue;
    // Whoever writes `25,-22` believes that the default still applies, and would silently lose it.
    // With the default, an idle removal is allowed, since the default differs between the modes.
    if (!hasDefault && !ranges.some((range) => overlaps(range, entry.range))) {
      throw new InputError(
        `-${rangeText(entry.range)} takes nothing out of the ports before it; to change the default list, begin with default`,
      );
    }
    ranges = ranges.flatMap((range) => subtract(range, entry.range));
  }
  return ranges;
}

/** A value for the flag that reserves all that `entries` do, except `port` of either protocol. */
export function reservedPortsWithout(entries: ReservedPortsEntry[], port: number): string {
  if (!startsFromDefault(entries)) {
    const rest = resolveReservedPorts(entries, 'none').flatMap((range) =>
      subtract(range, { first: port, last: port }),
    );
    return rest.map(rangeText).join() || 'none';
  }
  const changes = entries.flatMap((entry) =>
    'range' in entry ? `${entry.kind === 'remove' ? '-' : ''}${rangeText(entry.range)}` : [],
  );
  return ['default', ...changes, `-${port}`].join();
}
