// Kubernetes objects as they stand in a manifest or go to the API.
import { familyOf, type SocketAddress } from '../../src/model/address.ts';
import { SERVICE_NAME_LABEL } from '../../src/model/names.ts';

export interface KubeObject {
  apiVersion: string;
  kind: string;
  metadata: { name: string; namespace?: string; [field: string]: any };
  [field: string]: any;
}

export interface Metadata {
  namespace?: string;
  labels?: Record<string, string>;
  annotations?: Record<string, string>;
  creationTimestamp?: string;
  finalizers?: string[];
}

export interface PortFields {
  port: number;
  name?: string;
  protocol?: string;
  targetPort?: number | string;
  nodePort?: number;
}

export interface EndpointFields {
  address: string;
  ready?: boolean;
  serving?: boolean;
  terminating?: boolean;
  nodeName?: string;
}

/** A number stands for that port twice, named `tcp` and `udp`. */
export type Ports = number | PortFields[];

export interface ServiceOptions extends Metadata {
  spec?: Record<string, unknown>;
}

function portsOf(ports: Ports): PortFields[] {
  if (typeof ports !== 'number') return ports;
  return ['TCP', 'UDP'].map((protocol) => ({
    name: protocol.toLowerCase(),
    protocol,
    port: ports,
  }));
}

/** A `LoadBalancer` Service with no selector, unless `spec` says otherwise. */
export function service(name: string, ports: Ports, options: ServiceOptions = {}): KubeObject {
  const { spec, ...metadata } = options;
  return {
    apiVersion: 'v1',
    kind: 'Service',
    metadata: { name, namespace: 'default', ...metadata },
    spec: { type: 'LoadBalancer', ports: portsOf(ports), ...spec },
  };
}

/** An EndpointSlice of the Service. `ports` are the backends' ports, under the Service's names. */
export function slice(
  serviceName: string,
  ports: Ports,
  endpoints: (string | EndpointFields)[],
  options: Metadata & { name?: string } = {},
): KubeObject {
  const all = endpoints.map((each) => (typeof each === 'string' ? { address: each } : each));
  return {
    apiVersion: 'discovery.k8s.io/v1',
    kind: 'EndpointSlice',
    metadata: {
      name: serviceName,
      namespace: 'default',
      ...options,
      labels: { [SERVICE_NAME_LABEL]: serviceName, ...options.labels },
    },
    addressType: familyOf(all[0]?.address ?? ''),
    ports: portsOf(ports),
    endpoints: all.map(({ address, nodeName, ready = true, serving = ready, terminating }) => ({
      addresses: [address],
      conditions: { ready, serving, terminating },
      nodeName,
    })),
  };
}

/** A Service on `port`, TCP and UDP, and a slice for each backend, since each has its own port. */
export function serviceWith(
  name: string,
  port: number,
  backends: (SocketAddress & EndpointFields)[],
  options: ServiceOptions = {},
): KubeObject[] {
  const namespace = options.namespace ?? 'default';
  return [
    service(name, port, options),
    ...backends.map((backend, index) =>
      slice(name, backend.port, [backend], { name: `${name}-${index}`, namespace }),
    ),
  ];
}

/** A NetworkPolicy for the pods that have these labels. */
export function networkPolicy(
  name: string,
  matchLabels: Record<string, string>,
  ingress: object[],
  namespace = 'default',
): KubeObject {
  return {
    apiVersion: 'networking.k8s.io/v1',
    kind: 'NetworkPolicy',
    metadata: { name, namespace },
    spec: { podSelector: { matchLabels }, ingress },
  };
}

/** An ingress rule that admits these CIDRs. */
export function fromBlocks(...cidrs: string[]): { from: object[] } {
  return { from: cidrs.map((cidr) => ({ ipBlock: { cidr } })) };
}
