import type { ServiceProtocol } from './address.ts';
import type { Requirement } from './label-selector.ts';
import type { ObjectName } from './object-name.ts';

// The part of a snapshot that says which clients may reach this node's pods.

/** For all the policies of one backend together. The relay has to index each range. */
export const MAX_BACKEND_RANGES = 10_000;

export type Labels = Record<string, string>;

/** Canonical CIDRs. */
export interface IpBlock {
  cidr: string;
  except: string[];
}

/** A selector is a list of requirements that must all hold, so an empty one selects everything. */
export interface PodPeer {
  pods: Requirement[];
  /** Absent: the policy's own namespace. */
  namespaces?: Requirement[];
}

export interface PolicyPort {
  protocol: ServiceProtocol;
  /** A number, or the name of a container's port. Absent: every port. */
  port?: number | string;
  endPort?: number;
}

/** An empty list matches everything. */
export interface IngressRule {
  from: (IpBlock | PodPeer)[];
  ports: PolicyPort[];
}

/** A NetworkPolicy that has the type `Ingress`. */
export interface NetworkPolicy extends ObjectName {
  podSelector: Requirement[];
  ingress: IngressRule[];
  /** Why it could not be read. It then isolates its pods, and admits nobody. */
  problem?: string;
}

/** A pod of this node that has addresses of its own: neither a hostNetwork nor a finished one. */
export interface LocalPod extends ObjectName {
  labels: Labels;
  addresses: string[];
  namedPorts: { name: string; protocol: ServiceProtocol; port: number }[];
}

export interface Namespace {
  name: string;
  labels: Labels;
}

export interface PolicyObjects {
  policies: NetworkPolicy[];
  /** Both are empty while no policy concerns a served Service. */
  pods: LocalPod[];
  namespaces: Namespace[];
  /** They are needed but have not arrived, so an address with no pod may still be a pod's. */
  podsUnlisted?: boolean;
}
