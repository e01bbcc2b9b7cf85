import { shellWord } from '../../model/command-line.ts';
import type { Finding } from '../../model/report.ts';
import { abbreviate } from '../../model/text.ts';
import { clusterKubectl, note, type ServiceRef, warning } from './next-steps.ts';

/** `policies` are each `namespace/name`, and `ports` as in `80/TCP`. */
export type PolicyReason =
  | { kind: 'guarded'; policies: string[] }
  | { kind: 'no-outside-client'; policies: string[]; ports: string[] };

export function policiesText(policies: string[]): string {
  return `the ${policies.length === 1 ? 'NetworkPolicy' : 'NetworkPolicies'} ${abbreviate(policies)}`;
}

export function describePolicy(reason: PolicyReason, subject: ServiceRef): Finding {
  const [namespace = '', name] = reason.policies[0]?.split('/') ?? [];
  if (name === undefined) {
    return note(
      'GuardedByPolicy',
      'The saved snapshot has no NetworkPolicies, so only this host is admitted until the first sync.',
    );
  }
  const policies = policiesText(reason.policies);
  if (reason.kind === 'guarded') {
    return note('GuardedByPolicy', `Its pods on this node are guarded by ${policies}.`);
  }
  return warning(
    'NoOutsideClient',
    `No client outside the cluster may reach ${abbreviate(reason.ports)}, under ${policies}. A pod's own node judges each client by the client's address, so add an ipBlock for the clients, or a rule with no "from".`,
    clusterKubectl(subject, `-n ${shellWord(namespace)} edit networkpolicy ${shellWord(name)}`),
  );
}
