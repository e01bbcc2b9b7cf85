import { InputError } from '../util/errors.ts';
import { quote } from '../util/text.ts';
import type { ObjectName } from './object-name.ts';

/** A Service as the command line names it. */
export interface ServiceName {
  /** Absent: that of `--namespace`, else the context's. */
  namespace?: string;
  name: string;
}

const KIND = /^(?:svc|services?)\//;
export const DNS_LABEL = /^[a-z\d](?:[a-z\d-]{0,61}[a-z\d])?$/;

/** `NAME` or `NAMESPACE/NAME`, either of which may follow kubectl's `svc/`. */
export function parseServiceName(text: string): ServiceName {
  const parts = text.replace(KIND, '').split('/');
  const [name = '', namespace] = parts.toReversed();
  if (parts.length <= 2 && parts.every((part) => DNS_LABEL.test(part))) return { namespace, name };
  const advice = /^\d*:\d+$/.test(text)
    ? 'to listen on another port, use --map-port'
    : 'write NAME, NAMESPACE/NAME or svc/NAME, in lower-case letters, digits and "-"';
  throw new InputError(`${quote(text)} does not name a Service; ${advice}`);
}

/** The word that `parseServiceName` reads back, even if the namespace is called `services`. */
export function serviceWord({ namespace, name }: ObjectName): string {
  const word = `${namespace}/${name}`;
  return KIND.test(word) ? `svc/${word}` : word;
}
