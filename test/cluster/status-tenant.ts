import { readFileSync } from 'node:fs';
import { loadAll } from 'js-yaml';
import { electionLeaseName, groupOf, nodeLeaseName } from '../../src/status/names.ts';
import { type Cluster, type LabNode, type NodeOptions, ref, startCluster } from '../lab/index.ts';
import {
  askTcp,
  type KubeObject,
  type Network,
  type Ports,
  service,
  type ServiceOptions,
  type Svclb,
  waitFor,
} from '../support/index.ts';

export const LEASE_NAMESPACE = 'svclb-system';
export const DUAL_STACK = { ipFamilyPolicy: 'RequireDualStack' };

export type TenantCluster = Cluster & {
  /** With the rights that the manifest grants, and no more. */
  svclbKubeconfig: string;
  /** The build of svclb that the tenants run, if not the shipped one. */
  svclbMain?: string;
  /** The audit events of svclb's own requests. */
  svclbRequests(): any[];
};

export async function startTenantCluster(
  svclbMain?: string,
  apiServerFlags?: string[],
): Promise<TenantCluster> {
  const cluster = await startCluster({ audit: true, apiServerFlags });
  const manifest = loadAll(readFileSync('image/svclb.yaml', 'utf8')) as KubeObject[];
  await cluster.api.create(manifest.filter(({ kind }) => kind !== 'DaemonSet'));
  const token = await cluster.api.token('svclb', LEASE_NAMESPACE);
  return {
    ...cluster,
    svclbMain,
    svclbKubeconfig: cluster.writeKubeconfig({ user: { token } }),
    svclbRequests: () => cluster.auditLog().filter(({ userAgent }) => userAgent === 'svclb'),
  };
}

/** A namespace with nodes and svclb of its own, so that tests can share a control plane. */
export class Tenant {
  readonly cluster: TenantCluster;
  readonly namespace: string;
  readonly nodes: LabNode[] = [];
  /** The latest on each node. */
  readonly instances = new Map<LabNode, Svclb>();

  private constructor(cluster: TenantCluster, namespace: string) {
    this.cluster = cluster;
    this.namespace = namespace;
  }

  /** svclb is not started. */
  static async create(
    cluster: TenantCluster,
    namespace: string,
    nodes: NodeOptions[],
  ): Promise<Tenant> {
    const tenant = new Tenant(cluster, namespace);
    await cluster.api.create(ref('Namespace', namespace));
    const account = ref('ServiceAccount', 'default', namespace);
    await waitFor('the default account', () => cluster.api.get(account));
    for (const [index, options] of nodes.entries()) {
      tenant.nodes.push(await cluster.addNode(`${namespace}-${index + 1}`, options));
    }
    return tenant;
  }

  static async start(
    cluster: TenantCluster,
    namespace: string,
    nodeCount: number,
  ): Promise<Tenant> {
    const nodes = Array.from({ length: nodeCount }, () => ({}));
    const tenant = await Tenant.create(cluster, namespace, nodes);
    await Promise.all(tenant.nodes.map((node) => tenant.run(node)));
    return tenant;
  }

  async run(node: LabNode, ...flags: string[]): Promise<Svclb> {
    const scope = ['--namespace', this.namespace, '--lease-namespace', LEASE_NAMESPACE];
    const { svclbKubeconfig, svclbMain: main } = this.cluster;
    const svclb = await node.startSvclb(['--kubeconfig', svclbKubeconfig, ...scope, ...flags], {
      main,
    });
    this.instances.set(node, svclb);
    return svclb;
  }

  ref(name: string) {
    return ref('Service', name, this.namespace);
  }

  /** A Service for the pods of `addPod`. A number stands for that port, TCP and UDP. */
  addService(name: string, ports: Ports, options: ServiceOptions = {}): Promise<any> {
    const selecting = { ...options, spec: { selector: { app: name }, ...options.spec } };
    const object = service(name, ports, { namespace: this.namespace, ...selecting });
    for (const port of object.spec.ports) port.targetPort = 8080;
    return this.cluster.api.create(object);
  }

  addPod(node: LabNode, app: string, name: string, options = {}) {
    return node.addPod(name, { namespace: this.namespace, labels: { app }, ...options });
  }

  get(name: string): Promise<any> {
    return this.cluster.api.get(this.ref(name));
  }

  patch(name: string, patch: object): Promise<any> {
    return this.cluster.api.patch(this.ref(name), patch);
  }

  async ingress(name: string): Promise<any[]> {
    return (await this.get(name)).status.loadBalancer.ingress ?? [];
  }

  async addresses(name: string): Promise<string[]> {
    return (await this.ingress(name)).map(({ ip }) => ip);
  }

  /** Waits until the status lists exactly these nodes' IPv4 addresses. */
  async published(name: string, nodes = this.nodes, timeoutMs?: number): Promise<void> {
    const wanted = ipv4Of(nodes).join();
    const isListed = async () => {
      const listed = (await this.addresses(name)).join();
      if (listed !== wanted) throw new Error(`it lists "${listed}"`);
      return true;
    };
    await waitFor(`${name} to list "${wanted}"`, isListed, timeoutMs);
  }

  async condition(name: string): Promise<any> {
    const { conditions = [] } = (await this.get(name)).status;
    return conditions.find(({ type }) => type === 'LoadBalancerPortsError');
  }

  /** One field of each of the Service's Events. */
  async events(name: string, field = 'reason'): Promise<string[]> {
    const events = await this.cluster.api.list('Event', { namespace: this.namespace });
    return events
      .filter((event) => event.involvedObject.name === name && event.source.component === 'svclb')
      .map((event) => event[field]);
  }

  /** The codes of what `svclb status` says on any node that is running. */
  async findings(): Promise<string[]> {
    const running = [...this.instances.values()].filter((svclb) => svclb.running);
    const reports = await Promise.all(running.map((svclb) => svclb.report()));
    return reports.flatMap(({ findings }) => findings.map(({ code }) => code));
  }

  /** How many times svclb has tried to write this Service, or any of the tenant. */
  writes(name?: string): number {
    return this.cluster
      .serviceRequests()
      .filter(({ userAgent, verb }) => userAgent === 'svclb' && !/^(list|watch)$/.test(verb))
      .filter(({ objectRef }) => objectRef.namespace === this.namespace)
      .filter(({ objectRef }) => name === undefined || objectRef.name === name).length;
  }

  get group(): string {
    return groupOf({ namespace: this.namespace });
  }

  leaseOf(nodeName: string) {
    return ref('Lease', nodeLeaseName(this.group, nodeName), LEASE_NAMESPACE);
  }

  /** The identity in the election Lease, if it has one. */
  async holder(): Promise<string | undefined> {
    const election = ref('Lease', electionLeaseName(this.group), LEASE_NAMESPACE);
    return (await this.cluster.api.get(election)).spec.holderIdentity;
  }

  writer(): Promise<LabNode> {
    return waitFor('a writer', async () => {
      const holder = await this.holder();
      return this.nodes.find(({ name }) => holder?.startsWith(`${name}_`));
    });
  }
}

export function ipv4Of(nodes: LabNode[]): string[] {
  return nodes.map(({ ipv4 }) => ipv4).sort();
}

/** The different answers to a dozen connections. */
export async function answersOf(address: string, port: number, on: Network): Promise<string[]> {
  const answers = new Set<string>();
  for (let count = 0; count < 12; count++) answers.add(await askTcp({ address, port }, { on }));
  return [...answers].sort();
}
