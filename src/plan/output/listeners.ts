import { familyOf, isLoopback, LOOPBACK, socketKey, splitSocketKey } from '../../model/address.ts';
import { cached } from '../../model/collections.ts';
import type { Hook, HookErrors } from '../../model/hook.ts';
import type { OwningProcess } from '../../model/host.ts';
import type { BindFailures, Pool, RelayedService } from '../../model/relay.ts';
import { nameOf } from '../../model/snapshot.ts';
import type { ListenerReason } from '../reasons/listener.ts';
import {
  type Claim,
  claimsOf,
  hookedAddresses,
  isWanted,
  type ListenerPlan,
  type Plan,
  type PortPlan,
  type ServicePlan,
} from '../types.ts';

// Converts a plan into the data plane's configuration, and the results of its binds into hooks and
// into a reason for each listener that failed.

/** The result of applying a plan. */
export interface ApplyResult {
  bindFailures: BindFailures;
  hookErrors: HookErrors;
  /** By `socketKey`: the process behind an EADDRINUSE, where it could be found. */
  processes?: Record<string, OwningProcess>;
}

function relayedPools({ port, protocol, udpIdleTimeoutMs, pools }: PortPlan): Pool[] {
  if (protocol === 'SCTP') return [];
  return pools
    .map(({ listeners, backends, drainingBackends, targetPorts, allowedClients }) => ({
      port,
      protocol,
      udpIdleTimeoutMs,
      backends,
      drainingBackends,
      targetPorts,
      allowedClients,
      listeners: listeners.filter(isWanted).map((listener) => ({
        address: listener.address,
        port: listener.port,
        originalDestination: listener.originalDestination,
      })),
    }))
    .filter((pool) => pool.listeners.length > 0);
}

/** An unchanged Service stays the same object, so it is not sent to the relay thread again. */
const relayed = new WeakMap<ServicePlan, RelayedService>();

export function relayedServices(plan: Plan): RelayedService[] {
  return plan.services
    .map((service) =>
      cached(relayed, service, () => {
        const { namespace, name, settings, ports } = service;
        return { namespace, name, ...settings, pools: ports.flatMap(relayedPools) };
      }),
    )
    .filter((service) => service.pools.length > 0);
}

const sharedCauses = new WeakMap<BindFailures, { lowest: number; missing: string[] }>();

/**
 * The lowest port that failed with EACCES, and the extra loopback addresses that failed with
 * EADDRNOTAVAIL. With these, a finding can suggest one command that fixes every listener.
 */
function sharedCausesOf(bindFailures: BindFailures): { lowest: number; missing: string[] } {
  return cached(sharedCauses, bindFailures, () => {
    let lowest = Infinity;
    const missing = new Set<string>();
    for (const [key, { kind }] of Object.entries(bindFailures)) {
      const { address, port } = splitSocketKey(key);
      const isExtraLoopback = isLoopback(address) && address !== LOOPBACK[familyOf(address)];
      if (kind === 'denied') lowest = Math.min(lowest, port);
      if (kind === 'no-address' && isExtraLoopback) missing.add(address);
    }
    return { lowest, missing: [...missing].toSorted() };
  });
}

/** Why a listener is not bound or gets no traffic. Undefined if it works. */
export function listenerReason(
  listener: ListenerPlan,
  protocol: string,
  { bindFailures, hookErrors, processes }: ApplyResult,
): ListenerReason | undefined {
  if (listener.conflict !== undefined) return listener.conflict;
  if (listener.leftToPod)
    return { kind: 'left-to-pod', isAwaited: listener.leftToPod === 'awaited' };
  const key = socketKey(listener, protocol);
  const failure = bindFailures[key];
  if (failure?.kind === 'busy') return { kind: 'busy', program: processes?.[key] };
  if (failure?.kind === 'denied')
    return { kind: 'denied', lowest: sharedCausesOf(bindFailures).lowest };
  if (failure?.kind === 'no-address') {
    return { kind: 'no-address', missing: sharedCausesOf(bindFailures).missing };
  }
  const cause = listener.originalDestination && hookErrors[familyOf(listener.address)];
  return failure ?? (cause === undefined ? undefined : { kind: 'hook-failed', cause });
}

/** Every listener that the data plane is asked to bind. */
export function wantedListeners(plan: Plan): Claim[] {
  return claimsOf(plan.services).filter(({ listener }) => isWanted(listener));
}

export function boundKeys(plan: Plan, bindFailures: BindFailures): string[] {
  return wantedListeners(plan)
    .map(({ key }) => key)
    .filter((key) => bindFailures[key] === undefined);
}

/**
 * The listeners whose port another program has (EADDRINUSE), or that are in the hold-off after
 * that.
 */
export function busyKeys(bindFailures: BindFailures): string[] {
  return Object.entries(bindFailures)
    .filter(([, { kind }]) => kind === 'busy' || kind === 'held-off')
    .map(([key]) => key);
}

/**
 * The hooks to install. A hook redirects only to a port that this svclb or its sibling has bound,
 * never to another program's.
 */
export function hooksOf(plan: Plan, bindFailures: BindFailures): Hook[] {
  return wantedListeners(plan).flatMap(({ service, port, listener, key }) => {
    const { protocol } = port;
    const sources = hookedAddresses(listener);
    if (sources.length === 0 || protocol === 'SCTP') return [];
    const failure = bindFailures[key];
    if (failure !== undefined && failure.kind !== 'handover') return [];
    const to = { address: listener.address, port: listener.port };
    return sources.map((from) => ({ service: nameOf(service), protocol, from, to }));
  });
}
