import { isObject, type JsonObject } from '../util/json.ts';
import { quote } from '../util/text.ts';

/** Go sends a header's value in UTF-8, and Node sends each character as one byte. */
function valuesOf(field: string, value: unknown): string[] {
  return [value ?? []].flat().flatMap((each) => {
    if (typeof each !== 'string') throw new Error(`${field} must be text; put it in quotes`);
    return each === '' ? [] : Buffer.from(each).toString('latin1');
  });
}

/** The headers for a kubeconfig user's `as` fields. Throws if they are bad. */
export function impersonationHeaders(user: JsonObject): Record<string, string[]> {
  const extra = user['as-user-extra'] ?? {};
  if (!isObject(extra)) throw new Error('as-user-extra must be a mapping');
  const all: [string, string[]][] = [
    ['Impersonate-User', valuesOf('as', user.as)],
    ['Impersonate-Uid', valuesOf('as-uid', user['as-uid'])],
    ['Impersonate-Group', valuesOf('as-groups', user['as-groups'])],
    // A key such as example.com/team has characters that a header's name cannot.
    ...Object.entries(extra).map(([key, values]): [string, string[]] => [
      `Impersonate-Extra-${encodeURIComponent(key).replaceAll('(', '%28').replaceAll(')', '%29')}`,
      valuesOf(`as-user-extra ${quote(key)}`, values),
    ]),
  ];
  const given = all.filter(([, values]) => values.length > 0);
  const headers = Object.fromEntries(given);
  if (given.length > 0 && headers['Impersonate-User'] === undefined) {
    throw new Error('as-uid, as-groups and as-user-extra need a user in "as"');
  }
  return headers;
}
