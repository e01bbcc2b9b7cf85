import type { KubeClient } from './client.ts';
import { hasStatus } from './errors.ts';
import { listPage } from './list.ts';

/** Selects no object, so that the check reads none. */
const NOTHING = 'metadata.name=svclb-access-check';

/** Whether this account may list and watch a collection. Rejects if the server does not say. */
export async function mayListAndWatch(
  client: KubeClient,
  path: string,
  signal: AbortSignal,
): Promise<boolean> {
  try {
    const { resourceVersion } = await listPage(
      client,
      { path, fieldSelector: NOTHING },
      {},
      signal,
    );
    const query = { fieldSelector: NOTHING, watch: true, resourceVersion, timeoutSeconds: 1 };
    (await client.stream(path, { query, signal })).destroy();
    return true;
  } catch (error) {
    if (hasStatus(error, 403)) return false;
    throw error;
  }
}
