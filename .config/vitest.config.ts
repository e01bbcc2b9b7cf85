import { readdirSync, readFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { defineConfig } from 'vitest/config';
import { CORES } from '../test/support/cores.ts';

/** Suites that need root or other programs. Each has its own npm script. */
const heavy = ['abi', 'chart', 'cluster', 'clients', 'image', 'package'];

/**
 * These run once for each core, in projects such as `e2e-splice` and `cluster-streams`. In the other
 * files svclb chooses its core.
 */
const e2eOnEveryCore = [
  'annotations',
  'core-choice',
  'cut',
  'failing',
  'lifecycle',
  'limits',
  'slow-backend',
  'source-ranges',
  'tcp',
  'udp',
  'udp-overflow',
  'urgent-data',
].map((name) => `test/e2e/${name}.test.ts`);
const clusterOnEveryCore = ['test/cluster/faults.test.ts', 'test/cluster/relay-*.test.ts'];

const notInDefault = [...heavy.map((name) => `test/${name}/**`), ...e2eOnEveryCore];

/** A mock does not reach a module that an earlier file imported, so these get a process each. */
const isolatedFiles = readdirSync('test', { recursive: true, encoding: 'utf8' })
  .map((path) => `test/${path}`)
  .filter((path) => path.endsWith('.test.ts') && readFileSync(path, 'utf8').includes('vi.mock('));

const setupFiles = ['test/support/setup.ts'];

const lightSettings = {
  setupFiles,
  // A new process for each file would take longer to load than most files take to run.
  isolate: false,
  tags: [
    {
      name: 'slow',
      description: 'Left out of `npm test`, and run by `npm run test:slow`.',
      timeout: 120_000,
    },
  ],
  testTimeout: 30_000,
  hookTimeout: 30_000,
  expect: { poll: { timeout: 15_000, interval: 20 } },
};

const heavySettings = {
  setupFiles,
  testTimeout: 240_000,
  hookTimeout: 600_000,
  expect: { poll: { timeout: 30_000, interval: 100 } },
};

const projects = [
  {
    ...lightSettings,
    name: 'default',
    include: ['test/**/*.test.ts'],
    exclude: [...notInDefault, ...isolatedFiles],
    globalSetup: 'test/support/left-out.ts',
  },
  {
    ...lightSettings,
    name: 'isolated',
    include: isolatedFiles,
    exclude: notInDefault,
    isolate: true,
  },
  ...heavy.map((name) => ({
    ...heavySettings,
    name,
    include: [`test/${name}/**/*.test.ts`],
    exclude: clusterOnEveryCore,
  })),
  ...CORES.flatMap((core) => {
    const env = { TEST_CORE: core };
    return [
      { ...lightSettings, name: `e2e-${core}`, include: e2eOnEveryCore, env },
      { ...heavySettings, name: `cluster-${core}`, include: clusterOnEveryCore, env },
    ];
  }),
];

export default defineConfig({
  test: {
    // The tests mostly wait on other processes, so even two cores keep several workers going.
    maxWorkers: Math.max(4, availableParallelism() - 1),
    projects: projects.map((test) => ({ test })),
  },
});
