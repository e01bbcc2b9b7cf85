import type { HostReason } from '../../findings/table.ts';
import type { Options } from '../../model/options.ts';
import { nearest } from '../../util/nearest.ts';
import type { ServicePlan } from '../types.ts';
import { portId } from './in-use.ts';

/**
 * The entries of `--map-port` that name a Service but match no served port, most likely by a typo.
 */
export function unusedMappings(drafts: ServicePlan[], { portMap }: Options): HostReason[] {
  const named = Object.keys(portMap).filter((from) => from.includes('/'));
  if (named.length === 0) return [];
  const served = new Set(
    drafts.flatMap((draft) => draft.ports.map(({ port }) => portId(draft, port))),
  );
  const inOtherNamespace = (from: string): string | undefined =>
    [...served].find((id) => id.endsWith(from.slice(from.indexOf('/'))));
  return named
    .filter((from) => !served.has(from))
    .map((from) => ({
      kind: 'map-matches-nothing',
      from,
      likely: inOtherNamespace(from) ?? nearest(from, served),
    }));
}
