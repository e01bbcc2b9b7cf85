import { parseArgs } from 'node:util';
import { InputError, messageOf } from '../../src/util/errors.ts';
import { quote } from '../../src/util/text.ts';
import {
  type Core,
  CORES,
  freePort,
  sleep,
  startSvclb,
  type Svclb,
  tempDir,
} from '../../test/support/index.ts';
import { count, describeMachine, figure, mebibytes, table } from '../common/format.ts';
import { LOCALHOST } from '../common/sockets.ts';
import { sum } from '../common/stats.ts';
import { durationFlag, progress, runTool } from '../common/tool.ts';
import { descriptorCount, residentBytes } from '../common/usage.ts';
import { type Churn, startChurn } from './churn.ts';
import { type Footprint, type Gauge, leaks, startGauge } from './footprint.ts';
import { Load } from './load.ts';
import { SCENARIOS } from './scenarios.ts';
import { TcpTraffic } from './tcp.ts';
import { UdpTraffic } from './udp.ts';

// The soak fails if a byte or a UDP reply is wrong, if a clean close does not follow the last byte,
// if an RST does not arrive as one, or if a client makes no progress for PATIENCE_MS. It also fails
// if descriptors or memory leak (footprint.ts), if traffic never reaches a second backend, or if
// SIGTERM does not end in exit 0. The tests in test/bench/ provoke the faults that it should catch.

const USAGE = `Runs checked TCP and UDP traffic through svclb while its endpoints change.

Usage: npm run soak -- [flags]

  --duration TIME      how long the load runs (default 1m)
  --core NAME          the relay's core; this Node has ${CORES.join(', ')} (default ${CORES[0]})
  --update-every TIME  hand over to a new svclb after each such pause; needs the splice core`;

const PATIENCE_MS = 30_000;
/** For the last change of the manifest to apply. */
const SETTLING_MS = 1000;
const SILENCE_MS = 6 * 60_000;
const LONGEST_WARM_UP_MS = 2 * 60_000;
const PROGRESS_EVERY_MS = 10_000;

/** Flows must end soon after the load does, and a stalled machine must not fail a dial. */
const SVCLB_FLAGS = ['--bind', LOCALHOST, '--udp-idle-timeout', '2s', '--connect-timeout', '20s'];

interface Soak {
  /** The process that serves now. */
  svclb: Svclb;
  start(): Promise<Svclb>;
  updateEveryMs: number | undefined;
  updates: number;
  gauge: Gauge;
  tcp: TcpTraffic;
  udp: UdpTraffic;
  churn: Churn;
  load: Load;
}

function coreFlag(text: string): Core {
  const core = CORES.find((name) => name === text);
  if (core !== undefined) return core;
  throw new InputError(`--core: ${quote(text)} is not one of this Node's: ${CORES.join(', ')}`);
}

async function setUp(core: Core, updateEveryMs: number | undefined): Promise<Soak> {
  const port = await freePort();
  const [tcp, udp] = [new TcpTraffic(port, PATIENCE_MS), new UdpTraffic(port, PATIENCE_MS)];
  const [churn, gauge] = [await startChurn(port, tcp, udp), await startGauge()];
  const sharing = updateEveryMs === undefined ? [] : ['--state-dir', tempDir()];
  const flags = ['--file', churn.path, ...SVCLB_FLAGS, ...sharing];
  const start = (): Promise<Svclb> => startSvclb(flags, { ...gauge.options, core });
  const load = new Load(tcp, udp, churn);
  return { svclb: await start(), start, updateEveryMs, updates: 0, gauge, tcp, udp, churn, load };
}

async function update(soak: Soak): Promise<void> {
  const predecessor = soak.svclb;
  soak.svclb = await soak.start();
  const code = await predecessor.stop();
  if (code !== 0 || !predecessor.output.includes('handed over')) {
    throw new Error(`no hand-over, and exit ${code}:\n${predecessor.output.slice(-2000)}`);
  }
  soak.updates++;
}

/** Runs the load, and beside it the updates if there are to be any. */
async function runLoad(soak: Soak, ms: number): Promise<void> {
  const deadline = performance.now() + ms;
  const keepUpdating = async (pauseMs = Infinity): Promise<void> => {
    while (performance.now() + pauseMs < deadline) {
      await sleep(pauseMs);
      await update(soak);
    }
  };
  await Promise.all([soak.load.run(ms), keepUpdating(soak.updateEveryMs)]);
}

/** Gives the descriptors time to fall to `expected`, then reads the footprint. */
async function atRest({ svclb, gauge }: Soak, expected: number): Promise<Footprint> {
  await sleep(SETTLING_MS);
  let descriptors = Infinity;
  for (let waited = 0; waited < PATIENCE_MS; waited += 100) {
    await sleep(100);
    descriptors = descriptorCount(svclb.pid);
    if (descriptors <= expected) break;
  }
  // A second count could catch the descriptor with which svclb looks at the host now and then.
  return { descriptors, ...(await gauge.read(svclb.pid)) };
}

/** Holds a connection in silence for this long, then has each side write. */
async function staySilent({ tcp }: Soak, ms: number): Promise<void> {
  const connection = await tcp.connect();
  await sleep(ms);
  await tcp.play('after a long silence', SCENARIOS['open through changes'], connection);
}

/** Returns the footprints at rest: before any load, after a warm-up, and at the end. */
async function exercise(
  soak: Soak,
  durationMs: number,
): Promise<[Footprint, Footprint, Footprint]> {
  const warmUpMs = Math.min(durationMs / 3, LONGEST_WARM_UP_MS);
  const fresh = await atRest(soak, Infinity);
  const loadTwice = async (): Promise<Footprint> => {
    await runLoad(soak, warmUpMs);
    // The silent connection still has its two sockets.
    const footprint = await atRest(soak, fresh.descriptors + 2);
    await runLoad(soak, durationMs - warmUpMs);
    return footprint;
  };
  const [warm] = await Promise.all([
    loadTwice(),
    staySilent(soak, Math.min(durationMs, SILENCE_MS)),
  ]);
  return [fresh, warm, await atRest(soak, fresh.descriptors)];
}

function reportProgress(soak: Soak): void {
  const start = performance.now();
  const timer = setInterval(() => {
    const { svclb, load, udp } = soak;
    if (!svclb.running) return;
    const facts = [
      `${count(sum([...load.connections.values()]))} connections`,
      `${count(udp.answered)} datagrams`,
      `${descriptorCount(svclb.pid)} descriptors`,
      `${mebibytes(residentBytes(svclb.pid))} resident`,
    ];
    progress(`${Math.round((performance.now() - start) / 1000)} s: ${facts.join(', ')}`);
  }, PROGRESS_EVERY_MS);
  timer.unref();
}

function workTable({ load, tcp, udp, churn, updates }: Soak, durationMs: number): string {
  const connections = [...load.connections].sort(([, a], [, b]) => b - a);
  return table(
    ['Work', 'Count'],
    [
      ['Seconds of load', count(durationMs / 1000)],
      ['Endpoint changes', count(churn.changes)],
      ['Updates', count(updates)],
      ...connections.map(([name, number]) => [`Connections: ${name}`, count(number)]),
      ['Seconds of the silent connection', count(Math.min(durationMs, SILENCE_MS) / 1000)],
      ['TCP gigabytes checked', figure(tcp.bytes / 1e9)],
      ['UDP flows', count(udp.flows)],
      ['Datagrams answered', count(udp.answered)],
      ['Datagrams sent again', count(udp.resent)],
    ],
  );
}

function footprintTable(footprints: readonly Footprint[]): string {
  return table(
    ['At rest', 'Before any load', 'After the warm-up', 'At the end'],
    [
      ['Descriptors', ...footprints.map(({ descriptors }) => count(descriptors))],
      ['Live memory', ...footprints.map(({ live }) => mebibytes(live))],
      ['Resident memory', ...footprints.map(({ resident }) => mebibytes(resident))],
    ],
  );
}

await runTool(USAGE, async () => {
  const flags = parseArgs({
    options: {
      duration: { type: 'string', default: '1m' },
      core: { type: 'string', default: CORES[0] },
      'update-every': { type: 'string' },
    },
  }).values;
  const durationMs = durationFlag('duration', flags.duration);
  const core = coreFlag(flags.core);
  const { 'update-every': updateEvery } = flags;
  if (updateEvery !== undefined && core !== 'splice') {
    throw new InputError('--update-every needs the splice core, and so Node 26 on Linux');
  }
  const soak = await setUp(
    core,
    updateEvery === undefined ? undefined : durationFlag('update-every', updateEvery),
  );
  reportProgress(soak);
  const footprints = await exercise(soak, durationMs).catch((error: unknown) => {
    throw new Error(`${messageOf(error)}\nsvclb last wrote:\n${soak.svclb.output.slice(-2000)}`);
  });
  const tables = [workTable(soak, durationMs), footprintTable(footprints)];
  console.log([`${describeMachine()}, the ${core} core.`, ...tables].join('\n\n'));

  const faults = leaks(...footprints);
  if (soak.churn.backendsReached() < 2) faults.push('traffic did not follow the endpoint changes');
  const code = await soak.svclb.stop();
  if (code !== 0) faults.push(`svclb exited with ${code} after SIGTERM`);
  if (faults.length > 0) throw new Error(faults.join('; '));
  progress('\nPassed: no wrong byte, no hung client, and descriptors and memory came back.');
});
