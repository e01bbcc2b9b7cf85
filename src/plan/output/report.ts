import { familyOf, formatAddress, isLoopback } from '../../model/address.ts';
import { cached, groupBy } from '../../model/collections.ts';
import type { FirewallFacts } from '../../model/hook.ts';
import type { Options } from '../../model/options.ts';
import { backendOf, type PortStats } from '../../model/relay.ts';
import type {
  Finding,
  Guard,
  GuardReport,
  ListenerReport,
  PortReport,
  Report,
  ServiceReport,
  ServingState,
} from '../../model/report.ts';
import { describeChoice } from '../reasons/choice.ts';
import { describeHost, type HostReason } from '../reasons/host.ts';
import { describeListeners, type ListenerReason } from '../reasons/listener.ts';
import type { ServiceRef } from '../reasons/next-steps.ts';
import { describePort, type PortReason } from '../reasons/port.ts';
import { describeService } from '../reasons/service.ts';
import {
  type ListenerPlan,
  listenersOf,
  type Plan,
  type PortPlan,
  type ServicePlan,
} from '../types.ts';
import { hooksOf, listenerReason, type ApplyResult, wantedListeners } from './listeners.ts';

// Builds the report that `plan`, `status`, `explain` and the log show, from a plan and the result
// of applying it. Reasons become findings here.

/**
 * What was observed after applying the plan. The optional parts cost I/O, so they are fetched on
 * request.
 */
export interface Observations extends ApplyResult {
  firewall?: FirewallFacts;
  stats?: PortStats[];
}

interface Lookups extends Observations {
  open: Map<string, number>;
}

function listenerState(
  reason: ListenerReason | undefined,
  hasBackends: boolean,
): ListenerReport['state'] {
  if (reason === undefined) return hasBackends ? 'listening' : 'no-backends';
  // The sibling that has the port sees the same endpoints, so its listener is closed too.
  if (reason.kind === 'handover' && !hasBackends) return 'no-backends';
  const { kind } = reason;
  return kind === 'handover' || kind === 'left-to-pod' || kind === 'yielded' ? kind : 'refused';
}

function servingState(
  states: (ServingState | ListenerReport['state'])[],
  findings: Finding[],
): ServingState {
  if (states.every((state) => state === 'refused')) return 'refused';
  if (states.every((state) => state === 'refused' || state === 'no-backends')) return 'no-backends';
  return findings.some((finding) => finding.severity === 'error') ? 'partial' : 'serving';
}

/** One finding for all the listeners that share a reason. */
function listenerFindings(port: PortPlan, subject: ServiceRef, outcome: ApplyResult): Finding[] {
  const withReason = listenersOf(port).flatMap((listener: ListenerPlan) => {
    const reason = listenerReason(listener, port.protocol, outcome);
    return reason === undefined ? [] : [{ listener, reason }];
  });
  return [...groupBy(withReason, ({ reason }) => JSON.stringify(reason)).values()].map((group) => {
    const sockets = group.map(({ listener }) => listener.originalDestination ?? listener);
    const finding = describeListeners(group[0].reason, sockets, port, subject);
    const essential = group.some(({ listener }) => listener.essential);
    return essential ? finding : { ...finding, severity: 'note' };
  });
}

function firewallReasons({ port, protocol }: PortPlan, { firewall }: Observations): PortReason[] {
  const taken = firewall?.hostPorts.some(
    (rule) => rule.port === port && rule.protocol === protocol,
  );
  return taken ? [{ kind: 'host-port-rule' }] : [];
}

function reportGuards(guards: NonNullable<PortPlan['guards']>): GuardReport[] {
  const reports = new Map<Guard, GuardReport>();
  for (const { backend, guard } of guards) {
    cached(reports, guard, () => ({ backends: [], ...guard })).backends.push(
      formatAddress(backend),
    );
  }
  return [...reports.values()];
}

function reportPort(port: PortPlan, subject: ServiceRef, lookups: Lookups): PortReport {
  // The published addresses come first, since a table may have room for only one.
  const listeners = port.pools
    .flatMap((pool) => pool.listeners.map((listener) => ({ listener, pool })))
    .toSorted((a, b) => Number(b.listener.essential) - Number(a.listener.essential))
    .map(({ listener, pool }) => ({
      address: listener.address,
      port: listener.port,
      dialled: listener.originalDestination,
      carriedBy: listener.carriedBy,
      awaited: listener.leftToPod === 'awaited' || undefined,
      state: listenerState(
        listenerReason(listener, port.protocol, lookups),
        pool.backends.length > 0,
      ),
    }));
  // If others have the port on every address, a lack of backends affects no client and is not
  // reported.
  const ours = listeners.filter(({ state }) => state !== 'refused' && state !== 'yielded');
  const isLost = listeners.length > 0 && ours.length === 0;
  const findings = [
    ...listenerFindings(port, subject, lookups),
    ...[...port.reasons, ...firewallReasons(port, lookups)]
      .map((reason) => describePort(reason, port, subject))
      .filter(({ code }) => !isLost || code !== 'NoBackends'),
  ];
  const hasBackends = port.pools.some((pool) => pool.backends.length > 0);
  const open = lookups.open.get(
    `${subject.namespace}/${subject.name} ${port.port}/${port.protocol}`,
  );
  return {
    name: port.name,
    port: port.port,
    protocol: port.protocol,
    state: servingState(
      // A listener that is left to a pod, or is in handover, needs a backend like any other.
      ours.map(({ state, awaited }) => (hasBackends && !awaited ? state : 'no-backends')),
      findings,
    ),
    via: port.via,
    moved: port.moved,
    listeners,
    // Computed lazily, since the log gets a report at every change and never reads this field.
    get backends() {
      const all = port.pools.flatMap((pool) => pool.backends.map((each) => backendOf(each, pool)));
      return [...new Set(all.map(formatAddress))];
    },
    guards: port.guards && reportGuards(port.guards),
    open: lookups.stats && (open ?? 0),
    findings,
  };
}

function reportService(service: ServicePlan, subject: ServiceRef, lookups: Lookups): ServiceReport {
  const ports = service.ports.map((port) => reportPort(port, subject, lookups));
  const findings = service.reasons.map((reason) => describeService(reason, subject));
  const state = servingState(
    ports.map((port) => port.state),
    [...findings, ...ports.flatMap((port) => port.findings)],
  );
  return {
    namespace: service.namespace,
    name: service.name,
    type: service.type,
    chosen: service.chosen,
    state: service.ours ? state : 'ignored',
    ipMode: service.publication?.ipMode,
    carriedBy: service.carriedBy,
    externalTrafficPolicy: service.externalTrafficPolicy,
    bypass: service.bypass,
    sourceRanges: service.settings.sourceRanges,
    preservation: service.settings.preservation,
    ports,
    findings,
  };
}

function inputReasons(plan: Plan, firewall: FirewallFacts | undefined): HostReason[] {
  if (firewall === undefined) return [];
  for (const { listener, port } of wantedListeners(plan)) {
    if (isLoopback(listener.address)) continue;
    return [
      {
        kind: 'input-filter',
        filter: firewall.inputFilter,
        port: listener.port,
        protocol: port.protocol,
      },
    ];
  }
  return [];
}

/** The report of an instance that has applied nothing yet. */
export function emptyReport({ mode, nodeName }: Options, source: Report['source']): Report {
  return {
    mode,
    nodeName,
    source,
    ready: false,
    addresses: [],
    services: [],
    hooks: [],
    findings: [],
  };
}

/** `cache` skips the work for unchanged Services. It must be replaced when `observed` changes. */
export function makeReport(
  plan: Plan,
  observed: Observations,
  options: Options,
  source: Report['source'],
  cache = new WeakMap<ServicePlan, ServiceReport>(),
): Report {
  const lookups: Lookups = { ...observed, open: new Map() };
  for (const { namespace, service, port, protocol, open } of observed.stats ?? []) {
    lookups.open.set(`${namespace}/${service} ${port}/${protocol}`, open);
  }
  return {
    ...emptyReport(options, source),
    ready: !source.stale,
    localAddresses: plan.localAddresses,
    addresses: plan.addresses,
    services: plan.services.map((service) =>
      cached(cache, service, () => {
        const { namespace, name } = service;
        return reportService(service, { namespace, name, origin: plan.origin, options }, lookups);
      }),
    ),
    hooks: hooksOf(plan, observed.bindFailures).map((hook) => ({
      ...hook,
      error: observed.hookErrors[familyOf(hook.to.address)],
    })),
    findings: [
      ...plan.unmatched.map((reason) => describeChoice(reason, { origin: plan.origin, options })),
      ...[...plan.reasons, ...inputReasons(plan, observed.firewall)].map(describeHost),
    ],
  };
}
