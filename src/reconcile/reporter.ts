import type { Firewall } from '../firewall/firewall.ts';
import type { KubeClient } from '../kube/client.ts';
import type { Logger } from '../model/log.ts';
import type { Options } from '../model/options.ts';
import type { Relay } from '../model/relay.ts';
import type { Finding, Report, ServiceReport } from '../model/report.ts';
import type { Source } from '../model/snapshot.ts';
import { Loop } from '../timing/loop.ts';
import { withDraining, withDialFailures } from '../plan/output/live-report.ts';
import type { ApplyResult } from '../plan/output/listeners.ts';
import { describeContextChange } from '../plan/reasons/choice.ts';
import { describeHost } from '../plan/reasons/host.ts';
import { describeHeldBack } from '../plan/reasons/update.ts';
import { emptyReport, makeReport } from '../plan/output/report.ts';
import type { Plan, ServicePlan } from '../plan/types.ts';
import type { DialWatch } from './dial-watch.ts';
import { ChangeLog } from './change-log.ts';
import { findOwningProcesses, firewallFacts } from './inspect-host.ts';
import type { Applied, Lifecycle } from './lifecycle.ts';
import type { Reconciler } from './reconciler.ts';

export interface ReporterParts {
  options: Options;
  source: Source;
  client?: KubeClient;
  relay: Relay;
  firewall?: Firewall;
  log: Logger;
  lifecycle: Lifecycle;
  reconciler: Pick<Reconciler, 'whenIdle'>;
  dials: DialWatch;
  /** Adds to a plan the current reasons why clients' addresses cannot be preserved. */
  withPreservationFailures: (plan: Plan) => Plan;
  /** The findings of the status writer and of the siblings. */
  moreFindings: () => Finding[];
  onReport?: (report: Report) => void;
  onError: (error: unknown) => void;
}

/** Makes the `Report` of the applied plan: for `/status` on request, and for the log after a change. */
export class Reporter {
  readonly #parts: ReporterParts;
  readonly #changeLog: ChangeLog;
  /** A separate loop, since finding the process that has a port is slow and must not delay a plan. */
  readonly #loop: Loop;
  /** For the log's reports. Valid until the binds or the hooks' errors, which make `key`, change. */
  #cache:
    { key: string; outcome: ApplyResult; known: WeakMap<ServicePlan, ServiceReport> } | undefined;

  constructor(parts: ReporterParts) {
    this.#parts = parts;
    // A caller that takes the reports prints the addresses itself, so the log need not.
    this.#changeLog = new ChangeLog(parts.log, parts.onReport ? 'debug' : 'info');
    this.#loop = new Loop(() => this.#logChanges().then(() => Infinity), {
      onError: parts.onError,
    });
  }

  changed(): void {
    this.#loop.wake();
  }

  stop(): void {
    this.#loop.stop();
  }

  async report(): Promise<Report> {
    const { relay, lifecycle, reconciler, dials, withPreservationFailures, moreFindings } =
      this.#parts;
    const [firewall, { ports: stats, core }, { options, drift }] = await Promise.all([
      firewallFacts(this.#parts.options),
      relay.stats(),
      this.#checkContext(),
      dials.refresh(),
    ]);
    // A port may already answer while its pass is still running. Do not report the state before it.
    await reconciler.whenIdle();
    const state = lifecycle.applied;
    if (state === undefined) {
      const unready = this.#unreadyReport();
      return { ...unready, core, findings: [...drift, ...unready.findings] };
    }
    const seen = { ...(await this.#observe(state)), firewall, stats };
    const planned = makeReport(
      withPreservationFailures(state.plan),
      seen,
      options,
      this.#sourceNow(),
    );
    const served = this.#withDialFailures(planned, state, options);
    const report = lifecycle.state.kind === 'draining' ? withDraining(served) : served;
    return { ...report, core, findings: [...drift, ...moreFindings(), ...report.findings] };
  }

  /** If kubectl's current context has changed since the start, suggested commands need `--context`. */
  async #checkContext(): Promise<{ options: Options; drift: Finding[] }> {
    const { options, client } = this.#parts;
    const current = await client?.otherContext();
    if (client === undefined || current === undefined) return { options, drift: [] };
    const { context } = client;
    return {
      options: { ...options, context, typed: [...options.typed, ['--context', context]] },
      drift: [describeContextChange(context, current, options)],
    };
  }

  async #logChanges(): Promise<void> {
    const { options, lifecycle, firewall, withPreservationFailures, onReport } = this.#parts;
    const state = lifecycle.applied;
    if (state === undefined) return this.#changeLog.record(this.#unreadyReport());
    const key = JSON.stringify([state.bindFailures, firewall?.errors()]);
    if (key !== this.#cache?.key) {
      this.#cache = { key, outcome: await this.#observe(state), known: new WeakMap() };
    }
    const { outcome, known } = this.#cache;
    const planned = makeReport(
      withPreservationFailures(state.plan),
      outcome,
      options,
      this.#sourceNow(),
      known,
    );
    const report = this.#withDialFailures(planned, state, options);
    this.#changeLog.record(report);
    onReport?.(report);
  }

  #withDialFailures(report: Report, { plan }: Applied, options: Options): Report {
    const { dials } = this.#parts;
    return withDialFailures(report, dials.failing, { origin: plan.origin, options });
  }

  /** The plan's own warnings, such as a `--bind` that matches nothing, say why it is held back. */
  #unreadyReport(): Report {
    const { options, lifecycle } = this.#parts;
    const report = emptyReport(options, this.#sourceNow());
    if (lifecycle.state.kind !== 'held-back') return report;
    const { plan, regression } = lifecycle.state;
    return {
      ...report,
      findings: [describeHeldBack(regression), ...plan.reasons.map(describeHost)],
    };
  }

  async #observe({ plan, bindFailures }: Applied): Promise<ApplyResult> {
    const hookErrors = this.#parts.firewall?.errors() ?? {};
    return { bindFailures, hookErrors, processes: await findOwningProcesses(plan, bindFailures) };
  }

  #sourceNow(): Report['source'] {
    const { source, client } = this.#parts;
    return { description: source.description, context: client?.context, ...source.health() };
  }
}
