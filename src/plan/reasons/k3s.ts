import { TOLERATIONS_ANNOTATION } from '../../model/names.ts';
import type { Finding } from '../../model/report.ts';
import { note, warning } from './next-steps.ts';

/** What the move from k3s's ServiceLB changes. `services` holds the first few names. */
export type K3sReason =
  | { kind: 'service-lb-on'; server: string; hasClass: boolean; noCloudController: boolean }
  | { kind: 'service-lb-unknown' }
  | { kind: 'rootless' }
  | { kind: 'tolerations'; services: string[] }
  | { kind: 'cilium' }
  | { kind: 'klipper-mode' };

const DISABLE = 'add --disable=servicelb to every k3s server, and restart k3s';
const ANY_CLASS =
  'It empties the status of Services of any class, so --class cannot run beside it.';

function describeServiceLb(reason: Extract<K3sReason, { kind: 'service-lb-on' }>): Finding {
  const effect = reason.hasClass
    ? ANY_CLASS
    : "It overwrites the Services' status, and its pods take their ports.";
  const leftovers = reason.noCloudController
    ? ' With --disable-cloud-controller, k3s leaves the svclb-* DaemonSets when ServiceLB goes: delete them then.'
    : '';
  const message = `k3s's ServiceLB is on at the server ${reason.server}. ${effect}${leftovers}`;
  return warning('ServiceLbOn', message, DISABLE);
}

export function describeK3s(reason: K3sReason): Finding {
  switch (reason.kind) {
    case 'service-lb-on':
      return describeServiceLb(reason);
    case 'service-lb-unknown':
      return note(
        'ServiceLbOn',
        `This k3s agent does not show whether ServiceLB is on. ${ANY_CLASS}`,
        DISABLE,
      );
    case 'rootless':
      return warning(
        'RootlessK3s',
        "Rootless k3s has a network of its own, and forwards none of a Service's ports from the host once ServiceLB is off. Keep ServiceLB, or run svclb on the host and not as a DaemonSet.",
        'svclb run --via port-forward',
      );
    case 'tolerations':
      return warning(
        'TolerationsIgnored',
        `svclb does not follow ${TOLERATIONS_ANNOTATION}, as on ${reason.services.join(', ')}, so a node with such a taint serves nothing. Add the tolerations to svclb's DaemonSet or Helm values, where they count for every Service, and remove the annotation.`,
        'kubectl -n svclb-system edit daemonset svclb',
      );
    case 'cilium':
      return note(
        'CiliumIpMode',
        'This node runs Cilium. Before 1.17, and in 1.18.0, its kube-proxy replacement ignores ipMode Proxy and takes the traffic to published addresses itself, so none of the svclb/ annotations applies to it.',
        'cilium version',
      );
    case 'klipper-mode':
      return note(
        'KlipperMode',
        "kube-proxy takes the traffic to the Service's published addresses before it reaches this pod. Only what goes to the node's other addresses, such as 127.0.0.1, is relayed here.",
      );
  }
}
