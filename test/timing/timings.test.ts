import { describe, expect, test } from 'vitest';
import { DEFAULT_TIMINGS } from '../../src/timing/timings.ts';
import { SHORT_TIMINGS } from '../support/short-timings.ts';

// Some cluster tests run with shorter timings, so the documented ones are checked here.

test('node mode leaves a recently busy port alone for two minutes', () => {
  expect(DEFAULT_TIMINGS.nodeHoldOffMs).toBe(120_000);
});

test("a killed leader's two Leases expire, one after the other, within 45 s", () => {
  const { election, nodeLease } = DEFAULT_TIMINGS;
  const takeOverMs = election.leaseDurationMs + election.retryPeriodMs;
  expect(takeOverMs + nodeLease.leaseDurationMs).toBeLessThan(45_000);
});

describe.for([
  ['shipped', DEFAULT_TIMINGS],
  ['shortened', SHORT_TIMINGS],
] as const)('with the %s timings', ([, { election, nodeLease }]) => {
  test('a leader that cannot renew stops writing before another can take over', () => {
    expect(election.renewDeadlineMs).toBeLessThan(election.leaseDurationMs);
  });

  test('a leader outlasts two failed renewals', () => {
    expect(election.renewDeadlineMs).toBeGreaterThan(3 * election.retryPeriodMs);
  });

  test("a node's Lease lasts for three renewal intervals", () => {
    expect(nodeLease.leaseDurationMs).toBe(3 * nodeLease.renewIntervalMs);
  });

  test("each duration fits a Lease's leaseDurationSeconds, which is an integer", () => {
    expect([election.leaseDurationMs % 1000, nodeLease.leaseDurationMs % 1000]).toEqual([0, 0]);
  });
});
