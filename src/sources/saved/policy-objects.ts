import type { Requirement } from '../../model/label-selector.ts';
import type {
  IpBlock,
  LocalPod,
  NetworkPolicy,
  PodPeer,
  PolicyObjects,
} from '../../model/network-policy.ts';
import type { Field } from '../objects/field.ts';
import { readIpBlock, readPolicyPort } from '../objects/network-policy.ts';
import { readPorts } from '../objects/slice.ts';
import { choice, dnsLabel, ip, list, optionalList, present, record, text } from './fields.ts';

function readRequirement(requirement: Field): Requirement {
  const key = text(requirement.get('key'));
  const operator = choice(requirement.get('operator'), ['in', 'notin', 'exists', 'absent']);
  if (operator === 'exists' || operator === 'absent') return { key, operator };
  return { key, operator, values: list(requirement.get('values'), text) };
}

function readPeer(peer: Field): IpBlock | PodPeer {
  if (peer.get('cidr').value !== undefined) {
    present(peer.get('except'));
    return readIpBlock(peer);
  }
  return {
    pods: list(peer.get('pods'), readRequirement),
    namespaces: optionalList(peer.get('namespaces'), readRequirement),
  };
}

function readPolicy(policy: Field): NetworkPolicy {
  return {
    namespace: dnsLabel(policy.get('namespace')),
    name: text(policy.get('name')),
    podSelector: list(policy.get('podSelector'), readRequirement),
    ingress: list(policy.get('ingress'), (rule) => ({
      from: list(rule.get('from'), readPeer),
      ports: list(rule.get('ports'), readPolicyPort),
    })),
    problem: policy.get('problem').text(),
  };
}

function readPod(pod: Field): LocalPod {
  return {
    namespace: dnsLabel(pod.get('namespace')),
    name: text(pod.get('name')),
    labels: record(pod.get('labels'), text),
    addresses: list(pod.get('addresses'), ip),
    namedPorts: readPorts(present(pod.get('namedPorts'))),
  };
}

/** Reads back the `networkPolicy` of a saved snapshot. */
export function readPolicyObjects(objects: Field): PolicyObjects | undefined {
  if (objects.value === undefined) return undefined;
  return {
    policies: list(objects.get('policies'), readPolicy),
    pods: list(objects.get('pods'), readPod),
    namespaces: list(objects.get('namespaces'), (namespace) => ({
      name: dnsLabel(namespace.get('name')),
      labels: record(namespace.get('labels'), text),
    })),
    podsUnlisted: objects.get('podsUnlisted').boolean(),
  };
}
