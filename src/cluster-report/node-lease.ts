import type { LeaseScope } from '../findings/cluster.ts';
import { describe, type Reason } from '../findings/table.ts';
import type { Options } from '../model/options.ts';
import type { ServiceSummary } from '../model/summary.ts';
import { decode, type NodeContent, unzipAdvertisements } from '../status/lease-format.ts';
import { readSummaries } from '../status/lease-summary.ts';
import { DEFAULT_TIMINGS } from '../timing/timings.ts';
import { messageOf } from '../util/errors.ts';
import type { ListedLease } from './read.ts';
import type { NodeReport } from './types.ts';

// Decodes one node's Lease, and judges from its `renewTime` and `holderIdentity` whether the node's
// svclb is live, silent or stopped. The Lease may come from an older or a newer release.

/** As much of a node's Lease as this release can read. */
export interface DecodedLease {
  report: NodeReport;
  content: NodeContent;
  /** By the Service's uid. */
  summaries: ReadonlyMap<string, ServiceSummary>;
}

interface FormatCheck extends Pick<NodeReport, 'lease'> {
  summaries?: Map<string, ServiceSummary>;
  cause?: string;
}

function checkFormat({ annotations }: ListedLease, { decodeError }: NodeContent): FormatCheck {
  if (decodeError)
    return { lease: decodeError.newer ? 'newer' : 'unreadable', cause: decodeError.cause };
  try {
    const summaries = readSummaries(unzipAdvertisements(annotations));
    return { lease: summaries ? 'current' : 'older', summaries };
  } catch (error) {
    return { lease: 'unreadable', cause: `a summary is bad: ${messageOf(error)}` };
  }
}

function formatReasons({ lease, cause = '' }: FormatCheck): Reason<LeaseScope>[] {
  if (lease === 'current') return [];
  if (lease === 'older') return [{ kind: 'older-lease' }];
  return [{ kind: lease === 'newer' ? 'newer-lease' : 'unreadable-lease', cause }];
}

function nodeReasons(
  report: Omit<NodeReport, 'findings'>,
  format: FormatCheck,
): Reason<LeaseScope>[] {
  const { standing, secondsSinceRenewal: seconds } = report;
  if (standing === 'stopped') return [{ kind: 'node-stopped' }];
  if (standing === 'silent') return [{ kind: 'node-silent', seconds }];
  if (seconds === undefined || seconds * 1000 > -DEFAULT_TIMINGS.nodeLease.leaseDurationMs) {
    return formatReasons(format);
  }
  return [{ kind: 'clock-ahead', seconds: -seconds }, ...formatReasons(format)];
}

/**
 * `renewTime` is compared with this machine's clock, `now`, so clock skew matters. The status
 * writer avoids that by watching for renewals, which a command that reads once cannot do.
 */
export function decodeNodeLease(lease: ListedLease, now: number, options: Options): DecodedLease {
  const content = decode(lease.annotations);
  const format = checkFormat(lease, content);
  const name = content.node || lease.holder || lease.name;
  const ageMs = now - Date.parse(lease.renewTime);
  const unlessStopped = ageMs < DEFAULT_TIMINGS.nodeLease.leaseDurationMs ? 'live' : 'silent';
  const report = {
    name,
    group: lease.group,
    standing: lease.holder === '' ? 'stopped' : unlessStopped,
    lease: format.lease,
    secondsSinceRenewal: Number.isNaN(ageMs) ? undefined : Math.round(ageMs / 1000),
  } as const;
  const scope: LeaseScope = { node: name, namespace: lease.namespace, options };
  const findings = nodeReasons(report, format).map((reason) => describe(reason, scope));
  return { report: { ...report, findings }, content, summaries: format.summaries ?? new Map() };
}
