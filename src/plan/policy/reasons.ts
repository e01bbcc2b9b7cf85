import type { Guard } from '../../model/report.ts';
import type { PolicyReason } from '../reasons/network-policy.ts';
import type { PortPlan, ServicePlan } from '../types.ts';

function guardsOf(ports: PortPlan[]): Guard[] {
  return ports.flatMap(({ guards = [] }) => guards.map(({ guard }) => guard));
}

function policiesOf(guards: Guard[]): string[] {
  return [...new Set(guards.flatMap(({ policies }) => policies))].toSorted();
}

/** What the user should know about the policies that guard the Service's pods on this node. */
export function policyReasons({ publication }: ServicePlan, ports: PortPlan[]): PolicyReason[] {
  const limiting = guardsOf(ports).filter(({ allowedClients }) => allowedClients !== null);
  if (limiting.length === 0) return [];
  const reasons: PolicyReason[] = [{ kind: 'guarded', policies: policiesOf(limiting) }];
  const closed = ports.filter(
    ({ guards = [] }) => guards.length > 0 && guards.every(({ guard }) => guard.clusterOnly),
  );
  if (publication !== undefined && closed.length > 0) {
    reasons.push({
      kind: 'no-outside-client',
      ports: closed.map(({ port, protocol }) => `${port}/${protocol}`),
      policies: policiesOf(guardsOf(closed)),
    });
  }
  return reasons;
}
