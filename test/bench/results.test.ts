import { expect, test } from 'vitest';
import { describeCore } from '../../bench/common/core.ts';
import { drawChart } from '../../bench/compare/chart.ts';
import { render } from '../../bench/compare/report.ts';
import { resultOf } from '../../bench/compare/results.ts';
import { growthTargets, targetTable } from '../../bench/scale/section.ts';
import { parseTcpPages } from '../../bench/scale/socket-memory.ts';
import { stalledSection } from '../../bench/scale/stalled.ts';
import { wideSection } from '../../bench/scale/wide.ts';

function sample(work: number, relayCpuSeconds?: number, more = {}) {
  return { work, lost: 0, seconds: 2, relayCpuSeconds, totalCpuSeconds: 4, ...more };
}

function result(workload: any, samples: Record<string, any[]>, core = 'splice') {
  const entries = Object.entries(samples).map(([name, own]) => [{ name, title: name }, own]);
  return resultOf(workload, new Map(entries as any), core);
}

function results(...workloads: any[]) {
  const schedule = { rounds: 1, durationMs: 1000, warmUpMs: 1000 };
  const missing = { nginx: 'nginx is not installed' };
  const setUp = {
    core: 'splice',
    againstCores: { 'old.js': 'streams' },
    congestionControl: 'reno',
  };
  return { machine: 'A <machine>', ...setUp, schedule, versions: {}, missing, workloads };
}

const bulk = result('bulk', {
  svclb: [sample(8e6, 1)],
  haproxy: [sample(8e6, 2)],
  pipe: [sample(5e6, 1)],
  direct: [sample(20e6)],
});

test('work is divided by the time, by the CPU of the relay and by all CPU', () => {
  expect(bulk.peers[0]).toMatchObject({
    perSecond: { median: 4 },
    perCpuSecond: { median: 8 },
    perTotalCpuSecond: { median: 2 },
  });
});

test('a peer with no process has no figure per CPU-second and no ratio', () => {
  expect(bulk.peers[3]).toMatchObject({ perCpuSecond: undefined, svclbRatio: undefined });
});

/** One round, in which each relay does this much work in a CPU-second. */
function rates(work: Record<string, number>) {
  return Object.fromEntries(Object.entries(work).map(([name, own]) => [name, [sample(own, 1)]]));
}

const proxies = { haproxy: 50, 'haproxy-splice': 100, nginx: 80 };

test('a target is met or missed by the ratio to the best proxy, which is named', () => {
  const text = render(
    results(
      result('bulk', rates({ svclb: 90, ...proxies, pipe: 500 })),
      result('requests', rates({ svclb: 90, ...proxies, nginx: 120 })),
    ),
  );
  expect(text).toMatch(/Bulk TCP +\| HAProxy with splice +\| 0.9 +\| 0.9 +\| met /);
  expect(text).toMatch(/connections +\| nginx stream +\| 0.75 +\| 0.92 +\| missed /);
});

test('on another core than splice, the ratio has no verdict', () => {
  const other = result('bulk', rates({ svclb: 60, ...proxies }), 'zero-copy');
  expect(other.targets[0]?.met).toBeUndefined();
  expect(render(results(other))).toMatch(/\| 0.6 +\| 0.9 +\| none for the zero-copy core /);
});

test('while a proxy that may be the best is absent, a target can be missed but not met', () => {
  const met = (svclb: number) => result('bulk', rates({ svclb, haproxy: 100 })).targets[0]?.met;
  expect([met(50), met(200)]).toEqual([false, undefined]);
});

test('nginx alone decides the UDP target', () => {
  expect(result('udp', rates({ svclb: 116, nginx: 100 })).targets).toMatchObject([{ met: true }]);
});

test('the text and the chart name the core and the congestion control', () => {
  for (const output of [render(results(bulk)), drawChart(results(bulk))]) {
    expect(output).toContain('svclb ran on its splice core.');
    expect(output).toContain('TCP congestion control is reno');
  }
  expect(render(results(bulk))).toContain('old.js ran on its streams core.');
});

test.each([
  ['splice', '26.10.0', 'linux', 'SVCLB_FFI=off'],
  ['zero-copy', '26.10.0', 'linux', 'SVCLB_FFI=on'],
  ['zero-copy', '20.20.2', 'linux', 'Node 26 on Linux'],
  ['zero-copy', '26.10.0', 'darwin', 'Node 26 on Linux'],
])('after %s on Node %s and %s, the way to the other core is %s', (core, node, platform, way) => {
  expect(describeCore(core, node, platform)).toContain(way);
});

test('a missing peer is named, and its target is neither met nor missed', () => {
  const text = render(results(result('udp', { svclb: [sample(99, 1, { lost: 1 })] })));
  expect(text).toContain('Missing: nginx stream, as nginx is not installed.');
  expect(text).toContain('not measured');
  expect(text).toMatch(/\| 1% +\|/);
});

test('added latency is over no relay in the same round', () => {
  const timed = (p50: number, p99: number) => sample(1, 1, { latencyUs: { p50, p99 } });
  const { peers } = result('latency', {
    svclb: [timed(50, 100), timed(90, 400)],
    direct: [timed(20, 50), timed(70, 100)],
  });
  expect(peers[0]?.addedLatencyUs).toEqual({
    p50: { median: 25, min: 20, max: 30 },
    p99: { median: 175, min: 50, max: 300 },
  });
});

function fairness(ourWaitUs: number, core: string) {
  const waited = (p50: number) => [
    sample(8e6, 1, { latencyUs: { p50, p99: 90_000 }, lightClients: 7 }),
  ];
  const samples = { svclb: waited(ourWaitUs), haproxy: waited(4000), nginx: waited(1000) };
  return result('fair-downloads', samples, core);
}

test.each([
  ['splice', 8000, true],
  ['splice', 8001, false],
  ['zero-copy', 8000, true],
  ['zero-copy', 8001, false],
  ['streams', 8001, undefined],
])("on %s, a wait of %i µs beside plain HAProxy's 4,000 is fair: %s", (core, waitUs, met) => {
  expect(fairness(waitUs, core).targets[0]?.met).toBe(met);
});

test("fairness shows the light Service's wait and the heavy one's rate, and has no bars", () => {
  const all = results(fairness(12_000, 'splice'));
  expect(render(all)).toMatch(/svclb +\| 12 +\| 90 +\| 7 +\| 4 +\|/);
  expect(render(all)).toMatch(/downloads +\| HAProxy +\| 3 +\| 2 +\| missed /);
  expect(drawChart(all)).not.toContain('<rect x=');
});

test('bars start at zero and are as long as their figures', () => {
  const svg = drawChart(results(bulk));
  const [ours, haproxy, ...rest] = [...svg.matchAll(/<rect x=.*? width="(\d+)"/g)].map((match) =>
    Number(match[1]),
  );
  expect(ours).toBe(2 * (haproxy ?? 0));
  expect(rest).toHaveLength(1);
  expect(svg).toContain('A &lt;machine>');
});

test('a cost that grows faster than the input, or a reopened listener, misses its target', () => {
  const row = (size: number, changeMs: number, listenersKept: number): any => ({
    size,
    startUpSeconds: 1,
    peakResident: 1,
    changeMs: { median: changeMs },
    listeners: size,
    listenersKept,
  });
  const rows = [row(1, 1, 1), row(10, 9, 10), row(100, 99, 99)];
  const verdicts = targetTable(growthTargets('Test', rows)).match(/met|missed/g);
  expect(verdicts).toEqual(['met', 'missed', 'missed']);
});

test('one long stall among the changes to a wide Service misses the target', () => {
  const cost = (max: number) => {
    const stallMs = { median: 5, min: 1, max };
    return { endpoints: 200, stallMs, cpuMs: stallMs, peakResident: 1 };
  };
  const { targets } = wideSection([cost(49), cost(51)]);
  expect(targetTable(targets).match(/met|missed/g)).toEqual(['met', 'missed']);
});

test("stalled clients are judged by resident growth, and the kernel's share is shown", () => {
  const after = (eachKib: number) => 1e8 + 2000 * 1024 * eachKib;
  const section = stalledSection(
    { resident: 1e8, kernel: 1e8 },
    { resident: after(33), kernel: after(300) },
  );
  expect(section.targets).toMatchObject([{ measured: 33, atMost: 32 }]);
  expect(section.table).toMatch(/TCP buffers .*\| 300 +\|/);
});

test("the kernel's share is TCP's memory, and not UDP's", () => {
  const sockstat = 'TCP: inuse 4 orphan 0 tw 2 alloc 9 mem 157\nUDP: inuse 1 mem 3\n';
  expect(parseTcpPages(sockstat)).toBe(157);
});
