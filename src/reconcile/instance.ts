import { startRelayThread } from '../dataplane/thread/thread.ts';
import { Firewall } from '../firewall/firewall.ts';
import { StaleFlows } from '../firewall/stale-flows.ts';
import { Rendezvous } from '../handover/rendezvous.ts';
import type { KubeClient } from '../kube/client.ts';
import { messageOf } from '../model/errors.ts';
import type { Instance } from '../model/instance.ts';
import type { Logger } from '../model/log.ts';
import { type Options, usesHooks } from '../model/options.ts';
import type { RelaySettings } from '../model/relay.ts';
import type { Report } from '../model/report.ts';
import type { Source } from '../model/snapshot.ts';
import type { Timings } from '../model/timings.ts';
import { hooksOf } from '../plan/output/listeners.ts';
import { proxiedUdpRoutes } from '../plan/output/proxied-udp.ts';
import { describeHeldBack } from '../plan/reasons/update.ts';
import type { Plan } from '../plan/types.ts';
import { startPublisher } from '../status/publisher.ts';
import { shareCredentials } from '../tunnel/credentials.ts';
import { DialWatch } from './dial-watch.ts';
import { descriptionOf, SiblingWatch, scopeOf } from '../handover/sibling-watch.ts';
import { HostPortWatch } from './host-port-watch.ts';
import { type Applied, Reconciler } from './reconciler.ts';
import { Reporter } from './reporter.ts';
import { ReturnRoutes } from './return-routes.ts';
import { Advertiser, type AdvertiserInputs } from './advertiser.ts';

const POLL_INTERVAL_MS = 2000;

export interface InstanceParts {
  options: Options;
  timings: Timings;
  source: Source;
  client?: KubeClient;
  log: Logger;
  /** We can no longer serve, and the process should end. */
  onFatal: (error: Error) => void;
  /** Called after each change. */
  onReport?: (report: Report) => void;
  /** Called, maybe more than once, when we are stopping and a successor wants the admin port. */
  onReplaced?: () => void;
}

type State = { kind: 'running' } | { kind: 'stopping'; stopped: Promise<void> };

function relaySettings(options: Options, timings: Timings): RelaySettings {
  return {
    ffi: options.ffi,
    mayHandOver: options.stateDir !== undefined,
    connectTimeoutMs: options.connectTimeoutMs,
    busyHoldOffMs: options.nodeName === undefined ? 0 : timings.nodeHoldOffMs,
    maxConnections: options.maxConnections,
    maxUdpFlows: options.maxUdpFlows,
  };
}

/** Joins the source, the relay thread, the hooks and the status writer, and owns their lifetime. */
export async function startInstance(parts: InstanceParts): Promise<Instance> {
  const { options, timings, source, client, log } = parts;
  let state: State = { kind: 'running' };
  // An error in one pass leaves the last plan serving, and the pass is tried again.
  const onError = (error: unknown): void => {
    if (state.kind !== 'running') return;
    log.error({ err: error }, `cannot apply the change: ${messageOf(error)}`);
  };
  const siblings = new SiblingWatch(
    options,
    () => descriptionOf(reconciler, options, state.kind !== 'running'),
    () => {
      if (state.kind !== 'running' && siblings.successorWantsAdminPort(options.admin?.port))
        parts.onReplaced?.();
    },
  );
  const isSuperseded = (): boolean => siblings.superseded;
  const firewall = usesHooks(options)
    ? new Firewall({ log, isSuperseded, owner: scopeOf(options), onChange: publishAndLog })
    : undefined;
  const staleFlows = firewall && options.mode === 'node' ? new StaleFlows(log) : undefined;
  const relay = startRelayThread({
    entry: new URL('relay-thread.js', import.meta.url),
    settings: relaySettings(options, timings),
    log,
    onDeath: parts.onFatal,
    tunnelPort: client && shareCredentials(client),
  });
  const publisher =
    client && options.publish
      ? startPublisher({ client, options, timings, log, isSuperseded })
      : undefined;

  const returnRoutes =
    firewall &&
    new ReturnRoutes({
      log,
      isSuperseded,
      owner: scopeOf(options),
      relay,
      markBit: options.markBit,
      hasSibling: () => siblings.hasSibling,
      onChange: publishAndLog,
      onError,
    });
  const withPreservationFailures = (plan: Plan): Plan => returnRoutes?.withFailures(plan) ?? plan;
  const dials = new DialWatch(relay, () => {
    if (dials.failing.some(({ isTransparent }) => isTransparent)) returnRoutes?.checkNow();
    publishAndLog();
  });
  const hostPorts =
    publisher && firewall && options.nodeName !== undefined
      ? new HostPortWatch(publishAndLog)
      : undefined;
  const advertiser = new Advertiser(options);

  function advertiserInputs({ plan, bindFailures }: Applied): AdvertiserInputs {
    return {
      plan: withPreservationFailures(plan),
      bindFailures,
      hookErrors: firewall?.errors() ?? {},
      failing: dials.failing,
      firewall: hostPorts && { hostPorts: hostPorts.hostPorts },
    };
  }
  /** Called when the applied plan, the hooks' errors or the failing dials change. */
  function publishAndLog(): void {
    const { applied } = reconciler;
    if (applied && !applied.snapshot.stale && state.kind === 'running') {
      publisher?.update(applied.snapshot, advertiser.advertisements(advertiserInputs(applied)));
    }
    reporter.changed();
  }
  function onApplied({ snapshot, plan, bindFailures }: Applied): void {
    void siblings.announce();
    firewall?.apply(hooksOf(plan, bindFailures));
    staleFlows?.apply(proxiedUdpRoutes(plan, snapshot, bindFailures));
    publishAndLog();
  }
  function onHeldBack(): void {
    void siblings.announce();
    reporter.changed();
  }
  const reconciler = new Reconciler({
    options,
    source,
    relay,
    siblings,
    requestReturnRules: (plan) => returnRoutes?.request(plan),
    onApplied,
    onHeldBack,
    onError,
  });
  const reporter = new Reporter({
    ...parts,
    relay,
    firewall,
    onError,
    reconciler,
    dials,
    withPreservationFailures,
    moreFindings: () => [...siblings.findings(), ...(publisher?.findings() ?? [])],
  });
  const poll = setInterval(() => {
    Promise.all([reconciler.pollHost(), siblings.refresh(), dials.refresh()]).catch(onError);
    hostPorts?.poll().catch(onError);
  }, POLL_INTERVAL_MS);

  const isReady = (): boolean =>
    reconciler.applied !== undefined &&
    !reconciler.applied.snapshot.stale &&
    state.kind === 'running';
  // Both ends of a hand-over: from now on it accepts a predecessor's sockets, and `stop` gives ours.
  const rendezvous =
    options.stateDir === undefined || process.platform !== 'linux'
      ? undefined
      : new Rendezvous({
          folder: options.stateDir,
          nodeAndScope: `${options.nodeName ?? ''} ${scopeOf(options)}`,
          isReady,
          relay,
          log,
        });

  async function stop(): Promise<void> {
    reconciler.stop();
    reporter.stop();
    source.stop();
    staleFlows?.stop();
    // Whatever is not handed over is drained.
    await rendezvous?.handOver();
    const deadline = performance.now() + options.drainTimeoutMs;
    await Promise.all([
      relay.drain(options.drainTimeoutMs),
      siblings.refresh().then(() => publisher?.stop({ withdraw: !siblings.hasServingSibling })),
    ]);
    // The hooks stay through the drain, so that a new client is refused and not left waiting.
    await siblings.refresh();
    const isLast = !siblings.hasServingSibling;
    const remove = isLast && reconciler.applied !== undefined;
    await Promise.all([firewall?.stop({ remove }), returnRoutes?.stop({ isLast, deadline })]);
    clearInterval(poll);
    siblings.close();
    await relay.destroy();
  }

  try {
    if (options.hooks === 'on') await firewall?.check();
    await siblings.refresh();
    await source.start(() => reconciler.sourceChanged());
  } catch (error) {
    await stop();
    throw error;
  }
  reconciler.sourceChanged();
  return {
    isReady,
    heldBack: () => reconciler.heldBack && describeHeldBack(reconciler.heldBack.regression),
    hasSibling: () => siblings.hasSibling,
    ping: () => relay.ping(),
    report: () => reporter.report(),
    stats: () => relay.stats(),
    async reportMetrics() {
      await dials.refresh();
      const { applied } = reconciler;
      return applied ? advertiser.reportMetrics(advertiserInputs(applied)) : { portErrors: [] };
    },
    sourceHealth: () => source.health(),
    stop() {
      if (state.kind === 'running') state = { kind: 'stopping', stopped: stop() };
      return state.stopped;
    },
    abort: () => relay.destroy(),
  };
}
