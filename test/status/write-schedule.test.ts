import { expect, test } from 'vitest';
import { WriteSchedule } from '../../src/status/write-schedule.ts';
import { merge } from '../../src/status/merge.ts';
import { at, advertisement, trackedNode, web, written } from './builders.ts';

const decision = merge(web(), [trackedNode('a', advertisement([at('10.0.0.1')]))]);

/** We write, and another controller puts its own address back. Returns how long we then wait. */
function round(schedule: WriteSchedule, now: number): number {
  const result = written(schedule.service, decision);
  schedule.succeeded(schedule.service, decision, result, now);
  schedule.service = written(result, { ingress: [{ ip: '10.9.9.9' }] });
  expect([schedule.detectOverwrite(now), schedule.detectOverwrite(now)]).toEqual([true, false]);
  return schedule.dueAt(now) - now;
}

test('a status that is right is never due', () => {
  expect(new WriteSchedule(written(web(), decision), decision).dueAt(0)).toBe(Infinity);
});

test('an ipMode that the server dropped is neither written again nor taken for overwritten', () => {
  const schedule = new WriteSchedule(web(), decision);
  schedule.succeeded(web(), decision, written(web(), decision), 0);
  const ingress = decision.ingress.map(({ ip, ports }) => ({ ip, ports }));
  schedule.service = written(web(), { ...decision, ingress });
  expect([schedule.detectOverwrite(0), schedule.dueAt(0)]).toEqual([false, Infinity]);
});

test('a write waits 3 s for pending nodes, and no longer once they have advertised', () => {
  const schedule = new WriteSchedule(web(), { ...decision, incomplete: true });
  expect([schedule.dueAt(1000), schedule.dueAt(2000)]).toEqual([4000, 4000]);
  schedule.decision = decision;
  expect(schedule.dueAt(2000)).toBeLessThanOrEqual(2000);
});

test('a write that the watch has yet to show is neither repeated nor taken for overwritten', () => {
  const schedule = new WriteSchedule(web(), decision);
  schedule.succeeded(web(), decision, written(web(), decision), 0);
  expect(schedule.detectOverwrite(100)).toBe(false);
  expect(schedule.dueAt(100)).toBe(60_000);
});

test('failures wait twice as long each time, up to a minute, until the Service changes', () => {
  const schedule = new WriteSchedule(web(), decision);
  const waits = Array.from({ length: 8 }, () => {
    schedule.failed(web(), decision, 0);
    return schedule.dueAt(0) / 1000;
  });
  expect(waits).toEqual([1, 2, 4, 8, 16, 32, 60, 60]);
  schedule.service = web({ resourceVersion: '2' });
  expect(schedule.dueAt(0)).toBe(0);
});

test('two overwrites are put right at once, and more make it back off, up to five minutes', () => {
  const schedule = new WriteSchedule(web(), decision);
  const waits = Array.from({ length: 9 }, () => round(schedule, 0) / 1000);
  expect(waits).toEqual([0, 0, 10, 20, 40, 80, 160, 300, 300]);
  expect(round(schedule, 600_000)).toBe(0);
});

test('backing off does not hold up the removal of a finalizer', () => {
  const schedule = new WriteSchedule(web(), decision);
  expect([round(schedule, 0), round(schedule, 0), round(schedule, 0)]).toEqual([0, 0, 10_000]);
  schedule.decision = { ingress: [], removeFinalizer: true };
  expect(schedule.dueAt(0)).toBe(0);
});
