import type { ServiceScope } from '../../findings/entry.ts';
import { describe, entryOf, type PortReason, type ServiceReason } from '../../findings/table.ts';
import { familyOf } from '../../model/address.ts';
import type { AdvertisedAddress } from '../../model/advertisement.ts';
import type { ServingState } from '../../model/report.ts';
import { combinedState, isClosed, isOnLoopback, openListeners } from '../../model/states.ts';
import type { PortSummary, ServiceSummary } from '../../model/summary.ts';
import type { ServiceDiagnosis } from './diagnosis.ts';
import { listenerReports, type PortDiagnosis } from './port-diagnosis.ts';
import { portFindings } from './report.ts';

// The part of an advertisement that `status --cluster` and `explain --cluster` read.

const FOR_OTHER_NODES: ServiceReason['kind'][] = [
  'node-not-enabled',
  'other-pool',
  'annotation-for-other-nodes',
];

/**
 * The port's state for a client on another host. Loopback listeners do not count, and a port that
 * fails on every published address is refused.
 */
function stateFromOutside(
  port: PortDiagnosis,
  index: number,
  addresses: AdvertisedAddress[],
): ServingState {
  const isLost = addresses.length > 0 && addresses.every(({ ports }) => ports[index]?.error);
  if (isLost) return 'refused';
  const listeners = listenerReports(port);
  if (!openListeners({ listeners }).every(isOnLoopback)) return port.state;
  return listeners.some((at) => isClosed(at) && !isOnLoopback(at)) ? 'no-backends' : 'refused';
}

/** Drops what changes with the endpoints or in a hand-over, to avoid rewriting every Lease. */
function withStableReasons(port: PortDiagnosis): PortDiagnosis {
  const stable = (reason: PortReason): PortReason =>
    entryOf(reason).code === 'NoBackends' ? { kind: 'no-backends-in-lease' } : reason;
  const listeners = port.listeners.filter(({ reason }) => reason?.kind !== 'handover');
  return { ...port, listeners, reasons: port.reasons.map(stable) };
}

export function summaryOf(
  service: ServiceDiagnosis,
  addresses: AdvertisedAddress[],
  scope: ServiceScope,
): ServiceSummary {
  const { carriedBy, lbIp } = service.plan;
  const findings = service.reasons.map((reason) => describe(reason, scope));
  if (lbIp?.location === 'other-node') {
    const why = describe({ kind: 'load-balancer-ip-of-other-node' }, scope);
    // A dual-stack Service is still published here in its other family.
    if (addresses.every(({ ip }) => familyOf(ip) === familyOf(lbIp.ip))) {
      return { state: 'not-chosen', carriedBy, ports: [], findings: [why] };
    }
    findings.push(why);
  }
  if (service.reasons.some(({ kind }) => FOR_OTHER_NODES.includes(kind))) {
    return { state: 'not-chosen', carriedBy, ports: [], findings };
  }
  const ports = service.ports.map((port, index): PortSummary => ({
    port: port.plan.port,
    protocol: port.plan.protocol,
    state: stateFromOutside(port, index, addresses),
    findings: portFindings(withStableReasons(port), scope),
  }));
  const state = combinedState(ports.map((port) => port.state));
  const isPartial = state === 'serving' && service.state === 'partial';
  const families = [...new Set(service.preservation?.pods.map(familyOf))];
  const preserves = families.length > 0 ? families : undefined;
  return { state: isPartial ? 'partial' : state, carriedBy, preserves, ports, findings };
}
