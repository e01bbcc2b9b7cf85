import { type JsonObject, objectOr, textOr } from '../util/json.ts';
import { TooLargeError } from '../util/streams.ts';
import { sleepUnlessAborted, retryDelayMs } from './backoff.ts';
import type { KubeClient, Query } from './client.ts';
import { hasStatus } from './errors.ts';

/** Small enough that a page's parsed JSON does not raise the process's peak memory. */
const PAGE_SIZE = 250;
const PAGE_TIMEOUT_MS = 30_000;
const THROTTLED_TRIES = 4;

export interface Collection {
  /** As in `/api/v1/services`. */
  path: string;
  labelSelector?: string;
  fieldSelector?: string;
}

interface Page {
  items: JsonObject[];
  resourceVersion: string;
  /** The `continue` token for the next page. */
  next?: string;
}

/** The path of a resource in one namespace or in all, as in `('/api/v1', 'services', 'web')`. */
export function collectionPath(api: string, resource: string, namespace?: string): string {
  const scope = namespace === undefined ? '' : `/namespaces/${encodeURIComponent(namespace)}`;
  return `${api}${scope}/${resource}`;
}

/** One page of the current state. */
export async function listPage(
  client: KubeClient,
  { path, labelSelector, fieldSelector }: Collection,
  paging: Query,
  signal: AbortSignal,
): Promise<Page> {
  const query = { labelSelector, fieldSelector, ...paging };
  const body = await client.request('GET', path, { query, signal, timeoutMs: PAGE_TIMEOUT_MS });
  const { items = null, metadata } = objectOr(body);
  const { resourceVersion, continue: next } = objectOr(metadata);
  // Taking any other answer for an empty list would close every port.
  if (typeof resourceVersion !== 'string' || !(items === null || Array.isArray(items))) {
    throw new Error('the answer is not a Kubernetes list');
  }
  return { items: (items ?? []).map(objectOr), resourceVersion, next: textOr(next) };
}

/** Visits every object of one consistent state, and resolves with its resourceVersion. */
export async function listAll(
  client: KubeClient,
  collection: Collection,
  visit: (object: JsonObject) => void,
  signal: AbortSignal,
): Promise<string> {
  let limit = PAGE_SIZE;
  let next: string | undefined;
  let throttled = 0;
  for (;;) {
    let page: Page;
    try {
      page = await listPage(client, collection, { limit, continue: next }, signal);
    } catch (error) {
      // If each 429 started the list over, a long one might never finish on a busy server.
      const retryPage =
        next !== undefined && hasStatus(error, 429) && ++throttled < THROTTLED_TRIES;
      if (retryPage) await sleepUnlessAborted(retryDelayMs(throttled, error), signal);
      else if (error instanceof TooLargeError && limit > 1) limit = Math.ceil(limit / 8);
      else throw error;
      continue;
    }
    for (const object of page.items) visit(object);
    if (page.next === undefined) return page.resourceVersion;
    if (page.next === next) throw new Error('the server repeats one page of the list');
    [next, throttled] = [page.next, 0];
  }
}
