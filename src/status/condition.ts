// The Service's LoadBalancerPortsError condition, which sums up the ports that are not served.
import type { Condition, Service } from '../model/snapshot.ts';
import type { StoredReason } from './lease-format.ts';

export const PORTS_ERROR = 'LoadBalancerPortsError';

/** Every provider uses the same condition type, so this prefix is how we recognise our own. */
const MESSAGE_PREFIX = 'svclb: ';
const MAX_ERRORS_SHOWN = 10;

export type PortsCondition = Pick<Condition, 'status' | 'reason' | 'message'>;

export function ourCondition(service: Service): Condition | undefined {
  return service.conditions.find(
    ({ type, message }) => type === PORTS_ERROR && message.startsWith(MESSAGE_PREFIX),
  );
}

export function portsCondition(errors: readonly StoredReason[]): PortsCondition {
  const [first] = errors;
  if (first === undefined) {
    return {
      status: 'False',
      reason: 'NoPortErrors',
      message: `${MESSAGE_PREFIX}no port is in error`,
    };
  }
  const lines = errors.slice(0, MAX_ERRORS_SHOWN).map(({ message }) => message);
  if (errors.length > lines.length) lines.push(`and ${errors.length - lines.length} more`);
  return { status: 'True', reason: first.code, message: MESSAGE_PREFIX + lines.join('; ') };
}
