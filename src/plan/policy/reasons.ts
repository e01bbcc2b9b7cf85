import type { ServiceReason } from '../../findings/table.ts';
import type { Guard } from '../../model/report.ts';
import { compareText } from '../../util/text.ts';
import type { PortPlan, ServicePlan } from '../types.ts';

function guardsOf(ports: PortPlan[]): Guard[] {
  return ports.flatMap(({ guards = [] }) => guards.map(({ guard }) => guard));
}

function distinct<T extends string>(
  guards: Guard[],
  valuesOf: (guard: Guard) => T | T[] | undefined,
): T[] {
  return [...new Set(guards.flatMap((guard) => valuesOf(guard) ?? []))].toSorted(compareText);
}

function policiesOf(guards: Guard[]): string[] {
  return distinct(guards, ({ policies }) => policies);
}

/** What the user should know about the policies that guard the Service's pods on this node. */
export function policyReasons({ publication }: ServicePlan, ports: PortPlan[]): ServiceReason[] {
  const limiting = guardsOf(ports).filter(({ allowedClients }) => allowedClients !== null);
  const reasons: ServiceReason[] = [];
  const policies = policiesOf(limiting.filter(({ pending }) => !pending));
  if (policies.length > 0) reasons.push({ kind: 'guarded', policies });
  for (const cause of distinct(limiting, ({ pending }) => pending)) {
    reasons.push({ kind: 'guard-pending', cause });
  }
  const tooLong = policiesOf(limiting.filter(({ tooManyRanges }) => tooManyRanges));
  if (tooLong.length > 0) reasons.push({ kind: 'too-many-ranges', policies: tooLong });
  const closed = ports.filter(
    ({ guards = [] }) => guards.length > 0 && guards.every(({ guard }) => guard.clusterOnly),
  );
  if (publication !== undefined && closed.length > 0) {
    reasons.push({
      kind: 'no-outside-client',
      ports: closed.map(({ port, protocol }) => `${port}/${protocol}`),
      policies: policiesOf(guardsOf(closed)),
      unreadable: distinct(guardsOf(closed), ({ unreadable }) => unreadable),
    });
  }
  return reasons;
}
