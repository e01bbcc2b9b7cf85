import { setFlagsFromString } from 'node:v8';

/**
 * V8 sizes its heap by the host's memory: it grows the young generation to 64 MiB, and lets the old
 * one reach four times what is live. With 1,000 Services, these two flags save 100 MiB and do not
 * slow an update. They set growth rates, since the heap's limits cannot change after start.
 */
export function keepHeapSmall(): void {
  setFlagsFromString('--semi-space-growth-factor=1');
  setFlagsFromString('--heap-growing-percent=50');
}
