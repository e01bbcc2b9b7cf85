import type { IpMode } from './options.ts';
import type { Ingress, Service } from './snapshot.ts';

/**
 * Whether these entries come from an API server that does not store `ipMode`, as before Kubernetes
 * 1.30. One that does gives every IP a mode, `VIP` by default.
 */
export function isIpModeDropped(ingress: readonly Ingress[]): boolean {
  return ingress.some(({ ip, ipMode }) => ip !== undefined && ipMode === undefined);
}

/** The mode that counts once `written` is in the status. kube-proxy takes a missing one for `VIP`. */
export function ipModeInEffect(service: Service, written: IpMode): IpMode {
  return service.proxyName === undefined && isIpModeDropped(service.ingress) ? 'VIP' : written;
}
