import { familyOf, isLoopback } from '../../model/address.ts';
import { hostRange, inRanges, parseCidrs } from '../../model/cidr.ts';
import type { GuardReport, PortReport, ServiceReport } from '../../model/report.ts';
import { abbreviate } from '../../model/text.ts';
import { policiesText } from '../reasons/network-policy.ts';
import type { SourceCheck } from './source-check.ts';

// The second half of `explain --from`: which backends the NetworkPolicies let a client reach.

interface Attempt {
  port: string;
  backend: string;
  /** Absent if the backend is not judged. */
  guard?: GuardReport;
  isDenied: boolean;
}

/** A listener uses the backends of its own family, and the others only if that has none. */
function backendsFor({ backends }: PortReport, ip: string): string[] {
  const same = backends.filter((at) => at.startsWith('[') === (familyOf(ip) === 'IPv6'));
  return same.length > 0 ? same : backends;
}

function attemptsOn(port: PortReport, ip: string): Attempt[] {
  const { guards } = port;
  if (guards === undefined) return [];
  const denying = guards.filter(
    ({ allowedClients }) => allowedClients !== null && !inRanges(parseCidrs(allowedClients), ip),
  );
  return backendsFor(port, ip).map((backend) => {
    const guard = guards.find(({ backends }) => backends.includes(backend));
    const isDenied = guard !== undefined && denying.includes(guard);
    return { port: `${port.port}/${port.protocol}`, backend, guard, isDenied };
  });
}

function distinct(
  attempts: Attempt[],
  valuesOf: (attempt: Attempt) => string | string[],
): string[] {
  return [...new Set(attempts.flatMap(valuesOf))];
}

function policiesOf(attempts: Attempt[]): string[] {
  return distinct(attempts, ({ guard }) => (guard?.pending ? [] : (guard?.policies ?? [])));
}

/** Completes "it is denied". */
function causeOf(denied: Attempt[]): string {
  const policies = policiesOf(denied);
  if (policies.length > 0) return `by ${policiesText(policies)}`;
  return "until svclb knows the pod's labels, since a NetworkPolicy might select it";
}

function nextFor(denied: Attempt[], ip: string): string | undefined {
  const [policy] = policiesOf(denied);
  return policy && `add an ingress rule with the ipBlock ${hostRange(ip)} to ${policy}`;
}

/** Narrows the verdict on a client that the source ranges admit. */
export function checkPolicies(
  { ports }: ServiceReport,
  ip: string,
  byRanges: SourceCheck,
): SourceCheck {
  const attempts = ports.flatMap((port) => attemptsOn(port, ip));
  const denied = attempts.filter(({ isDenied }) => isDenied);
  const passed = attempts.filter(({ isDenied }) => !isDenied);
  const openPorts = new Set(passed.map(({ port }) => port));
  const deniedPorts = distinct(denied, ({ port }) => (openPorts.has(port) ? [] : port));
  const hasOtherWay = ports.some(({ listeners }) => listeners.some(({ carriedBy }) => carriedBy));
  const otherWay =
    denied.length > 0 && (hasOtherWay || byRanges.carriedBy === 'kube-proxy')
      ? " Where kube-proxy carries the traffic, that is up to the cluster's policy controller."
      : '';
  const next = nextFor(denied, ip) ?? byRanges.next;
  if (denied.length > 0 && passed.length === 0) {
    const message = `${ip} is denied ${causeOf(denied)}. svclb resets its connections and drops its datagrams.${otherWay}`;
    return { admitted: false, deniedPorts, message, next };
  }

  const backendsOf = (some: Attempt[]): string => abbreviate(distinct(some, (it) => it.backend));
  const onPorts = denied.filter(({ port }) => deniedPorts.includes(port));
  const atPods = denied.filter(({ port }) => !deniedPorts.includes(port));
  const unjudged = passed.filter(({ guard }) => guard === undefined);
  const admitting = isLoopback(ip) ? [] : policiesOf(passed);
  const sentences = [
    byRanges.message,
    admitting.length > 0 && `It passes ${policiesText(admitting)}.`,
    onPorts.length > 0 && `But on ${abbreviate(deniedPorts)} it is denied ${causeOf(onPorts)}.`,
    atPods.length > 0 && `It is kept from ${backendsOf(atPods)} ${causeOf(atPods)}.`,
    unjudged.length > 0 &&
      `NetworkPolicy is not judged for ${backendsOf(unjudged)}: svclb judges only the pods of this node.`,
  ];
  return {
    ...byRanges,
    ...(deniedPorts.length > 0 && { deniedPorts }),
    message: sentences.filter(Boolean).join(' ') + otherWay,
    ...(next !== undefined && { next }),
  };
}
