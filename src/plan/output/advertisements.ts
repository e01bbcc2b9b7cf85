import type { AdvertisedPort, Advertisement } from '../../model/advertisement.ts';
import type { Options } from '../../model/options.ts';
import type { BindFailures } from '../../model/relay.ts';
import type { Finding } from '../../model/report.ts';
import { describeListeners } from '../reasons/listener.ts';
import type { ServiceRef } from '../reasons/next-steps.ts';
import { describePort } from '../reasons/port.ts';
import { describeService } from '../reasons/service.ts';
import { listenersOf, type Plan, type PortPlan } from '../types.ts';
import { listenerReason } from './listeners.ts';

// Builds this node's advertisements: for each Service, the addresses that it offers, and an error
// for each port that it could not bind there. `status/` merges those of all nodes into the status.

function isError(finding: Finding): boolean {
  return finding.severity === 'error';
}

function portError(
  port: PortPlan,
  address: string,
  ofService: Finding[],
  subject: ServiceRef,
  bindFailures: BindFailures,
): Finding | undefined {
  const listener = listenersOf(port).find(
    (entry) => entry.address === address && !entry.originalDestination,
  );
  if (listener === undefined) {
    const ofPort = port.reasons.map((reason) => describePort(reason, port, subject));
    return [...ofPort, ...ofService].find(isError) ?? ofService[0];
  }
  const reason = listenerReason(listener, port.protocol, { bindFailures, hookErrors: {} });
  const finding = reason && describeListeners(reason, [listener], port, subject);
  return finding && isError(finding) ? finding : undefined;
}

function isProvisional(port: PortPlan): boolean {
  return listenersOf(port).some(
    ({ conflict }) => conflict?.kind === 'other-service' && conflict.isProvisional,
  );
}

function yieldsAt(port: PortPlan, at: string): boolean {
  return listenersOf(port).some(
    ({ address, conflict }) => address === at && conflict?.kind === 'yielded',
  );
}

/** One advertisement for each Service whose status svclb writes. */
export function advertisementsOf(
  plan: Plan,
  options: Options,
  bindFailures: BindFailures,
): Advertisement[] {
  return plan.services.flatMap(({ namespace, name, publication, ports, reasons, lbIp }) => {
    if (publication === undefined) return [];
    // The other Service's first status may show that its `loadBalancerIP` is on another node, which
    // ends the conflict. Until then nothing is advertised, so no false Event is raised.
    if (lbIp?.location !== 'unknown' && ports.some(isProvisional)) return [];
    const subject = { namespace, name, origin: plan.origin, options };
    const findings = reasons.map((reason) => describeService(reason, subject));
    const portsAt = (address: string): AdvertisedPort[] =>
      ports.map((port) => ({
        port: port.port,
        protocol: port.protocol,
        error: portError(port, address, findings, subject, bindFailures),
      }));
    return {
      uid: publication.uid,
      ipMode: publication.writtenIpMode,
      eligible: publication.eligible,
      excluded: publication.excluded,
      addresses: publication.addresses.flatMap(({ ip, external, boundAt, optional }) => {
        const advertised = portsAt(boundAt);
        const hasConflict =
          advertised.some(({ error }) => error) || ports.some((it) => yieldsAt(it, boundAt));
        return optional && hasConflict ? [] : { ip, external, ports: advertised };
      }),
      warnings: findings.filter((finding) => finding.severity !== 'note'),
    };
  });
}
