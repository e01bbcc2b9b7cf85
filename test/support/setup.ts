// The only helper that imports vitest, so that the benchmarks can use the others.
import { afterAll, aroundEach, vi } from 'vitest';
import { cleanUp, withCleanup } from './cleanup.ts';

// The tests' servers are local, and must not be asked for at the developer's proxy.
for (const name of Object.keys(process.env)) {
  if (/^https?_proxy$/i.test(name)) delete process.env[name];
}

aroundEach((runTest) => withCleanup(runTest));
afterAll(() => {
  // The next file may run in this process.
  vi.useRealTimers();
  return cleanUp();
});
