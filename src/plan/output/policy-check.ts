import { PENDING_TEXTS, policiesText, TOO_MANY_RANGES } from '../../findings/network-policy.ts';
import { familyOf } from '../../model/address.ts';
import { hostRange, inRanges, parseCidrs } from '../../model/cidr.ts';
import type { GuardReport, LocalAddresses, PortReport, ServiceReport } from '../../model/report.ts';
import type { SourceCheck } from '../../model/source-check.ts';
import { groupBy } from '../../util/collections.ts';
import { abbreviate } from '../../util/text.ts';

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

function backendsOf(attempts: Attempt[]): string {
  return abbreviate(distinct(attempts, ({ backend }) => backend));
}

/** `cause` completes "it is denied". */
function explainDenial(
  denied: Attempt[],
  ip: string,
  { pods }: LocalAddresses,
): { cause: string; next?: string } {
  const policies = policiesOf(denied);
  const [policy] = policies;
  if (policy === undefined) {
    const pending = denied[0]?.guard?.pending;
    const next = "if that lasts, correct the endpoint in the Service's EndpointSlice";
    return { cause: pending ? PENDING_TEXTS[pending] : '', ...(pending === 'pod' && { next }) };
  }
  const by = `by ${policiesText(policies)}`;
  const tooLong = policiesOf(denied.filter(({ guard }) => guard?.tooManyRanges));
  if (tooLong.length > 0) {
    const next = `list fewer blocks or fewer exceptions in ${abbreviate(tooLong)}`;
    return { cause: `${by}, since ${TOO_MANY_RANGES}`, next };
  }
  const unreadable = abbreviate(distinct(denied, ({ guard }) => guard?.unreadable ?? []));
  if (unreadable !== '') {
    const next = `correct ${unreadable}; svclb status says what is wrong`;
    return { cause: `${by}, and svclb cannot read ${unreadable}`, next };
  }
  const peer = pods[ip] ? `that selects the pod ${pods[ip]}` : `with the ipBlock ${hostRange(ip)}`;
  return { cause: by, next: `add an ingress rule ${peer} to ${policy}` };
}

function isThisHost(address: string, { host }: LocalAddresses): boolean {
  return inRanges(parseCidrs(host), address);
}

function whyUnjudged({ backend }: Attempt, local: LocalAddresses): string {
  const address = backend.replace(/^\[|\]?:\d+$/g, '');
  if (local.pods[address]) return "svclb does not read the policies of that pod's namespace";
  return isThisHost(address, local)
    ? "svclb judges nothing on the host's own network, such as a hostNetwork pod or a NodePort"
    : 'svclb judges only the pods of this node';
}

function passageText(passed: Attempt[], ip: string, local: LocalAddresses): string | false {
  if (isThisHost(ip, local) && passed.some(({ guard }) => guard?.allowedClients)) {
    return 'This host is always admitted to its own pods, whatever their NetworkPolicies say.';
  }
  const policies = policiesOf(passed);
  return policies.length > 0 && `It passes ${policiesText(policies)}.`;
}

/** Narrows the verdict on a client that the source ranges admit. */
export function checkPolicies(
  { ports }: ServiceReport,
  ip: string,
  local: LocalAddresses,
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
  const causeOf = (some: Attempt[]): string => explainDenial(some, ip, local).cause;
  const { next } = explainDenial(denied, ip, local);
  const step = next === undefined ? byRanges : ({ next, nextKind: 'prose' } as const);
  if (denied.length > 0 && passed.length === 0) {
    const message = `${ip} is denied ${causeOf(denied)}. svclb resets its connections and drops its datagrams.${otherWay}`;
    return { admitted: false, deniedPorts, message, next: step.next, nextKind: step.nextKind };
  }

  const onPorts = denied.filter(({ port }) => deniedPorts.includes(port));
  const atPods = denied.filter(({ port }) => !deniedPorts.includes(port));
  const unjudged = passed.filter(({ guard }) => guard === undefined);
  const sentences = [
    byRanges.message,
    passageText(passed, ip, local),
    onPorts.length > 0 && `But on ${abbreviate(deniedPorts)} it is denied ${causeOf(onPorts)}.`,
    atPods.length > 0 && `It is kept from ${backendsOf(atPods)} ${causeOf(atPods)}.`,
    ...[...groupBy(unjudged, (attempt) => whyUnjudged(attempt, local))].map(
      ([why, some]) => `NetworkPolicy is not judged for ${backendsOf(some)}: ${why}.`,
    ),
  ];
  return {
    ...byRanges,
    ...(deniedPorts.length > 0 && { deniedPorts }),
    message: sentences.filter(Boolean).join(' ') + otherWay,
    ...(next !== undefined && step),
  };
}
