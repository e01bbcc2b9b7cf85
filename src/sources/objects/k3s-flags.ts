import type { K3sFlags } from '../../model/snapshot.ts';
import { listOr, parseJson } from '../../util/json.ts';
import type { Field } from './field.ts';

/** k3s's command line as a JSON list, with its config file merged in and each `--a=b` split. */
const ARGUMENTS_ANNOTATION = 'k3s.io/node-args';

/** Undefined unless the Node is one of k3s. */
export function readK3sFlags(node: Field): K3sFlags | undefined {
  const text = node.get('metadata').get('annotations').get(ARGUMENTS_ANNOTATION).text();
  if (text === undefined) return undefined;
  const words = listOr(parseJson(text)).filter((word) => typeof word === 'string');
  /** The word after each use of the flag. */
  const valuesOf = (flag: string): string[] =>
    words.flatMap((word, index) => (word === flag ? (words[index + 1] ?? '') : []));
  const isSet = (flag: string): boolean => (valuesOf(flag).at(-1) ?? 'false') !== 'false';
  const disabled = valuesOf('--disable').flatMap((list) => list.split(','));
  return {
    // An agent's flags do not show what the servers run.
    serviceLb: words.includes('server')
      ? !disabled.some((name) => name.trim() === 'servicelb')
      : undefined,
    noCloudController: isSet('--disable-cloud-controller'),
    rootless: isSet('--rootless'),
  };
}
