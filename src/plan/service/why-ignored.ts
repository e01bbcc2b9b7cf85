import type { ServiceReason } from '../../findings/table.ts';
import { isChoosing } from '../../model/options.ts';
import { hasForeignProxy } from '../../model/ownership.ts';
import type { Service } from '../../model/snapshot.ts';
import type { PlanContext } from '../plan-context.ts';

/** The reason to report for a Service that this svclb is not responsible for. */
export function whyIgnored(
  service: Service,
  { options }: Pick<PlanContext, 'options'>,
): ServiceReason {
  if (service.type === 'ExternalName') return { kind: 'external-name' };
  if (isChoosing(options)) return { kind: 'not-chosen' };
  if (hasForeignProxy(service)) return { kind: 'other-proxy', proxy: service.proxyName ?? '' };
  if (service.type === 'LoadBalancer') {
    return { kind: 'other-class', theirs: service.loadBalancerClass };
  }
  if (service.headless && service.externalIPs.length === 0) return { kind: 'headless' };
  const leftToKubeProxy = service.externalIPs.length > 0 && !service.headless;
  return { kind: 'not-load-balancer', type: service.type, leftToKubeProxy };
}
