import { shellWord } from '../model/command-line.ts';
import { quote } from '../util/text.ts';
import { type HostScope, type NextStep, note, type ServiceScope, warning } from './entry.ts';
import { command, kubectl, prose } from './next-steps.ts';

export interface LeaseScope extends HostScope {
  node: string;
  /** That of the Lease, and so of svclb's pods. */
  namespace: string;
}

function showPod(scope: LeaseScope): NextStep {
  const selector = shellWord(`spec.nodeName=${scope.node}`);
  return kubectl(scope, `get pods -o wide --field-selector ${selector}`);
}

function noLeaseServes(which: string, { namespace }: ServiceScope): string {
  return `No svclb with a Lease here serves ${which} in the namespace ${namespace}. Check the nodes' --class, --namespace and --lease-namespace.`;
}

/** What `--cluster` cannot learn from the nodes' Leases. */
export const CLUSTER_FINDINGS = {
  'older-lease': note('OlderLease', (_, scope: LeaseScope) => ({
    message:
      'An older svclb runs there. Its Lease says which ports it holds, but not whether they have backends, nor whether dials fail. svclb status in its pod knows of the backends.',
    next: showPod(scope),
  })),

  'newer-lease': warning('NewerLease', ({ cause }: { cause: string }, { node }: LeaseScope) => ({
    message: `${node} runs a newer svclb than this one, so what it serves is not known: ${cause}.`,
    next: prose('run a newer svclb here'),
  })),

  'unreadable-lease': warning(
    'UnreadableLease',
    ({ cause }: { cause: string }, scope: LeaseScope) => ({
      message: `The Lease of ${scope.node} cannot be read: ${cause}.`,
      next: showPod(scope),
    }),
  ),

  'node-stopped': warning('NodeStopped', (_, scope: LeaseScope) => ({
    message: `svclb was stopped on ${scope.node}, and has not come back.`,
    next: showPod(scope),
  })),

  'node-silent': warning('NodeSilent', ({ seconds }: { seconds?: number }, scope: LeaseScope) => {
    const when =
      seconds === undefined ? 'has no time of renewal' : `was last renewed ${seconds}s ago`;
    return {
      message: `${scope.node} has gone silent: its Lease ${when}, by this machine's clock. svclb or the node is down, or is cut off from the API server, so what it serves is not known.`,
      next: showPod(scope),
    };
  }),

  'clock-ahead': warning('ClockSkew', ({ seconds }: { seconds: number }, { node }: LeaseScope) => ({
    message: `The clock of ${node} is at least ${seconds}s ahead of this machine's, so it would pass for live that long after it fell silent.`,
    next: command('timedatectl'),
  })),

  'no-lease-asked-for': warning('NoLease', ({ leaseNamespace }: { leaseNamespace: string }) => ({
    message: `None of the svclb Leases in ${leaseNamespace} is for this class and namespace.`,
  })),

  'no-lease-without-class': warning('NoLease', (_, scope: ServiceScope) => ({
    message: noLeaseServes('Services with no loadBalancerClass', scope),
  })),

  // The class most likely belongs to another load balancer, so this is only a note.
  'no-lease-for-class': note('NoLease', ({ name }: { name: string }, scope: ServiceScope) => ({
    message: noLeaseServes(`the loadBalancerClass ${quote(name)}`, scope),
  })),

  'external-ips-not-in-lease': note('NotReported', () => ({
    message:
      'svclb serves its externalIPs, but the Leases cover only LoadBalancer Services. Run svclb explain in the pod of a node.',
  })),

  'not-in-lease': note('NotReported', () => ({
    message:
      "The node's Lease does not have the Service as it now is. If that lasts, the node is out of sync or its Lease is full: run svclb status in its pod.",
  })),

  'summary-not-in-lease': note('LeaseFull', () => ({
    message: "The node's Lease has room only for which ports it holds.",
  })),
};
