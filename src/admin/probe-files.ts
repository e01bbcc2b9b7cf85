import { rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Instance } from '../model/instance.ts';
import { messageOf } from '../util/errors.ts';
import type { Logger } from '../util/log.ts';
import { prepareFolder } from './folder.ts';
import { type CurrentInstance, checkAlive } from './health.ts';

const BEAT_MS = 2000;
/** Faster until the first `ready` file, since a rolling update is waiting for it. */
const STARTING_BEAT_MS = 100;

async function refresh(folder: string, instance: Instance): Promise<void> {
  if (instance.isReady()) writeFileSync(join(folder, 'ready'), '');
  else rmSync(join(folder, 'ready'), { force: true });
  await checkAlive(instance);
  writeFileSync(join(folder, 'alive'), '');
}

/**
 * Two pods share the host's ports during an update, so a probe of the admin port may reach the
 * wrong one. Files are each pod's own: its probes are `test -e ready` and `rm alive`.
 */
export function startProbeFiles(
  folder: string,
  current: CurrentInstance,
  log: Logger,
): { stop(): void } {
  prepareFolder('--probe-dir', folder, ['ready', 'alive']);
  let phase: 'starting' | 'running' | 'stopped' = 'starting';
  let failing = false;
  const beat = async (): Promise<void> => {
    if (phase === 'stopped') return;
    const instance = current();
    if (instance?.isReady()) phase = 'running';
    try {
      if (instance !== undefined) await refresh(folder, instance);
      failing = false;
    } catch (error) {
      if (!failing) log.warn({}, `cannot refresh the probe files: ${messageOf(error)}`);
      failing = true;
    }
    setTimeout(() => void beat(), phase === 'starting' ? STARTING_BEAT_MS : BEAT_MS).unref();
  };
  void beat();
  return {
    stop: () => {
      phase = 'stopped';
    },
  };
}
