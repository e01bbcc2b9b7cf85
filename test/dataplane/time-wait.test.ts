import { expect, test } from 'vitest';
import { TimeWaitEstimator } from '../../src/dataplane/policy/time-wait.ts';

test('at a steady rate of closes, the estimate of TIME_WAITs is those of the last minute', () => {
  const timeWaits = new TimeWaitEstimator();
  for (let now = 0; now < 300_000; now += 100) {
    timeWaits.add(now);
    expect(Math.abs(timeWaits.count(now) - Math.min(now / 100, 600))).toBeLessThan(2);
  }
});

test('a burst of closes fades from the estimate within two minutes', () => {
  const timeWaits = new TimeWaitEstimator();
  for (let count = 0; count < 100; count++) timeWaits.add(1000);
  const times = [1000, 59_000, 90_000, 120_000, 900_000];
  expect(times.map((now) => timeWaits.count(now))).toEqual([100, 100, 50, 0, 0]);
});
