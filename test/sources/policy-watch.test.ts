import { Readable } from 'node:stream';
import { expect, test } from 'vitest';
import { PolicyWatch } from '../../src/sources/cluster/policy-watch.ts';
import { service } from '../plan/fixtures.ts';
import { pod } from '../plan/policy-fixtures.ts';
import { networkPolicy, onCleanup } from '../support/index.ts';

test('a pod that cannot be read gets a warning', async () => {
  const lists = { networkpolicies: [networkPolicy('deny', {}, [])], pods: [pod('odd', ['no-ip'])] };
  const client: any = {
    request: async (_method: string, path: string) => ({
      metadata: { resourceVersion: '1' },
      items: lists[path.split('/').at(-1)!] ?? [],
    }),
    stream: async () => new Readable({ read() {} }),
  };
  const log: any = { warn() {}, info() {}, debug() {} };
  const watch = new PolicyWatch({ client, log, onChange() {} }, 'n1', undefined);
  onCleanup(() => watch.stop());
  watch.want([service('web')], []);
  await expect
    .poll(() => watch.warnings())
    .toEqual([{ message: expect.stringContaining('Pod default/odd is left out') }]);
});
