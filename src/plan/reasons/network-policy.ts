import { shellWord } from '../../model/command-line.ts';
import { MAX_BACKEND_RANGES } from '../../model/network-policy.ts';
import type { Finding, PendingCause } from '../../model/report.ts';
import { abbreviate } from '../../model/text.ts';
import { clusterKubectl, note, type ServiceRef, warning } from './next-steps.ts';

/** `policies` and `unreadable` are each `namespace/name`, and `ports` as in `80/TCP`. */
export type PolicyReason =
  | { kind: 'guarded'; policies: string[] }
  | { kind: 'guard-pending'; cause: PendingCause }
  | { kind: 'too-many-ranges'; policies: string[] }
  | { kind: 'no-outside-client'; policies: string[]; unreadable: string[]; ports: string[] };

/** Each completes "only this host may reach the backend". */
export const PENDING_TEXTS: Record<PendingCause, string> = {
  'first-sync': 'until the first sync, since the saved snapshot has no NetworkPolicies',
  'pod-list': "until svclb has listed this node's pods and the namespaces",
  pod: "until svclb knows the pod's labels, but it sees no pod of the endpoint's targetRef at that address on this node",
  'shared-address': 'until the API shows only one pod at that address',
};

export const TOO_MANY_RANGES = `the ipBlocks for one backend come to over ${MAX_BACKEND_RANGES} ranges`;

export function policiesText(policies: string[]): string {
  return `the ${policies.length === 1 ? 'NetworkPolicy' : 'NetworkPolicies'} ${abbreviate(policies)}`;
}

function editCommand([policy = '']: string[], subject: ServiceRef): string {
  const [namespace = '', name = ''] = policy.split('/');
  const words = `-n ${shellWord(namespace)} edit networkpolicy ${shellWord(name)}`;
  return clusterKubectl(subject, words);
}

export function describePolicy(reason: PolicyReason, subject: ServiceRef): Finding {
  switch (reason.kind) {
    case 'guarded':
      return note(
        'GuardedByPolicy',
        `Its pods on this node are guarded by ${policiesText(reason.policies)}.`,
      );
    case 'guard-pending':
      return note(
        'GuardedByPolicy',
        `Where a NetworkPolicy might guard a backend, only this host is admitted ${PENDING_TEXTS[reason.cause]}.`,
      );
    case 'too-many-ranges':
      return warning(
        'NoOutsideClient',
        `Under ${policiesText(reason.policies)}, ${TOO_MANY_RANGES}. Only the pod's own node may reach such a backend, so list fewer blocks or fewer exceptions.`,
        editCommand(reason.policies, subject),
      );
    case 'no-outside-client': {
      const { ports, policies, unreadable } = reason;
      const advice =
        unreadable.length > 0
          ? `svclb cannot read ${abbreviate(unreadable)}, so correct that first.`
          : `A pod's own node judges each client by the client's address, so add an ipBlock for the clients, or a rule with no "from".`;
      return warning(
        'NoOutsideClient',
        `On ${abbreviate(ports)}, no client outside the cluster may reach this node's pods, under ${policiesText(policies)}. ${advice}`,
        editCommand([...unreadable, ...policies], subject),
      );
    }
  }
}
