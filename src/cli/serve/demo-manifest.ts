export interface DemoPorts {
  http: number;
  udp: number;
  backends: { name: string; http: number; udp: number }[];
}

function serviceYaml({ http, udp }: DemoPorts): string {
  return `# svclb follows this file: change it, and see what happens.
apiVersion: v1
kind: Service
metadata:
  name: hello
  namespace: demo
spec:
  type: LoadBalancer
  # loadBalancerSourceRanges: [203.0.113.0/24]
  ports:
    - { name: http, protocol: TCP, port: ${http} }
    - { name: echo, protocol: UDP, port: ${udp} }
`;
}

function sliceYaml({ name, http, udp }: DemoPorts['backends'][number]): string {
  return `apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: hello-${name}
  namespace: demo
  labels:
    kubernetes.io/service-name: hello
addressType: IPv4
ports:
  - { name: http, protocol: TCP, port: ${http} }
  - { name: echo, protocol: UDP, port: ${udp} }
endpoints:
  - addresses: [127.0.0.1]
    conditions: { ready: true }
`;
}

export function demoManifest(ports: DemoPorts): string {
  return [serviceYaml(ports), ...ports.backends.map(sliceYaml)].join('---\n');
}
