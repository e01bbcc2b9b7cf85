// Real pods in the default namespace, which run pod-server.cjs.
import { readFileSync } from 'node:fs';
import { expect } from 'vitest';
import type { SocketAddress } from '../../../src/model/address.ts';
import { type Host, type LanHost, ref } from '../../lab/index.ts';
import { askBoth, askTcp, askUdp, service } from '../../support/index.ts';
import { IMAGE } from '../images.ts';
import type { RealCluster } from './kubelet.ts';

export async function startPod(
  cluster: RealCluster,
  name: string,
  app: string,
  ports: object,
): Promise<void> {
  const container = {
    name: 'server',
    image: IMAGE,
    command: ['node', '--eval', readFileSync('test/image/node/pod-server.cjs', 'utf8')],
    env: [{ name: 'PORTS', value: JSON.stringify(ports) }],
    readinessProbe: { tcpSocket: { port: Object.values(ports)[0] }, periodSeconds: 1 },
  };
  const metadata = { name, namespace: 'default', labels: { app } };
  const spec = { containers: [container], terminationGracePeriodSeconds: 1 };
  await cluster.api.create({ ...ref('Pod', name), metadata, spec });
  await cluster.podReady(name);
}

/**
 * Serves a pod named `guarded`, and shows that a NetworkPolicy then keeps `outsider` from it. The
 * cluster has no policy controller, so only svclb can do that.
 */
export async function expectPolicyToHold(
  cluster: RealCluster,
  admitted: LanHost,
  outsider: Host,
): Promise<SocketAddress> {
  const target = { address: cluster.node.ipv4, port: 8000 };
  const labels = { app: 'guarded' };
  await startPod(cluster, 'guarded', labels.app, { name: target.port });
  await cluster.api.create(service('guarded', target.port, { spec: { selector: labels } }));
  await expect.poll(() => askBoth(target, { on: outsider })).toEqual(['guarded', 'guarded']);

  const from = [
    { ipBlock: { cidr: `${admitted.ipv4}/32` } },
    { namespaceSelector: { matchLabels: labels } },
  ];
  const spec = { podSelector: { matchLabels: labels }, ingress: [{ from }] };
  await cluster.api.create({ ...ref('NetworkPolicy', 'guarded'), spec });
  await expect.poll(() => askTcp(target, { on: outsider })).toBe('reset');
  expect(await askUdp(target, { on: outsider })).toBe('timeout');
  expect(await askBoth(target, { on: admitted })).toEqual(['guarded', 'guarded']);
  return target;
}
