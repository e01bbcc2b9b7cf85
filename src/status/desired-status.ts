// The status that a Service should have, how it compares with the current one, and the patch
// between them.
import { isIpModeDropped } from '../model/ip-mode.ts';
import { CLEANUP_FINALIZER } from '../model/names.ts';
import { hasForeignProxy, isOurLoadBalancer } from '../model/ownership.ts';
import type { Ingress, Service } from '../model/snapshot.ts';
import { ourCondition, PORTS_ERROR, type PortsCondition } from './condition.ts';
import { portKey, type StoredReason } from './lease-format.ts';

/** The parts of a Service that we write, as they should be. */
export interface DesiredStatus {
  ingress: Ingress[];
  /** If absent, our condition is removed. */
  condition?: PortsCondition;
  removeFinalizer?: boolean;
}

export interface StatusDecision extends DesiredStatus {
  /** Each is posted as a warning Event. */
  events?: StoredReason[];
  /**
   * Whether some node's advertisement is still expected, so that the write should wait a little.
   */
  incomplete?: boolean;
}

/** Equal for two statuses that differ in no field that we write. */
export function fingerprint({ ingress, condition }: DesiredStatus): string {
  const entries = ingress.map(({ ip, hostname, ipMode, ports = [] }) => [
    ip,
    hostname,
    ipMode,
    ports.map((port) => [portKey(port), port.error]),
  ]);
  return JSON.stringify([entries, condition?.status, condition?.reason, condition?.message]);
}

export function currentStatus(service: Service): DesiredStatus {
  return { ingress: service.ingress, condition: ourCondition(service) };
}

/** Whether the Service has this status, as far as the API server can store it. */
export function showsStatus(service: Service, desired: DesiredStatus): boolean {
  const ingress = isIpModeDropped(service.ingress)
    ? desired.ingress.map((entry) => ({ ...entry, ipMode: undefined }))
    : desired.ingress;
  return fingerprint({ ...desired, ingress }) === fingerprint(currentStatus(service));
}

export function needsWrite(service: Service, desired: DesiredStatus): boolean {
  return desired.removeFinalizer === true || !showsStatus(service, desired);
}

/**
 * We know our ingress entries by their `ports`, which k3s and most others omit, and by our
 * condition.
 */
export function isOurEntry(service: Service, { ip, ports = [] }: Ingress): boolean {
  return ip !== undefined && ports.length > 0 && ourCondition(service) !== undefined;
}

/**
 * Removes what we wrote from a Service that is no longer ours, since its ports are closed.
 * Our condition is removed too, so this happens once, and the Service is then left alone.
 */
export function statusWithoutOurs(
  service: Service,
  ourClass: string | undefined,
): DesiredStatus | undefined {
  const hasOtherClass = service.type === 'LoadBalancer' && service.loadBalancerClass !== ourClass;
  if (hasOtherClass || ourCondition(service) === undefined) return undefined;
  return { ingress: service.ingress.filter((entry) => !isOurEntry(service, entry)) };
}

/**
 * The last status of a Service that was ours, and is now being deleted, or has another type or
 * proxy.
 */
export function cleanupStatus(
  service: Service,
  ourClass: string | undefined,
): DesiredStatus | undefined {
  if (hasForeignProxy(service)) return statusWithoutOurs(service, ourClass);
  // The API server clears `loadBalancerClass` when the type changes. After that, an instance with a
  // class knows its Services only by our condition, and the instance without one takes them all.
  const wasOurs =
    service.type === 'LoadBalancer'
      ? service.deleting && isOurLoadBalancer(service, ourClass)
      : ourClass === undefined || ourCondition(service) !== undefined;
  if (!wasOurs) return undefined;
  return { ingress: [], removeFinalizer: service.finalizers.includes(CLEANUP_FINALIZER) };
}

function conditionPatch(service: Service, wanted: PortsCondition | undefined, now: Date): object[] {
  const shown = ourCondition(service);
  if (wanted === undefined) return shown ? [{ type: PORTS_ERROR, $patch: 'delete' }] : [];
  const { status, reason, message } = wanted;
  const lastTransitionTime =
    shown?.status === status ? shown.lastTransitionTime : now.toISOString();
  return [{ type: PORTS_ERROR, status, reason, message, lastTransitionTime }];
}

/**
 * A strategic merge patch, which leaves others' conditions and finalizers alone. Its
 * resourceVersion makes it fail with 409 Conflict if the Service has changed in the meantime.
 * The finalizer goes through `services/status` too, so svclb needs no right to patch Services.
 */
export function statusPatch(service: Service, desired: DesiredStatus, now: Date): object {
  const conditions = conditionPatch(service, desired.condition, now);
  return {
    metadata: {
      resourceVersion: service.resourceVersion,
      ...(desired.removeFinalizer && {
        '$deleteFromPrimitiveList/finalizers': [CLEANUP_FINALIZER],
      }),
    },
    status: {
      loadBalancer: { ingress: desired.ingress.length > 0 ? desired.ingress : null },
      ...(conditions.length > 0 && { conditions }),
    },
  };
}
