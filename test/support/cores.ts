import { isBuiltin } from 'node:module';
import { resolve } from 'node:path';

/** What makes the built svclb choose each core. */
export const CORE_SETTINGS = {
  splice: { env: { SVCLB_FFI: 'on' }, nodeArgs: [] },
  'zero-copy': { env: { SVCLB_FFI: 'off' }, nodeArgs: [] },
  streams: {
    env: { SVCLB_FFI: 'off' },
    nodeArgs: ['--require', resolve('test/support/unknown-node.cjs')],
  },
};

export type Core = keyof typeof CORE_SETTINGS;

const canSplice = process.platform === 'linux' && isBuiltin('node:ffi');

/** The cores that this Node can run, fastest first. */
export const CORES: [Core, ...Core[]] = canSplice
  ? ['splice', 'zero-copy', 'streams']
  : ['zero-copy', 'streams'];

/** The core of the current vitest project. Where there is none, svclb chooses. */
export const PROJECT_CORE = CORES.find((core) => core === process.env['TEST_CORE']);
