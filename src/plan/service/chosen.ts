import type { HostReason } from '../../findings/table.ts';
import type { Options } from '../../model/options.ts';
import type { Service, Snapshot } from '../../model/snapshot.ts';

// The Services that the command line chooses, by name or with `-l`.

/**
 * A chosen Service is planned as a `LoadBalancer` of our class, whatever its type. Its addresses in
 * the cluster are dropped, since kube-proxy or another load balancer serves those.
 */
export function asChosen(service: Service, { loadBalancerClass }: Options): Service {
  return {
    ...service,
    type: 'LoadBalancer',
    loadBalancerClass,
    proxyName: undefined,
    externalIPs: [],
    loadBalancerIP: undefined,
    ingress: [],
  };
}

/** A reason for each name, and for a selector, that matches no Service. */
export function choiceReasons(snapshot: Snapshot, { selector }: Options): HostReason[] {
  const { origin } = snapshot;
  const reasons = (snapshot.unmatched ?? []).map((name): HostReason => ({
    kind: 'no-such-service',
    ...name,
    origin,
  }));
  if (selector !== undefined && !snapshot.services.some(({ chosen }) => chosen === 'labels')) {
    reasons.push({ kind: 'nothing-selected', selector: selector.text, origin });
  }
  return reasons;
}
