// The Lease resource, as both the leader election and the node Leases use it.
import { collectionPath } from '../kube/list.ts';
import { objectOr, textOr } from '../util/json.ts';
import { ANNOTATION, type LeaseAnnotations } from './lease-format.ts';

/** A write that takes longer is of no use as a renewal. */
export const LEASE_TIMEOUT_MS = 8000;

/**
 * The fields that we use of a `coordination.k8s.io/v1` Lease. An absent one is the empty string.
 */
export interface Lease {
  name: string;
  resourceVersion: string;
  holder: string;
  /** On the holder's wall clock, so the leader's expiry only checks whether it has changed. */
  renewTime: string;
  annotations: LeaseAnnotations;
}

export function readLease(object: unknown): Lease {
  const { metadata, spec } = objectOr(object);
  const { name, resourceVersion, annotations } = objectOr(metadata);
  const { holderIdentity, renewTime } = objectOr(spec);
  const annotation = (key: string): string => textOr(objectOr(annotations)[key]) ?? '';
  return {
    name: textOr(name) ?? '',
    resourceVersion: textOr(resourceVersion) ?? '',
    holder: textOr(holderIdentity) ?? '',
    renewTime: textOr(renewTime) ?? '',
    annotations: {
      [ANNOTATION.node]: annotation(ANNOTATION.node),
      [ANNOTATION.version]: annotation(ANNOTATION.version),
      [ANNOTATION.internalIps]: annotation(ANNOTATION.internalIps),
      [ANNOTATION.externalIps]: annotation(ANNOTATION.externalIps),
      [ANNOTATION.advertisements]: annotation(ANNOTATION.advertisements),
    },
  };
}

export function leasesPath(namespace?: string): string {
  return collectionPath('/apis/coordination.k8s.io/v1', 'leases', namespace);
}

/** The current time as a Kubernetes `MicroTime`, which needs six fractional digits. */
export function microTime(): string {
  return new Date().toISOString().replace('Z', '000Z');
}
