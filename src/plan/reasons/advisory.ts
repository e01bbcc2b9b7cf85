import type { Bypass, Finding } from '../../model/report.ts';
import { abbreviate } from '../../model/text.ts';
import { describeHidden, type HiddenCause } from './client-address.ts';
import { annotate, edit, error, note, type ServiceRef, warning } from './next-steps.ts';

/** A setting that does not do what the Service's author probably expects. */
export type Advisory =
  | { kind: 'no-ports' | 'no-proxy-header-on-udp' | 'node-ports-open' }
  | { kind: 'carried-by-kube-proxy' | 'annotations-bypassed' }
  | { kind: 'ip-mode-dropped' | 'annotated-ranges-bypassed' }
  | { kind: 'client-address-hidden'; cause: HiddenCause }
  | { kind: 'bypassed'; bypass: Bypass; isRestricted: boolean; isAnnotated: boolean };

/** As in "kube-proxy takes the traffic to …". */
export function bypassText({ externalIPs, ports }: Bypass): string {
  return [
    ...(externalIPs.length > 0 ? [`its externalIPs (${abbreviate(externalIPs)})`] : []),
    ...(ports.length > 0 ? [`each port that is its own nodePort (${abbreviate(ports)})`] : []),
  ].join(' and ');
}

export function bypassFix({ externalIPs, ports }: Bypass): string {
  return [
    ...(externalIPs.length > 0 ? ['remove spec.externalIPs'] : []),
    ...(ports.length > 0 ? ['change that nodePort'] : []),
  ].join(' and ');
}

function describeBypass(
  advisory: Extract<Advisory, { kind: 'bypassed' }>,
  subject: ServiceRef,
): Finding {
  const { bypass, isRestricted, isAnnotated } = advisory;
  const taken = `kube-proxy takes the traffic to ${bypassText(bypass)} before svclb sees it`;
  const fix = `To end that, ${bypassFix(bypass)}.`;
  const next = edit(subject, bypassFix(bypass));
  if (isRestricted) {
    const also = isAnnotated ? ', and ignores the svclb/ annotations' : '';
    const message = `${taken}. There it admits clients outside the source ranges${also}. ${fix}`;
    return warning('SourceRangesBypassed', message, next);
  }
  return isAnnotated
    ? warning('AnnotationsBypassed', `${taken}, and ignores the svclb/ annotations. ${fix}`, next)
    : note('CarriedByKubeProxy', `${taken}.`);
}

export function describeAdvisory(advisory: Advisory, subject: ServiceRef): Finding {
  switch (advisory.kind) {
    case 'no-ports':
      return error('NoPorts', 'It has no ports.', edit(subject, 'add spec.ports'));
    case 'no-proxy-header-on-udp':
      return note(
        'NoProxyHeaderOnUDP',
        'svclb/proxy-protocol applies to TCP. Its UDP ports are relayed with no header.',
      );
    case 'node-ports-open':
      return note(
        'NodePortsOpen',
        "Its NodePorts are kube-proxy's, and bypass the source ranges. To close them, set allocateLoadBalancerNodePorts to false and remove each nodePort.",
        edit(subject, 'make that change'),
      );
    case 'client-address-hidden':
      return describeHidden(advisory.cause, subject);
    case 'bypassed':
      return describeBypass(advisory, subject);
    case 'carried-by-kube-proxy':
      return note(
        'CarriedByKubeProxy',
        "Its ipMode is VIP: kube-proxy carries the traffic to the published addresses, and svclb only the rest, such as loopback's.",
        annotate(subject, 'svclb/ip-mode', 'Proxy'),
      );
    case 'ip-mode-dropped':
      return warning(
        'IpModeDropped',
        'The API server does not store ipMode, so Proxy acts as VIP: kube-proxy takes all of its ports at the published addresses, and ignores the svclb/ annotations.',
        'upgrade Kubernetes to 1.30 or later, with the feature gate LoadBalancerIPMode on',
      );
    case 'annotated-ranges-bypassed':
      return warning(
        'AnnotatedRangesBypassed',
        'Its source ranges are only in the annotation, which kube-proxy ignores, so any client gets in.',
        edit(subject, 'move the ranges to spec.loadBalancerSourceRanges'),
      );
    case 'annotations-bypassed':
      return warning(
        'AnnotationsBypassed',
        'Its ipMode is VIP: kube-proxy carries the traffic to the published addresses, and ignores the svclb/ annotations.',
        annotate(subject, 'svclb/ip-mode', 'Proxy'),
      );
  }
}
