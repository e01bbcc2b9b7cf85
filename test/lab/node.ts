import {
  type BackendOptions,
  httpGet,
  startBackend,
  startSvclb,
  type Svclb,
  type SvclbOptions,
  type TestBackend,
} from '../support/index.ts';
import { type Reference, ref } from './api.ts';
import type { ControlPlane } from './control-plane.ts';
import { Daemon } from './daemon.ts';
import { cable, Host } from './host.ts';
import type { LanHost } from './lan.ts';
import { requireDebian, requireKubernetes } from './requirements.ts';

export interface NodeOptions {
  labels?: Record<string, string>;
  externalIPs?: string[];
}

export interface PodOptions extends Pick<BackendOptions, 'tellsPeer' | 'onConnection'> {
  namespace?: string;
  labels?: Record<string, string>;
  /** 8080 by default, TCP and UDP. */
  port?: number;
  /** Names the TCP port. */
  portName?: string;
  /** Echoes, where by default it answers with its name. */
  echo?: boolean;
  ready?: boolean;
}

/** A Pod object, with a real backend on each of its addresses. */
export interface Pod extends Reference {
  ipv4: string;
  ipv6: string;
  /** IPv4, then IPv6. */
  backends: TestBackend[];
  setReady(ready: boolean): Promise<void>;
  /** Makes it terminating. It goes on serving. */
  terminate(): Promise<void>;
  /** Deletes the object. The backends go on until `close`, so that a stale route shows. */
  delete(): Promise<void>;
  close(): void;
}

export type LabNode = LanHost & {
  readonly name: string;
  /** IPv4, then IPv6. */
  readonly podCidrs: string[];
  /** The namespace that has the addresses of all this node's pods. */
  readonly pods: Host;
  addPod(name: string, options?: PodOptions): Promise<Pod>;
  /** In node mode, as the administrator unless `flags` name a kubeconfig. */
  startSvclb(flags?: string[], options?: SvclbOptions & { ready?: boolean }): Promise<Svclb>;
  startKubeProxy(mode: 'iptables' | 'nftables'): Promise<Daemon>;
};

/** Makes `host` a dual-stack node with no kubelet. Its pods are behind `cni0`, in 10.42.`index`.0/24. */
export async function createNode(
  plane: ControlPlane,
  host: LanHost,
  name: string,
  index: number,
  options: NodeOptions,
): Promise<LabNode> {
  const { api, kubeconfig } = plane;
  const podAddresses = (last: number): [string, string] => [
    `10.42.${index}.${last}`,
    `fd00:42:${index}::${last}`,
  ];
  const withPrefixes = (last: number): string[] =>
    podAddresses(last).map((address, family) => `${address}/${family === 0 ? 24 : 64}`);

  const pods = await Host.create();
  await cable(
    { host, device: 'cni0', addresses: withPrefixes(1) },
    { host: pods, device: 'eth0', addresses: withPrefixes(2) },
  );
  const [gateway4, gateway6] = podAddresses(1);
  await pods.ip(`route add default via ${gateway4}`, `route add ::/0 via ${gateway6}`);
  await host.sysctl('net/ipv4/ip_forward', 1);
  await host.sysctl('net/ipv6/conf/all/forwarding', 1);

  const podCidrs = withPrefixes(0);
  await api.create({
    apiVersion: 'v1',
    kind: 'Node',
    metadata: { name, labels: options.labels },
    spec: { podCIDRs: podCidrs },
    status: {
      conditions: [{ type: 'Ready', status: 'True' }],
      addresses: [
        ...[host.ipv4, host.ipv6].map((address) => ({ type: 'InternalIP', address })),
        ...(options.externalIPs ?? []).map((address) => ({ type: 'ExternalIP', address })),
      ],
    },
  });

  let lastPod = 9;
  async function addPod(podName: string, pod: PodOptions = {}): Promise<Pod> {
    const { port = 8080, ready = true, labels } = pod;
    const last = ++lastPod;
    const [ipv4, ipv6] = podAddresses(last);
    await pods.ip(...withPrefixes(last).map((address) => `address add ${address} dev eth0 nodad`));
    const serving = { ...pod, name: pod.echo ? undefined : podName, port, on: pods };
    const backends = await Promise.all(
      [ipv4, ipv6].map((address) => startBackend({ ...serving, address })),
    );

    const object = ref('Pod', podName, pod.namespace);
    const ports = pod.portName && [{ name: pod.portName, containerPort: port }];
    const spec = { nodeName: name, containers: [{ name: 'backend', image: 'none', ports }] };
    await api.create({ ...object, metadata: { ...object.metadata, labels }, spec });
    const setReady = (isReady: boolean): Promise<void> =>
      api.patchStatus(object, {
        phase: 'Running',
        podIP: ipv4,
        podIPs: [{ ip: ipv4 }, { ip: ipv6 }],
        conditions: [{ type: 'Ready', status: isReady ? 'True' : 'False' }],
      });
    await setReady(ready);
    return {
      ...object,
      ipv4,
      ipv6,
      backends,
      setReady,
      terminate: () => api.delete(object, 3600),
      delete: () => api.delete(object),
      close: () => backends.forEach((backend) => backend.close()),
    };
  }

  function startKubeProxy(mode: 'iptables' | 'nftables'): Promise<Daemon> {
    requireKubernetes('kube-proxy');
    requireDebian(mode === 'iptables' ? 'iptables' : 'nft', mode);
    const command = [
      'kube-proxy',
      `--kubeconfig=${kubeconfig}`,
      `--hostname-override=${name}`,
      `--proxy-mode=${mode}`,
      '--cluster-cidr=10.42.0.0/16,fd00:42::/32',
      // Otherwise it would change settings of the whole machine.
      '--conntrack-max-per-core=0',
      '--oom-score-adj=0',
    ];
    const hasSynced = async (): Promise<boolean> =>
      /^kubeproxy_sync_proxy_rules_duration_seconds_count\S* [1-9]/m.test(
        (await httpGet(10_249, '/metrics', host)).body,
      );
    return new Daemon(host, command, hasSynced).start();
  }

  return Object.assign(host, {
    name,
    podCidrs,
    pods,
    addPod,
    startKubeProxy,
    startSvclb(flags: string[] = [], svclbOptions = {}) {
      const credentials = flags.includes('--kubeconfig') ? [] : ['--kubeconfig', kubeconfig];
      return startSvclb(['--node-name', name, ...credentials, ...flags], {
        ...svclbOptions,
        on: host,
      });
    },
  });
}
