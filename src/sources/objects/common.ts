import type { ServiceProtocol } from '../../model/address.ts';
import type { ObjectName } from '../../model/object-name.ts';
import { DNS_LABEL } from '../../model/service-name.ts';
import { quote } from '../../util/text.ts';
import type { Field } from './field.ts';

export const DEFAULT_NAMESPACE = 'default';

/** The name of a Service or a namespace. */
export function readDnsLabel(field: Field): string | undefined {
  const name = field.word();
  if (name === undefined || DNS_LABEL.test(name)) return name;
  return field.fail(`${quote(name)} is not a valid name: use up to 63 of a-z, 0-9 and inner "-"`);
}

export function readName(object: Field, defaultNamespace: string): ObjectName {
  const metadata = object.get('metadata');
  if (metadata.value === undefined) metadata.missing();
  const name = metadata.get('name');
  return {
    namespace: readDnsLabel(metadata.get('namespace')) ?? defaultNamespace,
    name: name.word() ?? name.missing(),
  };
}

/** A label that is present with no value is empty, not absent. */
export function readLabel(object: Field, name: string): string | undefined {
  const labels = object.get('metadata').get('labels');
  return labels.get(name).text() ?? (labels.keys().includes(name) ? '' : undefined);
}

export function readProtocol(port: Field): ServiceProtocol {
  return port.get('protocol').choice(['TCP', 'UDP', 'SCTP']) ?? 'TCP';
}

/** The API takes port 0 for one that is not set. */
export function readOptionalPort(field: Field): number | undefined {
  return field.value === 0 || field.value === '0' ? undefined : field.port();
}
