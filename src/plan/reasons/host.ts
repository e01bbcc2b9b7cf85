import { type Family, LOOPBACK } from '../../model/address.ts';
import type { FirewallFacts } from '../../model/hook.ts';
import { EXCLUDE_LABEL } from '../../model/names.ts';
import type { Finding } from '../../model/report.ts';
import { quote } from '../../model/text.ts';
import { describeK3s, type K3sReason } from './k3s.ts';
import { note, warning } from './next-steps.ts';

/** A reason about the host or the input as a whole, and not about one Service. */
export type HostReason =
  | { kind: 'source-warning'; message: string }
  | { kind: 'bind-matches-nothing'; entry: string }
  | { kind: 'map-matches-nothing'; from: string; likely?: string }
  | { kind: 'no-loopback'; family: Family }
  | { kind: 'node-missing' | 'node-excluded'; node: string }
  | { kind: 'backends-see-node'; bridge: string[]; tunnel: string[] }
  | K3sReason
  | { kind: 'input-filter'; filter: FirewallFacts['inputFilter']; port: number; protocol: string };

function describeInput(reason: Extract<HostReason, { kind: 'input-filter' }>): Finding {
  const port = `${reason.port}/${reason.protocol.toLowerCase()}`;
  const crossing = 'Our ports cross INPUT, while the traffic of a VIP Service never does.';
  if (reason.filter === undefined) {
    return note(
      'InputFilter',
      `${crossing} A host firewall such as ufw or firewalld must open them.`,
    );
  }
  const next = {
    ufw: `sudo ufw allow ${port}`,
    firewalld: `sudo firewall-cmd --permanent --add-port=${port} && sudo firewall-cmd --reload`,
    iptables: `sudo iptables -I INPUT -p ${reason.protocol.toLowerCase()} --dport ${reason.port} -j ACCEPT`,
  }[reason.filter];
  const message = `${reason.filter} filters this host's INPUT, and svclb opens nothing in it.`;
  return warning('InputFilter', `${message} ${crossing} Open each port, such as ${port}.`, next);
}

function describeSource({ bridge, tunnel }: { bridge: string[]; tunnel: string[] }): Finding {
  const onOthers = tunnel.length === 0 ? '' : `, and ${tunnel.join(' or ')} on others`;
  const seen =
    bridge.length === 0
      ? "this node's address towards them, often that of a bridge or a tunnel"
      : `${bridge.join(' or ')} on this node${onOthers}`;
  return note(
    'BackendsSeeNode',
    `In place of the client's address, pods see ${seen}. Use that in a PROXY trust list. A Service under svclb/client-address: preserve, or --client-address preserve, gets the client's.`,
  );
}

export function describeHost(reason: HostReason): Finding {
  switch (reason.kind) {
    case 'source-warning':
      return warning('BadInput', reason.message);
    case 'bind-matches-nothing':
      return warning(
        'BindMatchesNothing',
        `--bind ${quote(reason.entry)} matches no address of this host. It is bound when one appears.`,
        'ip -brief address',
      );
    case 'map-matches-nothing':
      return warning(
        'MapMatchesNothing',
        `--map-port names ${quote(reason.from)}, and no Service that is served has that name and port.${reason.likely ? ` Did you mean ${reason.likely}?` : ''}`,
      );
    case 'no-loopback':
      return note(
        'NoLoopback',
        `${LOOPBACK[reason.family]} is left out: this host has no ${reason.family} loopback address.`,
      );
    case 'node-missing':
      return warning(
        'NodeMissing',
        `The cluster has no Node ${quote(reason.node)}, so there is no address to publish. Check --node-name.`,
        'kubectl get nodes',
      );
    case 'node-excluded':
      return note(
        'NodeExcluded',
        `The Node ${quote(reason.node)} has the label ${EXCLUDE_LABEL}. It serves on, but a Service's status lists it only where no other node can be listed.`,
      );
    case 'backends-see-node':
      return describeSource(reason);
    case 'input-filter':
      return describeInput(reason);
    default:
      return describeK3s(reason);
  }
}
