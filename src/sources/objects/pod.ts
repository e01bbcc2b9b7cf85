import type { Labels, LocalPod, Namespace } from '../../model/network-policy.ts';
import { DEFAULT_NAMESPACE, readName, readProtocol } from './common.ts';
import type { Field } from './field.ts';

export function readLabels(labels: Field): Labels {
  return Object.fromEntries(labels.keys().map((key) => [key, labels.get(key).text() ?? '']));
}

export function readNamespace(object: Field): Namespace {
  const labels = readLabels(object.get('metadata').get('labels'));
  return { name: readName(object, '').name, labels };
}

function readNamedPorts(spec: Field): LocalPod['namedPorts'] {
  const sidecars = spec
    .get('initContainers')
    .items()
    .filter((container) => container.get('restartPolicy').text() === 'Always');
  return [...spec.get('containers').items(), ...sidecars]
    .flatMap((container) => container.get('ports').items())
    .flatMap((entry) => {
      const [name, port] = [entry.get('name').word(), entry.get('containerPort').port()];
      return name && port ? [{ name, protocol: readProtocol(entry), port }] : [];
    });
}

/**
 * Undefined for a pod with no address of its own. A finished pod still shows the address that it
 * had, which may be another pod's by now.
 */
export function readPod(object: Field): LocalPod | undefined {
  const [spec, status] = [object.get('spec'), object.get('status')];
  const isFinished = ['Succeeded', 'Failed'].includes(status.get('phase').text() ?? '');
  const entries = status.get('podIPs').items();
  const addresses = entries.flatMap((entry) => entry.get('ip').ip() ?? []);
  if (isFinished || addresses.length === 0 || spec.get('hostNetwork').boolean()) return undefined;
  return {
    ...readName(object, DEFAULT_NAMESPACE),
    labels: readLabels(object.get('metadata').get('labels')),
    addresses,
    namedPorts: readNamedPorts(spec),
  };
}
