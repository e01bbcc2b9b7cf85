import { type Family, familyOf } from '../../model/address.ts';
import { hostRange } from '../../model/cidr.ts';
import { shellWord } from '../../model/command-line.ts';
import { ENABLE_LB_LABEL, LB_POOL_LABEL, PROXY_NAME, PROXY_NAME_LABEL } from '../../model/names.ts';
import { type Finding, NO_OWN_ADDRESS } from '../../model/report.ts';
import { selectorText } from '../../model/selector.ts';
import { quote } from '../../model/text.ts';
import { type Advisory, describeAdvisory } from './advisory.ts';
import { describeHost } from './host.ts';
import { describePolicy, type PolicyReason } from './network-policy.ts';
import {
  annotate,
  change,
  clusterKubectl,
  edit,
  error,
  kubectl,
  note,
  rerun,
  rerunAdding,
  rerunNaming,
  type ServiceRef,
  warning,
} from './next-steps.ts';
import { describeUnserved, type UnservedReason } from './unserved.ts';

export type ExternalIpCause =
  | { kind: 'not-here' }
  | { kind: 'not-unicast' | 'outside-bind' | 'hooks-off' | 'unchecked' | 'no-hook-target' }
  | { kind: 'other-node'; owner: string }
  | { kind: 'out-of-range'; ranges: string[] };

const VIP_OBSTACLES = {
  labelled: `the label ${PROXY_NAME_LABEL} makes kube-proxy ignore it`,
  'annotated-ranges':
    'its source ranges are in an annotation, and kube-proxy enforces only spec.loadBalancerSourceRanges',
  ipvs: "kube-proxy runs IPVS, and would put this node's address on every other node",
};
export type VipObstacle = keyof typeof VIP_OBSTACLES;

const LOAD_BALANCER_IP_PROBLEMS = {
  'not-an-address': 'it is not the IP address of one host',
  'other-family': 'it is in none of the IP families of the Service',
  'not-bound': '--bind, svclb/bind or the source ranges leave it out on this host',
  absent: 'no node has it, or the one that does has lost the ports or has no Local endpoint',
};
export type LoadBalancerIpProblem = keyof typeof LOAD_BALANCER_IP_PROBLEMS;

/** Why this svclb, or this node, is not responsible for a Service. */
type IgnoreReason =
  | { kind: 'not-load-balancer'; type: string; leftToKubeProxy: boolean }
  | { kind: 'headless' }
  | { kind: 'other-class'; class?: string; ours?: string }
  | { kind: 'other-proxy'; proxy: string }
  | { kind: 'node-not-enabled'; node: string }
  | { kind: 'other-pool'; node: string; pool: string };

/** A reason about a whole Service, and not about one of its ports or listeners. */
export type ServiceReason =
  | IgnoreReason
  | UnservedReason
  | { kind: 'bad-annotation'; name: string; cause: string }
  | { kind: 'unknown-annotation'; name: string; likely?: string }
  | { kind: 'bad-source-range'; entry: string; count: number }
  | { kind: 'family-not-allowed'; family: Family; entirely: boolean }
  | { kind: 'outside-bind'; address: string }
  | { kind: 'external-ip'; address: string; cause: ExternalIpCause }
  | { kind: 'slice-for-other-proxy'; slice: string; proxy: string }
  | { kind: 'source-warning'; message: string }
  | { kind: 'too-many'; what: string; count: number; limit: number }
  | { kind: 'vip-declined'; obstacle: VipObstacle }
  | { kind: 'no-address' | 'nothing-to-publish' | 'annotation-selects-nothing' }
  | { kind: 'load-balancer-ip-unused'; ip: string; cause: LoadBalancerIpProblem }
  | PolicyReason
  | Advisory;

function alsoBind({ options }: ServiceRef, entry: string): string {
  const standard = options.mode === 'node' ? ['0.0.0.0/0', '::/0'] : ['127.0.0.1', '::1'];
  return rerunAdding(options, '--bind', options.bind?.map(selectorText) ?? standard, entry);
}

function describeIgnored(reason: IgnoreReason, subject: ServiceRef): Finding {
  const onNode = subject.options.mode === 'node';
  const nameIt = onNode
    ? 'To reach it from a workstation, name it to an svclb there.'
    : 'Name it, and svclb serves just the Services that are named, of any type.';
  switch (reason.kind) {
    case 'not-load-balancer':
      return onNode && reason.leftToKubeProxy && subject.origin === 'cluster'
        ? note(
            'NotLoadBalancer',
            `Its type is ${reason.type}, and kube-proxy serves its externalIPs. A label hands the whole Service to svclb, and kube-proxy then drops its cluster IP.`,
            change(subject, 'label', `${PROXY_NAME_LABEL}=${PROXY_NAME}`, ''),
          )
        : note(
            'NotLoadBalancer',
            `Its type is ${reason.type}, and by default svclb serves LoadBalancer Services. ${nameIt}`,
            rerunNaming(subject),
          );
    case 'headless':
      return note(
        'NotLoadBalancer',
        `It is headless, so by default svclb would serve only its externalIPs, and it has none. ${nameIt}`,
        onNode ? edit(subject, 'add spec.externalIPs') : rerunNaming(subject),
      );
    case 'other-class':
      return note(
        'OtherClass',
        `It has ${reason.class ? `the loadBalancerClass ${quote(reason.class)}` : 'no loadBalancerClass'}, and this svclb serves those with ${reason.ours ? quote(reason.ours) : 'none'}.`,
        reason.class
          ? rerun(subject.options, '--class', reason.class)
          : 'run svclb without --class',
      );
    case 'other-proxy':
      return note(
        'OtherProxy',
        `The label ${PROXY_NAME_LABEL} hands it to ${quote(reason.proxy)}.`,
        onNode
          ? change(subject, 'label', `${PROXY_NAME_LABEL}-`, 'remove that label')
          : rerunNaming(subject),
      );
    case 'node-not-enabled':
      return note(
        'NodeNotEnabled',
        `Some Node has the label ${ENABLE_LB_LABEL}, so only those where it is "true" serve, and ${reason.node} is not one.`,
        clusterKubectl(
          subject,
          `label node ${shellWord(reason.node)} ${ENABLE_LB_LABEL}=true --overwrite`,
        ),
      );
    case 'other-pool':
      return note(
        'OtherPool',
        `Its label ${LB_POOL_LABEL} asks for the pool ${quote(reason.pool)}, and ${reason.node} is not in it.`,
        clusterKubectl(
          subject,
          `label node ${shellWord(reason.node)} ${LB_POOL_LABEL}=${shellWord(reason.pool)} --overwrite`,
        ),
      );
  }
}

function describeExternalIp(address: string, cause: ExternalIpCause, subject: ServiceRef): Finding {
  const refuse = (why: string, next: string): Finding =>
    error('ExternalIPRefused', `The external IP ${address} is not served: ${why}.`, next);
  const remove = edit(subject, 'remove it from spec.externalIPs');
  switch (cause.kind) {
    case 'not-unicast':
      return refuse('it is not the address of one host', remove);
    case 'not-here':
      return refuse(
        'this host lacks the address, and hooks are off. --hooks on needs root',
        remove,
      );
    case 'other-node':
      return note(
        'ExternalIPOfOtherNode',
        `The external IP ${address} is left to ${cause.owner}, whose address it is.`,
      );
    case 'out-of-range':
      return refuse(
        `it is outside --external-ip-ranges (${cause.ranges.join(', ') || 'none'})`,
        rerunAdding(subject.options, '--external-ip-ranges', cause.ranges, hostRange(address)),
      );
    case 'outside-bind':
      return refuse('--bind does not include it', alsoBind(subject, address));
    case 'hooks-off':
      return refuse(
        'this host lacks the address, and hooks are off',
        `sudo ${rerun(subject.options, '--hooks', 'on')}`,
      );
    case 'unchecked':
      return note(
        'ExternalIPPending',
        `The external IP ${address} waits for a check that no other Node has it.`,
      );
    case 'no-hook-target':
      return refuse(
        `its hook needs a bound ${familyOf(address)} address other than loopback`,
        alsoBind(subject, familyOf(address) === 'IPv4' ? '0.0.0.0/0' : '::/0'),
      );
  }
}

export function describeService(reason: ServiceReason, subject: ServiceRef): Finding {
  switch (reason.kind) {
    case 'not-load-balancer':
    case 'headless':
    case 'other-class':
    case 'other-proxy':
    case 'node-not-enabled':
    case 'other-pool':
      return describeIgnored(reason, subject);
    case 'not-chosen':
    case 'external-name':
    case 'nobody-admitted':
      return describeUnserved(reason, subject);
    case 'guarded':
    case 'guard-pending':
    case 'too-many-ranges':
    case 'no-outside-client':
      return describePolicy(reason, subject);
    case 'external-ip':
      return describeExternalIp(reason.address, reason.cause, subject);
    case 'source-warning':
      return describeHost(reason);
    case 'bad-annotation':
      return error(
        'BadAnnotation',
        `The annotation ${reason.name} stops this Service: ${reason.cause}.`,
        change(subject, 'annotate', `${reason.name}-`, `correct or remove ${reason.name}`),
      );
    case 'unknown-annotation':
      return warning(
        'UnknownAnnotation',
        `The annotation ${quote(reason.name)} means nothing to svclb.${reason.likely ? ` Did you mean ${reason.likely}?` : ''}`,
        edit(subject, 'correct or remove the annotation'),
      );
    case 'bad-source-range':
      return error(
        'BadSourceRange',
        `The source range ${quote(reason.entry)} is not a CIDR such as 192.0.2.0/24, so it admits nobody.${reason.count > 1 ? ` The same goes for ${reason.count - 1} more.` : ''}`,
        edit(subject, 'correct the source ranges'),
      );
    case 'family-not-allowed':
      return (reason.entirely ? error : note)(
        'FamilyNotAdmitted',
        `No source range is ${reason.family}, so no ${reason.family} address is listened on.`,
        edit(subject, `add an ${reason.family} source range`),
      );
    case 'outside-bind':
      return error(
        'OutsideBind',
        `The annotation svclb/bind names ${reason.address}, which --bind does not include.`,
        alsoBind(subject, reason.address),
      );
    case 'annotation-selects-nothing':
      // On a cluster's node, the annotation may well be meant for other nodes.
      return (subject.options.mode === 'node' ? note : warning)(
        'BindMatchesNothing',
        'The annotation svclb/bind selects none of the addresses that svclb binds on this host.',
        'ip -brief address',
      );
    case 'too-many':
      return error(
        'TooManyListeners',
        `Its ports times its addresses make ${reason.count} ${reason.what}, and one Service may have ${reason.limit}.`,
        edit(subject, 'use fewer ports or addresses'),
      );
    case 'vip-declined':
      return warning(
        'VIPDeclined',
        `Its ipMode is Proxy, though VIP was asked for: ${VIP_OBSTACLES[reason.obstacle]}.`,
        reason.obstacle === 'annotated-ranges'
          ? edit(subject, 'move the ranges to the field')
          : annotate(subject, 'svclb/ip-mode', 'Proxy'),
      );
    case 'no-address':
      return error(
        'NoAddress',
        "No bound address is left for it by --bind, svclb/bind and the Service's IP families.",
        'ip -brief address',
      );
    case 'nothing-to-publish':
      return warning(
        'NothingToPublish',
        'It is bound on no address of this Node in its IP families, so its status does not list the node.',
        clusterKubectl(subject, 'get nodes -o wide'),
      );
    case 'slice-for-other-proxy':
      return warning(
        'SliceLeftAlone',
        `The endpoints of ${reason.slice} are not used: the label ${PROXY_NAME_LABEL} hands them to ${quote(reason.proxy)}.`,
        subject.origin === 'cluster'
          ? kubectl(subject, `label endpointslice ${shellWord(reason.slice)} ${PROXY_NAME_LABEL}-`)
          : 'in the manifest, remove that label',
      );
    case 'load-balancer-ip-unused':
      return warning(
        NO_OWN_ADDRESS,
        `Its loadBalancerIP ${quote(reason.ip)} is not used: ${LOAD_BALANCER_IP_PROBLEMS[reason.cause]}. It is served as if it had none.${reason.cause === 'absent' ? ' svclb adds no address to a node: do that yourself, or with keepalived.' : ''}`,
        edit(subject, 'correct or remove spec.loadBalancerIP'),
      );
    default:
      return describeAdvisory(reason, subject);
  }
}
