// The Service summaries in a node's Lease. Only `--cluster` reads them; status does not depend on
// them.
import { FAMILIES, type ServiceProtocol } from '../model/address.ts';
import { type JsonObject, objectOr, textOr } from '../model/json.ts';
import type { Finding, ServingState } from '../model/report.ts';
import type { PortSummary, ServiceSummary } from '../model/summary.ts';
import { readNextStep, REASON_CODE, sanitizeMessage, SharedList } from './lease-text.ts';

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

function oneOf<T extends string>(known: readonly T[], value: unknown, what: string): T {
  const found = known.find((each) => each === value);
  if (found === undefined) throw new Error(`it has an unknown ${what}`);
  return found;
}

function listOf(value: unknown, what: string): unknown[] {
  if (!Array.isArray(value)) throw new Error(`it lacks its ${what}`);
  return value;
}

function readFinding(value: unknown): Finding {
  const { code, severity, message, next } = objectOr(value);
  if (typeof code !== 'string' || !REASON_CODE.test(code))
    throw new Error('a finding lacks its code');
  return {
    code,
    severity: oneOf(SEVERITIES, severity, 'severity'),
    message:
      sanitizeMessage(textOr(message) ?? '') ||
      "The node's Lease has no room for the message. svclb explain on that node gives it.",
    ...readNextStep(typeof next === 'string' ? sanitizeMessage(next) : undefined),
  };
}

function readSummary(summary: JsonObject, findings: readonly Finding[]): ServiceSummary {
  const findingsAt = (indexes: unknown): Finding[] =>
    listOf(indexes, 'findings').map((index) => {
      const finding = typeof index === 'number' ? findings[index] : undefined;
      if (finding === undefined) throw new Error('it points to a finding that is not there');
      return finding;
    });
  const readPort = (value: unknown): PortSummary => {
    const { port, protocol, state, findings: indexes } = objectOr(value);
    if (typeof port !== 'number') throw new Error('a port lacks its number');
    return {
      port,
      protocol: oneOf(PROTOCOLS, protocol, 'protocol'),
      state: oneOf(STATES, state, 'state'),
      findings: findingsAt(indexes),
    };
  };
  return {
    state: oneOf([...STATES, 'not-chosen'], summary.state, 'state'),
    carriedBy: oneOf(['svclb', 'kube-proxy'], summary.carriedBy, 'carrier'),
    preserves: Array.isArray(summary.preserves)
      ? summary.preserves.map((family) => oneOf(FAMILIES, family, 'family'))
      : undefined,
    ports: listOf(summary.ports, 'ports').map(readPort),
    findings: findingsAt(summary.findings),
  };
}

/**
 * By the Service's uid, from the JSON of `svclb/holdings`. Undefined if the svclb that wrote it
 * predates summaries. Throws if they are malformed.
 */
export function readSummaries(advertisements: unknown): Map<string, ServiceSummary> | undefined {
  const { findings: list, services } = objectOr(advertisements);
  if (list === undefined) return undefined;
  const findings = listOf(list, 'findings').map(readFinding);
  const summaries = new Map<string, ServiceSummary>();
  for (const [uid, stored] of Object.entries(objectOr(services))) {
    const { summary } = objectOr(stored);
    if (summary !== undefined) summaries.set(uid, readSummary(objectOr(summary), findings));
  }
  return summaries;
}
