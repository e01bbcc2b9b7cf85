import type { RelaySettings } from '../../model/relay.ts';
import { messageOf } from '../../util/errors.ts';
import type { Logger } from '../../util/log.ts';
import type { Core } from './core.ts';
import { zeroCopyCore } from './handles/core.ts';
import { selfTest } from './self-test.ts';
import { streamsCore } from './streams/core.ts';

/** The cores to try before plain streams. */
interface Candidates {
  /** Rejects, with the reason, where this Node or system cannot have it. */
  loadSplice(log: Logger): Promise<Core>;
  zeroCopy: Core;
}

const FAST_CORES: Candidates = {
  async loadSplice(log) {
    const { createSpliceCore, Pipes } = await import('./splice/core.ts');
    return createSpliceCore(new Pipes().open(log));
  },
  zeroCopy: zeroCopyCore,
};

/** The fastest core that passes its self-test. With `--ffi on`, it rejects unless that is splice. */
export async function selectCore(
  ffi: RelaySettings['ffi'],
  log: Logger,
  candidates = FAST_CORES,
): Promise<Core> {
  const node = process.version;
  if (ffi !== 'off') {
    let splice: Core | undefined;
    try {
      splice = await candidates.loadSplice(log);
      await selfTest(splice);
      return splice;
    } catch (error) {
      const cause = splice ? `it failed its self-test: ${messageOf(error)}` : messageOf(error);
      if (ffi === 'on') throw new Error(`--ffi on: the splice core cannot run, as ${cause}`);
      // An older Node is nothing to warn of. A core that loads and then fails is.
      log[splice ? 'warn' : 'info']({ node }, `the splice core is not used, as ${cause}`);
    }
  }
  try {
    await selfTest(candidates.zeroCopy);
    return candidates.zeroCopy;
  } catch (error) {
    log.warn(
      { cause: messageOf(error), node },
      'the zero-copy core failed its self-test; relaying with plain streams, which is slower',
    );
    return streamsCore;
  }
}
