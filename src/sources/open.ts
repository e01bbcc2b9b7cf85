import type { KubeClient } from '../kube/client.ts';
import type { Options } from '../model/options.ts';
import type { Source } from '../model/snapshot.ts';
import type { Logger } from '../util/log.ts';
import type { ClusterOptions } from './cluster/source.ts';
import { ManifestSource } from './manifests/source.ts';
import { readStandardInput, STDIN } from './manifests/standard-input.ts';
import { SnapshotFile } from './saved/file.ts';
import { identityOf } from './saved/identity.ts';
import { SavingSource } from './saved/source.ts';

export type SourceOptions = ClusterOptions & Pick<Options, 'files' | 'kubeconfig' | 'context'>;

/**
 * The source that the flags ask for, not yet started. A bad kubeconfig is an `InputError`.
 * With `stateDir`, a cluster's snapshot is saved there, and the last one is used until it syncs.
 */
export async function openSource(
  options: SourceOptions,
  log: Logger,
  stateDir?: string,
): Promise<{ source: Source; client?: KubeClient }> {
  if (options.files.length > 0) {
    const piped = options.files.includes(STDIN.path) ? await readStandardInput(process.stdin) : '';
    return { source: new ManifestSource(options, log, piped) };
  }
  const { KubeClient } = await import('../kube/client.ts');
  const { ClusterSource } = await import('./cluster/source.ts');
  const client = await KubeClient.open({
    kubeconfig: options.kubeconfig,
    context: options.context,
  });
  const source = new ClusterSource(client, options, log);
  if (stateDir === undefined) return { source, client };
  const file = new SnapshotFile(stateDir, () => identityOf(client, options));
  return { source: new SavingSource(source, file, log), client };
}
