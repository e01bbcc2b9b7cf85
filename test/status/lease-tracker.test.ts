import { expect, test } from 'vitest';
import { DEFAULT_TIMINGS } from '../../src/timing/timings.ts';
import { encode } from '../../src/status/lease-format.ts';
import type { Lease } from '../../src/status/lease.ts';
import { NodeLeaseTracker } from '../../src/status/lease-tracker.ts';
import { at, advertisement } from './builders.ts';

const newTracker = () => new NodeLeaseTracker(DEFAULT_TIMINGS.nodeLease);

function lease(name: string, renewal: number, fields: Partial<Lease> = {}): Lease {
  const { annotations } = encode(name, [advertisement([at('10.0.0.1')])]);
  // A time that no clock would agree with.
  const renewTime = `1999-01-01T00:00:00.${renewal}Z`;
  return { name, resourceVersion: `${renewal}`, holder: name, renewTime, annotations, ...fields };
}

function livenessOf(tracker: NodeLeaseTracker, seconds: number): string[] {
  return tracker.nodes(seconds * 1000).map(({ liveness }) => liveness);
}

/** Node `a` renews at each of these times, while the other Leases stay as they are. */
function renewA(tracker: NodeLeaseTracker, times: number[], ...others: Lease[]): NodeLeaseTracker {
  for (const seconds of times) tracker.observe([lease('a', seconds), ...others], seconds * 1000);
  return tracker;
}

test('a Lease in the first list counts only once it is seen to be renewed', () => {
  const tracker = renewA(newTracker(), [0], lease('b', 0));
  expect(livenessOf(tracker, 0)).toEqual(['unconfirmed', 'unconfirmed']);
  renewA(tracker, [1], lease('b', 0), lease('c', 1));
  expect(livenessOf(tracker, 1)).toEqual(['live', 'unconfirmed', 'live']);
});

test("a Lease expires 30 s after its last renewal by the leader's clock, and returns with the next", () => {
  const tracker = renewA(renewA(newTracker(), [0]), [5, 15, 25], lease('b', 5));
  expect(livenessOf(tracker, 34.9)).toEqual(['live', 'live']);
  expect(livenessOf(tracker, 35)).toEqual(['live', 'expired']);
  expect(livenessOf(renewA(tracker, [36], lease('b', 36)), 36)).toEqual(['live', 'live']);
});

test('an edit that is no renewal keeps no Lease alive', () => {
  const tracker = renewA(newTracker(), [0, 10], lease('b', 0));
  renewA(tracker, [20, 30], lease('b', 0, { resourceVersion: 'edited' }));
  expect(livenessOf(tracker, 30)).toEqual(['live', 'expired']);
});

test('a Lease that its node gave up expires at once', () => {
  const tracker = renewA(newTracker(), [0, 1], lease('b', 0, { holder: '' }));
  expect(livenessOf(tracker, 1)).toEqual(['live', 'expired']);
});

test('while the watch is stale no Lease expires, and afterwards each has 30 s again', () => {
  const tracker = renewA(renewA(newTracker(), [0]), [5], lease('b', 5));
  expect(livenessOf(tracker, 125)).toEqual(['live', 'live']);
  renewA(tracker, [125, 135, 145], lease('b', 5));
  expect(livenessOf(tracker, 154)).toEqual(['live', 'live']);
  expect(livenessOf(tracker, 155)).toEqual(['live', 'expired']);
});

test('resetting the expiry brings back no node that had expired', () => {
  const tracker = renewA(newTracker(), [0, 10, 20, 30], lease('b', 0));
  expect(livenessOf(tracker, 30)).toEqual(['live', 'expired']);
  tracker.resetExpiry(31_000);
  expect(livenessOf(tracker, 31)).toEqual(['live', 'expired']);
});

test('a deleted Lease counts until it would have expired, and is then forgotten', () => {
  const tracker = renewA(renewA(newTracker(), [0]), [1], lease('b', 1));
  expect(livenessOf(renewA(tracker, [10, 20, 30]), 30)).toEqual(['live', 'live']);
  expect(livenessOf(tracker, 31)).toEqual(['live']);
});

test('a renewal with nothing new gives the leader nothing to do', () => {
  const tracker = renewA(newTracker(), [0, 1]);
  const before = tracker.nodes(1000);
  expect(renewA(tracker, [11]).nodes(11_000)).toBe(before);
});

/** Whether `b` is in its grace period, for a writer that has heard from `a` all along. */
function graceOfB(tracker: NodeLeaseTracker, b: Lease, from: number, to: number): boolean {
  for (let seconds = from; seconds <= to; seconds++) renewA(tracker, [seconds], b);
  return tracker.nodes(to * 1000)[1].inGrace;
}

test("the grace period runs from expiry to ten minutes after the last renewal, by the leader's clock", () => {
  const tracker = renewA(newTracker(), [0]);
  expect(graceOfB(tracker, lease('b', 1), 1, 30)).toBe(false);
  expect(graceOfB(tracker, lease('b', 1), 31, 31)).toBe(true);
  tracker.resetExpiry(32_000);
  expect(graceOfB(tracker, lease('b', 1), 32, 600)).toBe(true);
  expect(graceOfB(tracker, lease('b', 1), 601, 601)).toBe(false);
});

test.for([
  ['four minutes ago', new Date(Date.now() - 240_000).toISOString(), 300, 360],
  ['in the future', '2999-01-01T00:00:00.000000Z', 599, 600],
  ['at no time', '', 599, 600],
] as const)(
  'a new leader gives what is left to a Lease renewed %s',
  ([, renewTime, within, past]) => {
    const [tracker, b] = [newTracker(), lease('b', 0, { renewTime })];
    expect(graceOfB(tracker, b, 0, within)).toBe(true);
    expect(graceOfB(tracker, b, within, past)).toBe(false);
  },
);

test('a Lease that its node gave up has no grace period', () => {
  const tracker = renewA(newTracker(), [0]);
  expect(graceOfB(tracker, lease('b', 1, { holder: '' }), 1, 40)).toBe(false);
});
