// The Service summaries in a node's Lease. Only `--cluster` reads them; status does not depend on
// them.
import { FAMILIES, type ServiceProtocol } from '../model/address.ts';
import type { Finding, ServingState } from '../model/report.ts';
import type { PortSummary, ServiceSummary } from '../model/summary.ts';
import * as shape from '../model/shape.ts';
import type { Shape } from '../model/shape.ts';
import { readNextStep, reasonCode, sanitizeMessage, SharedList } from './lease-text.ts';

const STATES: ServingState[] = ['serving', 'partial', 'no-backends', 'failing', 'refused'];
const SEVERITIES: Finding['severity'][] = ['error', 'warning', 'note'];
const PROTOCOLS: ServiceProtocol[] = ['TCP', 'UDP', 'SCTP'];

/** A `ServiceSummary` whose findings are indexes into the Lease's `findings`. */
interface PackedSummary extends Omit<ServiceSummary, 'ports' | 'findings'> {
  ports: (Omit<PortSummary, 'findings'> & { findings: number[] })[];
  findings: number[];
}

/** Packs the summaries of one Lease, which share their findings. */
export class SummaryPacker {
  readonly findings = new SharedList<Finding>();
  readonly #withMessages: boolean;

  constructor(withMessages: boolean) {
    this.#withMessages = withMessages;
  }

  pack(summary: ServiceSummary): PackedSummary {
    return {
      ...summary,
      ports: summary.ports.map((port) => ({ ...port, findings: this.#indexesOf(port.findings) })),
      findings: this.#indexesOf(summary.findings),
    };
  }

  #indexesOf(findings: Finding[]): number[] {
    return findings.map(({ code, severity, message, next }) => {
      const finding = this.#withMessages
        ? { code, severity, message: sanitizeMessage(message), next: next && sanitizeMessage(next) }
        : { code, severity, message: '' };
      return this.findings.indexFor(finding);
    });
  }
}

const NO_ROOM =
  "The node's Lease has no room for the message. svclb explain on that node gives it.";

const words = shape.lenient(shape.refine(shape.text, sanitizeMessage));

const storedFinding: Shape<Finding> = shape.refine(
  shape.object({
    code: reasonCode,
    severity: shape.oneOf(SEVERITIES),
    message: words,
    next: words,
  }),
  ({ code, severity, message, next }) => ({
    code,
    severity,
    message: message || NO_ROOM,
    ...readNextStep(next),
  }),
);

function summaryShape(stored: readonly Finding[]): Shape<ServiceSummary> {
  const findings = shape.list(
    shape.refine(shape.count, (index) => stored[index] ?? shape.fail('no such finding')),
  );
  const port = shape.object<PortSummary>({
    port: shape.port,
    protocol: shape.oneOf(PROTOCOLS),
    state: shape.oneOf(STATES),
    findings,
  });
  return shape.object<ServiceSummary>({
    state: shape.oneOf([...STATES, 'not-chosen']),
    carriedBy: shape.oneOf(['svclb', 'kube-proxy']),
    preserves: shape.optional(shape.list(shape.oneOf(FAMILIES))),
    ports: shape.list(port),
    findings,
  });
}

/**
 * By the Service's uid, from the JSON of `svclb/holdings`. Undefined if the svclb that wrote it
 * predates summaries. Throws if they are malformed.
 */
export function readSummaries(advertisements: unknown): Map<string, ServiceSummary> | undefined {
  const { findings } = shape.object({ findings: shape.optional(shape.list(storedFinding)) })(
    advertisements,
  );
  if (findings === undefined) return undefined;
  const entry = shape.object({ summary: shape.optional(summaryShape(findings)) });
  const { services } = shape.object({ services: shape.record(entry) })(advertisements);
  return new Map(
    Object.entries(services).flatMap(([uid, { summary }]) =>
      summary ? [[uid, summary] as const] : [],
    ),
  );
}
