import { bypassFix, bypassText } from '../../findings/advisory.ts';
import { familyOf, isLoopback } from '../../model/address.ts';
import { type Cidr, hostRange, inRanges, parseCidr } from '../../model/cidr.ts';
import { isExemptClient } from '../../model/client-address.ts';
import { SOURCE_RANGES_ANNOTATION } from '../../model/names.ts';
import type { Bypass, ListenerReport, LocalAddresses, ServiceReport } from '../../model/report.ts';
import type { SourceCheck } from '../../model/source-check.ts';
import { isLoopbackOnly, isOnLoopback, servesSome } from '../../model/states.ts';
import { abbreviate } from '../../util/text.ts';
import { checkPolicies } from './policy-check.ts';

// `explain --from`: whether the source ranges let a client in, whether svclb or kube-proxy carries
// its traffic, and which source address the pod sees.

/** What is known of the Service, on one host or with `--cluster` on all nodes together. */
interface ServiceFacts extends Pick<
  ServiceReport,
  'sourceRanges' | 'externalTrafficPolicy' | 'bypass' | 'preservation' | 'findings'
> {
  /** Absent where nothing is served, where it is not known, or where the nodes differ. */
  carriedBy?: ServiceReport['carriedBy'];
  /** With `--cluster`: how many nodes preserve the client's address. Absent if none does. */
  preservingNodes?: 'all' | 'some';
  /** How many of its ports are left to a hostNetwork pod, if any is. */
  leftToPod?: 'all' | 'some';
}

const RANGES_SHOWN = 8;
const LEFT_TO_POD = "where a port is left to the Service's own endpoint on the host";

/** Whether svclb dials from this address. */
function isPreserved(ip: string, { preservation, preservingNodes }: ServiceFacts): boolean {
  if (preservation === undefined) return preservingNodes === 'all' && !isExemptClient([], ip);
  const { pods, exemptClients } = preservation;
  const exempt = exemptClients.flatMap((range) => parseCidr(range) ?? []);
  const hasPod = pods.some((pod) => familyOf(pod) === familyOf(ip));
  return hasPod && !pods.includes(ip) && !isExemptClient(exempt, ip);
}

function admit(
  ip: string,
  why: string,
  carriedBy: ServiceFacts['carriedBy'],
  service: ServiceFacts,
): SourceCheck {
  if (carriedBy === undefined) return { admitted: true, message: why };
  const leftToPod = carriedBy === 'svclb' ? service.leftToPod : undefined;
  if (leftToPod === 'all') {
    const message = `${why} It reaches the Service's own endpoint on the host directly, which sees that address.`;
    return { admitted: true, podSees: 'client', message };
  }
  const except = leftToPod ? ` But it is not relayed ${LEFT_TO_POD}.` : '';
  if (carriedBy === 'svclb' && service.preservingNodes === 'some') {
    const message = `${why} svclb carries it. Which address the pod sees depends on the node: ask svclb explain there.${except}`;
    return { admitted: true, carriedBy, message };
  }
  const isKept =
    carriedBy === 'svclb' ? isPreserved(ip, service) : service.externalTrafficPolicy === 'Local';
  // The Leases do not list a node's exempt clients, so the answer has to be qualified.
  const unless =
    carriedBy === 'svclb' && service.preservingNodes ? ", unless it is a node's or a pod's" : '';
  const seen = `${carriedBy} carries it, and the pod sees ${isKept ? `that address${unless}` : "the node's address"}.`;
  const podSees = isKept ? 'client' : 'node';
  return { admitted: true, carriedBy, podSees, message: `${why} ${seen}${except}` };
}

/** The part of the bypass that a client of this family can use. */
function bypassFor(ip: string, { bypass }: ServiceFacts): Bypass | undefined {
  if (bypass === undefined) return undefined;
  const externalIPs = bypass.externalIPs.filter((each) => familyOf(each) === familyOf(ip));
  return externalIPs.length + bypass.ports.length > 0 ? { ...bypass, externalIPs } : undefined;
}

function describeDenial(ip: string, ranges: Cidr[], { carriedBy, findings }: ServiceFacts): string {
  const nodePortNote = findings.some(({ code }) => code === 'NodePortsOpen')
    ? " Only the Service's NodePorts admit it."
    : '';
  if (!ranges.some((range) => range.family === familyOf(ip))) {
    return `No ${familyOf(ip)} address is listened on.${nodePortNote}`;
  }
  if (carriedBy === undefined) return nodePortNote.trim();
  return carriedBy === 'kube-proxy'
    ? `kube-proxy drops its packets.${nodePortNote}`
    : `Its connections are reset and its datagrams dropped.${nodePortNote}`;
}

/** What the Service's source ranges, and kube-proxy's rules ahead of them, do with a client. */
export function checkSourceRanges(service: ServiceFacts, ip: string): SourceCheck {
  const { sourceRanges, carriedBy } = service;
  if (sourceRanges === null) {
    return admit(ip, `${ip} is admitted: the Service has no source ranges.`, carriedBy, service);
  }
  const ranges = sourceRanges.flatMap((range) => parseCidr(range) ?? []);
  const match = ranges.find((range) => inRanges([range], ip));
  if (match !== undefined) {
    return admit(ip, `${ip} is admitted by the source range ${match.text}.`, carriedBy, service);
  }
  const listed = abbreviate(sourceRanges, RANGES_SHOWN) || 'none can be read';
  const outside = `it is in none of the source ranges (${listed})`;
  const bypass = bypassFor(ip, service);
  if (bypass !== undefined) {
    const why = `${ip} gets in, though ${outside}: they do not apply to ${bypassText(bypass)}.`;
    return {
      ...admit(ip, why, 'kube-proxy', service),
      next: `to deny it, ${bypassFix(bypass)}`,
      nextKind: 'prose',
    };
  }
  const ignored = service.findings.find(({ code }) => code === 'AnnotatedRangesBypassed');
  if (ignored !== undefined) {
    const why = `${ip} gets in, though ${outside}: kube-proxy ignores their annotation.`;
    return {
      ...admit(ip, why, 'kube-proxy', service),
      next: ignored.next,
      nextKind: ignored.nextKind,
    };
  }
  if (service.leftToPod) {
    return {
      admitted: true,
      podSees: 'client',
      message: `${ip} gets in, though ${outside}: they do not apply ${LEFT_TO_POD}.`,
      next: 'to deny it, use a host firewall, or give that endpoint another port',
      nextKind: 'prose',
    };
  }
  return {
    admitted: false,
    message: `${ip} is denied: ${outside}. ${describeDenial(ip, ranges, service)}`.trim(),
    // The field overrides the annotation, so filling an empty field would drop the annotation's
    // ranges.
    next: `add ${hostRange(ip)} to spec.loadBalancerSourceRanges, or if that is empty, to the annotation ${SOURCE_RANGES_ANNOTATION}`,
    nextKind: 'prose',
  };
}

function portsLeftToPod({ ports }: ServiceReport, ip: string): ServiceFacts['leftToPod'] {
  const isReached = (at: ListenerReport): boolean =>
    familyOf(at.address) === familyOf(ip) && isOnLoopback(at) === isLoopback(ip);
  const isLeftToPod = (at?: ListenerReport): boolean =>
    at?.state === 'left-to-pod' && !at.carriedBy;
  const reached = ports.map(({ listeners }) => listeners.filter(isReached));
  if (!reached.flat().some(isLeftToPod)) return undefined;
  // The published address comes first.
  return reached.every(([first]) => isLeftToPod(first)) ? 'all' : 'some';
}

/** What a client gets from the host that made the report. */
export function checkSource(
  service: ServiceReport,
  ip: string,
  local: LocalAddresses = { host: [], pods: {} },
): SourceCheck {
  const { ports } = service;
  const isServed = ports.some(
    (port) => servesSome(port.state) && (isLoopback(ip) || !isLoopbackOnly(port)),
  );
  // kube-proxy's rules need no socket of ours, so they work where another program has the port.
  const isBypassed =
    service.state === 'refused' &&
    bypassFor(ip, service) !== undefined &&
    ports.some(
      ({ backends, listeners }) => backends.length > 0 && listeners.some((at) => at.carriedBy),
    );
  const unlessServed = isBypassed ? 'kube-proxy' : undefined;
  const carriedBy = isServed ? service.carriedBy : unlessServed;
  const facts = { ...service, carriedBy, leftToPod: portsLeftToPod(service, ip) };
  const byRanges = checkSourceRanges(facts, ip);
  return byRanges.admitted ? checkPolicies(service, ip, local, byRanges) : byRanges;
}
