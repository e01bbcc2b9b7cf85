// Objects as the API gives them, read by the readers that the cluster's source uses.
import { Field } from '../../src/sources/objects/field.ts';
import { readNetworkPolicy } from '../../src/sources/objects/network-policy.ts';
import { readNamespace, readPod } from '../../src/sources/objects/pod.ts';

export function pod(name: string, addresses: string[], labels = {}, more: any = {}) {
  const { namespace: inNamespace = 'default', ports, phase = 'Running', ...spec } = more;
  return {
    kind: 'Pod',
    metadata: { name, namespace: inNamespace, labels },
    spec: { containers: [{ ports }], ...spec },
    status: { phase, podIPs: addresses.map((ip) => ({ ip })) },
  };
}

export function namespace(name: string, labels = {}) {
  return { kind: 'Namespace', metadata: { name, labels } };
}

export function policyObjects(objects: any[]) {
  const all = <T>(kind: string, read: (object: Field) => T | undefined): T[] =>
    objects.filter((it) => it.kind === kind).flatMap((it) => read(new Field(it)) ?? []);
  return {
    policies: all('NetworkPolicy', readNetworkPolicy),
    pods: all('Pod', readPod),
    namespaces: all('Namespace', readNamespace),
  };
}
