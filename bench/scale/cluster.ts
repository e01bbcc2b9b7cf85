import { sleep } from '../../test/support/index.ts';
import { figure, mebibytes, MIB, table } from '../common/format.ts';
import { progress } from '../common/tool.ts';
import { cpuStopwatch, peakResidentBytes, residentBytes } from '../common/usage.ts';
import { CHOSEN_CORE } from './core.ts';
import { type Growth, growthTable, measureGrowth, type Subject } from './growth.ts';
import { growthTargets, type Section } from './section.ts';
import type { Stage } from './stage.ts';

export const LARGEST_CLUSTER = 1000;
const SERVICES_AT_REST = 10;
const SETTLING_MS = 10_000;
/** Long enough to include renewals of the Lease. */
const REST_MS = 30_000;

export async function atRest(stage: Stage): Promise<Section> {
  progress(`At rest: ${SERVICES_AT_REST} Services, for ${(SETTLING_MS + REST_MS) / 1000} s`);
  await stage.growTo(SERVICES_AT_REST);
  const svclb = await stage.node.startSvclb([], CHOSEN_CORE);
  await Promise.all([stage.published(), sleep(SETTLING_MS)]);
  const cpuSeconds = cpuStopwatch([svclb.pid]);
  await sleep(REST_MS);
  const millicores = (cpuSeconds() / (REST_MS / 1000)) * 1000;
  const [resident, peak] = [residentBytes(svclb.pid), peakResidentBytes(svclb.pid)];
  await svclb.stop();
  return {
    title: 'At rest',
    table: table(
      ['Services', 'Resident', 'Peak', 'CPU, millicores'],
      [[String(SERVICES_AT_REST), mebibytes(resident), mebibytes(peak), figure(millicores)]],
    ),
    targets: [{ what: 'At rest: resident, MiB', measured: resident / MIB, atMost: 110 }],
  };
}

/** A successor can wait for long, as when a rollout has a `minReadySeconds` or the old pod hangs. */
export async function waitingSuccessor(stage: Stage): Promise<Section> {
  progress(`A successor waits beside ${LARGEST_CLUSTER} Services`);
  await stage.growTo(LARGEST_CLUSTER);
  const predecessor = await stage.node.startSvclb([], CHOSEN_CORE);
  await stage.published();
  const successor = await stage.node.startSvclb([], CHOSEN_CORE);
  await sleep(SETTLING_MS);
  const stopwatches = [predecessor, successor].map(({ pid }) => cpuStopwatch([pid]));
  await sleep(REST_MS);
  const [old = 0, waiting = 0] = stopwatches.map(
    (seconds) => (seconds() / (REST_MS / 1000)) * 1000,
  );
  await predecessor.stop();
  await successor.stop();
  return {
    title: 'A successor that waits for its ports',
    table: table(
      ['Services', 'Predecessor, millicores', 'Successor, millicores'],
      [[String(LARGEST_CLUSTER), figure(old), figure(waiting)]],
    ),
    targets: [{ what: 'A waiting successor: CPU, millicores', measured: waiting, atMost: 20 }],
  };
}

async function growthAt(stage: Stage, size: number, changes: number): Promise<Growth> {
  progress(`Cluster: ${size} Services`);
  await stage.growTo(size);
  const { cluster, node, rig, fleet } = stage;
  const subject: Subject = {
    size,
    fleet,
    rig,
    launch: () => node.startSvclb([], { ...CHOSEN_CORE, ready: false }),
    settle: () => stage.published(),
    prepareChange(index, addresses) {
      const slice = fleet.slice(index, addresses);
      return () => cluster.api.patch(slice, { endpoints: slice.endpoints });
    },
  };
  return measureGrowth(subject, changes);
}

export async function clusterGrowth(stage: Stage, changes: number): Promise<Section> {
  const small = await growthAt(stage, 100, changes);
  const large = await growthAt(stage, LARGEST_CLUSTER, changes);
  const at = `Cluster, ${large.size} Services`;
  return {
    title: 'Growth on a cluster',
    table: growthTable([small, large]),
    targets: [
      { what: `${at}: change to traffic, ms`, measured: large.changeMs.median, atMost: 50 },
      { what: `${at}: peak resident, MiB`, measured: large.peakResident / MIB, atMost: 200 },
      ...growthTargets('Cluster', [small, large]),
    ],
  };
}
