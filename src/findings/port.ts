import { formatAddress, type SocketAddress } from '../model/address.ts';
import { shellWord } from '../model/command-line.ts';
import { SERVICE_NAME_LABEL } from '../model/names.ts';
import { nameOf } from '../model/object-name.ts';
import { isChoosing } from '../model/options.ts';
import { reservedPortsWithout } from '../model/reserved-ports.ts';
import { portText } from '../model/snapshot.ts';
import { quote } from '../util/text.ts';
import { error, type NextStep, note, type PortScope, warning, type Words } from './entry.ts';
import {
  clusterKubectl,
  command,
  edit,
  kubectl,
  movePort,
  patchSpec,
  prose,
  rerun,
} from './next-steps.ts';

/** Only a hint, never a next step: on a host without those routes it would break ports that work. */
const IF_ROUTABLE = 'If this host has routes to the endpoints, --via pod dials them';

const PORT_COLUMNS =
  'custom-columns=POD:.metadata.name,PORTS:..ports[*].name,PROTOCOLS:..ports[*].protocol';

/** The step that sets `--reserved-ports` to this value in node mode. */
function setReservedPorts({ origin, options }: PortScope, value: string): NextStep {
  const { typed, reservedPortsSetting } = options;
  if (origin !== 'cluster') {
    const others = typed.filter(([flag]) => flag !== '--reserved-ports');
    return rerun({ typed: others }, '--reserved-ports', value);
  }
  // A flag overrides its variable, so setting the variable would then change nothing.
  if (reservedPortsSetting?.by === 'flag') {
    return prose(
      `in svclb's arguments, replace each --reserved-ports with one --reserved-ports=${value}`,
    );
  }
  // A pod cannot tell how it was installed. No `kubectl set env` is offered, since Helm chooses the
  // DaemonSet's name and namespace, and owns its variables.
  return prose(
    `in svclb's Helm values, set flags.reserved-ports: "${value}"; without Helm, set the variable SVCLB_RESERVED_PORTS=${value}`,
  );
}

function showEndpoints(scope: PortScope): NextStep {
  const selector = shellWord(`${SERVICE_NAME_LABEL}=${scope.name}`);
  return scope.origin === 'cluster'
    ? kubectl(scope, `describe endpointslices -l ${selector}`)
    : prose(`in the manifests, add or correct an EndpointSlice with the label ${selector}`);
}

function canForward({ options, port }: PortScope): boolean {
  return options.mode === 'local' && port.protocol === 'TCP';
}

function notServed({ port }: PortScope, why: string, next?: NextStep): Words {
  return { message: `${portText(port)} is not served: ${why}.`, next };
}

function closed(scope: PortScope, why: string, next = showEndpoints(scope)): Words {
  return { message: `${portText(scope.port)} refuses clients: ${why}.`, next };
}

/** Why a Service's port is refused, or has no backend. */
export const PORT_FINDINGS = {
  sctp: error('UnsupportedProtocol', (_, scope: PortScope) =>
    notServed(scope, 'svclb relays TCP and UDP', edit(scope, 'remove the port')),
  ),

  'admin-port': error('ReservedPort', (_, scope: PortScope) => ({
    message: `${portText(scope.port)} is svclb's own admin port.`,
    next:
      scope.options.mode === 'local'
        ? movePort(scope)
        : rerun(scope.options, '--admin', '127.0.0.1:19470'),
  })),

  reserved: error('ReservedPort', ({ port }: { port: number }, scope: PortScope) => {
    const { mode, reservedPortsSetting } = scope.options;
    const value = reservedPortsWithout(reservedPortsSetting?.entries ?? [], port);
    return {
      message: `${port}/${scope.port.protocol} is kept for the host by --reserved-ports. Use another port, or set that flag to ${value} if the host does not need this one.`,
      next: mode === 'node' ? setReservedPorts(scope, value) : movePort(scope),
    };
  }),

  'udp-port-forward': error('PodsUnreachable', (_, scope: PortScope) =>
    notServed(scope, 'port-forwarding carries only TCP', rerun(scope.options, '--via', 'auto')),
  ),

  'no-node-port': error('PodsUnreachable', (_, scope: PortScope) => {
    const why = 'it is to be reached through its NodePort, and has none';
    if (canForward(scope)) return notServed(scope, why, rerun(scope.options, '--via', 'auto'));
    return isChoosing(scope.options)
      ? notServed(scope, `port-forwarding carries only TCP, and it has no NodePort. ${IF_ROUTABLE}`)
      : notServed(scope, why, patchSpec(scope, 'allocateLoadBalancerNodePorts', true));
  }),

  'no-node-reachable': error('PodsUnreachable', (_, scope: PortScope) =>
    notServed(
      scope,
      `it is to be reached through its NodePort, and no Node that leads to it answers from this host. ${IF_ROUTABLE}`,
      canForward(scope)
        ? rerun(scope.options, '--via', 'auto')
        : clusterKubectl(scope, 'get nodes -o wide'),
    ),
  ),

  'no-endpoints': warning('NoBackends', (_, scope: PortScope) =>
    closed(scope, 'the Service has no endpoints'),
  ),

  'selects-no-pod': warning(
    'NoBackends',
    ({ selector }: { selector: string }, scope: PortScope) => {
      // A manifest's selector selects nothing here: only its slices count.
      if (scope.origin !== 'cluster') return closed(scope, 'the Service has no endpoints');
      return closed(
        scope,
        `the Service has no endpoints, since no running pod has the labels of its selector, ${quote(selector)}`,
        kubectl(scope, 'get pods --show-labels'),
      );
    },
  ),

  'no-container-port': warning(
    'NoBackends',
    ({ selector, targetPort }: { selector: string; targetPort: string }, scope: PortScope) =>
      closed(
        scope,
        `its selector finds pods, but none has a ${scope.port.protocol} container port named ${quote(targetPort)}, its targetPort`,
        scope.origin === 'cluster'
          ? kubectl(scope, `get pods -l ${shellWord(selector)} -o ${shellWord(PORT_COLUMNS)}`)
          : showEndpoints(scope),
      ),
  ),

  'none-ready': warning('NoBackends', ({ count }: { count: number }, scope: PortScope) =>
    closed(
      scope,
      count === 1 ? 'its one endpoint is not ready' : `none of its ${count} endpoints is ready`,
    ),
  ),

  'port-name-mismatch': warning(
    'NoBackends',
    ({ offered }: { offered?: { name: string; protocol: string } }, scope: PortScope) =>
      closed(
        scope,
        `no endpoint has a ${scope.port.protocol} port named ${quote(scope.port.name)}. They have ${offered ? `a ${offered.protocol} port named ${quote(offered.name)}` : 'no port at all'}`,
      ),
  ),

  'no-pod': warning('NoBackends', ({ hasNodePort }: { hasNodePort: boolean }, scope: PortScope) => {
    const why = 'its endpoints are not pods, so no port can be forwarded';
    return hasNodePort
      ? closed(scope, why, rerun(scope.options, '--via', 'node-port'))
      : closed(scope, `${why}. ${IF_ROUTABLE}`);
  }),

  // It stands for the other `NoBackends` kinds in a Lease, which must not change with each endpoint.
  'no-backends-in-lease': warning('NoBackends', (_, scope: PortScope) =>
    closed(
      scope,
      'no endpoint is ready for it. Without --cluster, explain reads the endpoints and says why',
      command(`svclb explain ${shellWord(nameOf(scope))}`),
    ),
  ),

  'no-local-endpoint': note('NoLocalEndpoint', (_, scope: PortScope) => ({
    message: `${portText(scope.port)} refuses clients on this node, except on loopback: its externalTrafficPolicy is Local, and no endpoint is here.`,
    next: patchSpec(scope, 'externalTrafficPolicy', 'Cluster'),
  })),

  'own-listener': warning(
    'BackendIsListener',
    ({ backend }: { backend: SocketAddress }, scope: PortScope) => ({
      message: `${portText(scope.port)} never dials its endpoint ${formatAddress(backend)}, which is a listener of svclb's own.`,
      next: showEndpoints(scope),
    }),
  ),

  'host-port-rule': warning('HostPortRule', (_, scope: PortScope) => ({
    message: `A hostPort rule takes the traffic of ${portText(scope.port)} before our socket sees it. If it is klipper's, start every k3s server with --disable=servicelb. With --disable-cloud-controller, also delete the svclb-* DaemonSets, since k3s then leaves them.`,
    next: clusterKubectl(scope, 'get daemonsets,pods -A -l svccontroller.k3s.cattle.io/svcname'),
  })),
};
