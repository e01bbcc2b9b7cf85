import { type Family, isLinkLocal, isLoopback, isUnicast } from './address.ts';
import { type Cidr, inRanges } from './cidr.ts';
import type { HookErrors } from './hook.ts';

/** Whose address a pod sees: the node's, or the client's, from which svclb then dials. */
export type ClientAddress = 'node' | 'preserve';

/** For which pods and clients the client's address can be preserved. */
export interface Preservation {
  /** The Service's pods on this node. Only their replies to a client are routed through this host. */
  pods: string[];
  /** Canonical CIDRs of the clients for which it cannot be: this host, and the pods' own links. */
  exemptClients: string[];
}

/** Why a backend was dialled from the node's address although the Service asks for `preserve`. */
export const HIDDEN_REASONS = ['client', 'backend', 'unavailable'] as const;
export type HiddenReason = (typeof HIDDEN_REASONS)[number];

/** Whether a pod's reply to this address could never reach a socket of ours. */
export function isExemptClient(exemptClients: readonly Cidr[], client: string): boolean {
  return (
    isLoopback(client) ||
    isLinkLocal(client) ||
    !isUnicast(client) ||
    inRanges(exemptClients, client)
  );
}

/** The state of the sockets that use IP_TRANSPARENT to dial from a client's address. */
export interface TransparentSockets {
  /** Why none can be made: the splice core is not running, or a capability is missing. */
  lacks?: 'core' | 'capability';
  /** The families of those that are open, or have only just closed. */
  inUse: Family[];
}

/** The failures to preserve client addresses that show only at run time. */
export interface PreservationFailures extends Pick<TransparentSockets, 'lacks'> {
  ruleErrors: HookErrors;
}
