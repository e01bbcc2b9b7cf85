import { CORES } from './cores.ts';

/** A global set-up's teardown, which vitest runs after it has printed its summary. */
export function teardown(): void {
  if (CORES.includes('splice')) return;
  console.log(
    'The splice core and the hand-over were not tested. ' +
      `They need FFI, in Node 26.9 or later on Linux, and this is Node ${process.versions.node} on ${process.platform}.`,
  );
}
