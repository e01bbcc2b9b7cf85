import { shellWord } from '../model/command-line.ts';
import { MAX_BACKEND_RANGES } from '../model/network-policy.ts';
import type { PendingCause } from '../model/report.ts';
import { abbreviate } from '../util/text.ts';
import { type NextStep, note, type ServiceScope, warning } from './entry.ts';
import { kubectl } from './next-steps.ts';

interface Policies {
  /** Each as `namespace/name`. */
  policies: string[];
}

interface ClosedPorts extends Policies {
  /** As in `80/TCP`. */
  ports: string[];
  unreadable: string[];
}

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

function editFirst([policy = '']: string[], { options }: ServiceScope): NextStep {
  const [namespace = '', name = ''] = policy.split('/');
  return kubectl({ namespace, options }, `edit networkpolicy ${shellWord(name)}`);
}

/** About the NetworkPolicies that guard a Service's pods on this node. */
export const POLICY_FINDINGS = {
  guarded: note('GuardedByPolicy', ({ policies }: Policies) => ({
    message: `Its pods on this node are guarded by ${policiesText(policies)}.`,
  })),

  'guard-pending': note('GuardedByPolicy', ({ cause }: { cause: PendingCause }) => ({
    message: `Where a NetworkPolicy might guard a backend, only this host is admitted ${PENDING_TEXTS[cause]}.`,
  })),

  'too-many-ranges': warning('NoOutsideClient', ({ policies }: Policies, scope: ServiceScope) => ({
    message: `Under ${policiesText(policies)}, ${TOO_MANY_RANGES}. Only the pod's own node may reach such a backend, so list fewer blocks or fewer exceptions.`,
    next: editFirst(policies, scope),
  })),

  'no-outside-client': warning('NoOutsideClient', (closed: ClosedPorts, scope: ServiceScope) => {
    const { ports, policies, unreadable } = closed;
    const advice =
      unreadable.length > 0
        ? `svclb cannot read ${abbreviate(unreadable)}, so correct that first.`
        : `A pod's own node judges each client by the client's address, so add an ipBlock for the clients, or a rule with no "from".`;
    return {
      message: `On ${abbreviate(ports)}, no client outside the cluster may reach this node's pods, under ${policiesText(policies)}. ${advice}`,
      next: editFirst([...unreadable, ...policies], scope),
    };
  }),
};
