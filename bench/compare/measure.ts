import { messageOf } from '../../src/util/errors.ts';
import { orderFor } from '../common/stats.ts';
import { progress } from '../common/tool.ts';
import type { Rig } from '../traffic/rig.ts';
import type { Peer, Route } from './peer.ts';
import { type Sample, sampleFairness, sampleWork } from './sample.ts';
import { type WorkloadName, WORKLOADS } from './workloads.ts';

/** Enough to fill caches and buffers where there is no JIT. */
const SHORT_WARM_UP_MS = 250;

export interface Contender {
  peer: Peer;
  route: Route;
}

export interface Schedule {
  rounds: number;
  durationMs: number;
  warmUpMs: number;
}

/** Gives every peer a turn in each round. Returns each peer's samples, in the order of rounds. */
export async function measure(
  kind: WorkloadName,
  contenders: readonly Contender[],
  { rounds, durationMs, warmUpMs }: Schedule,
  light: Rig,
): Promise<Map<Peer, Sample[]>> {
  const workload = WORKLOADS[kind];
  const { title, role, fairness, warmUps = 1 } = workload;
  const sample = fairness ? sampleFairness : sampleWork;
  const able = contenders.filter(
    ({ peer }) => (peer.udp || role !== 'udp') && (peer.fairness || !fairness),
  );
  const turn = ({ peer, route }: Contender, ms: number): Promise<Sample> =>
    sample(workload, route, ms, light).catch((error: unknown) => {
      throw new Error(`${title}, through ${peer.title}: ${messageOf(error)}`);
    });

  progress(`${title}: warming up`);
  for (const contender of able) {
    await turn(contender, contender.peer.jit ? warmUps * warmUpMs : SHORT_WARM_UP_MS);
  }
  const samples = new Map<Peer, Sample[]>(able.map(({ peer }) => [peer, []]));
  for (let round = 0; round < rounds; round++) {
    progress(`${title}: round ${round + 1} of ${rounds}`);
    for (const contender of orderFor(able, round)) {
      const result = await turn(contender, durationMs);
      samples.get(contender.peer)?.push(result);
    }
  }
  return samples;
}
