/**
 * The waits that are too long for a test to sit through. They are not settings: `main.ts` passes
 * `DEFAULT_TIMINGS`, and only the tests' own entry point passes anything else.
 */
export interface Timings {
  /**
   * How long node mode leaves a recently busy port alone, so that a restarting daemon gets it back.
   */
  readonly nodeHoldOffMs: number;
  readonly nodeLease: NodeLeaseTimings;
  readonly election: ElectionTimings;
}

/** Each node's own Lease, which is its heartbeat. */
export interface NodeLeaseTimings {
  /** The Lease expires this long after the leader last saw it renewed. */
  readonly leaseDurationMs: number;
  readonly renewIntervalMs: number;
}

/**
 * The election of the leader, which writes status. The names are those of client-go's leader
 * election.
 */
export interface ElectionTimings {
  /** Another candidate may take over once it has seen the Lease unchanged for this long. */
  readonly leaseDurationMs: number;
  /** The leader stops writing this long after its last renewal, before another can take over. */
  readonly renewDeadlineMs: number;
  /** The time between attempts to acquire or renew the Lease. */
  readonly retryPeriodMs: number;
}

export const DEFAULT_TIMINGS: Timings = {
  nodeHoldOffMs: 120_000,
  nodeLease: { leaseDurationMs: 30_000, renewIntervalMs: 10_000 },
  // Shorter than client-go's 15 s, so that a killed leader's addresses are removed within 45 s:
  // first this Lease must expire, and then its node's.
  election: { leaseDurationMs: 10_000, renewDeadlineMs: 9000, retryPeriodMs: 2500 },
};
