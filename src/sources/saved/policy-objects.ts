import { parseCidr } from '../../model/cidr.ts';
import type { Requirement } from '../../model/label-selector.ts';
import type {
  IngressRule,
  IpBlock,
  LocalPod,
  Namespace,
  NetworkPolicy,
  PodPeer,
  PolicyObjects,
  PolicyPort,
} from '../../model/network-policy.ts';
import { objectOr } from '../../util/json.ts';
import * as shape from '../../model/shape.ts';
import { list, object, optional, record, type Shape, text } from '../../model/shape.ts';
import { dnsLabel, namedPorts, portNumberOrName, protocol } from './common.ts';

// The shape of a saved snapshot's `networkPolicy`.

const keyRequirement = object({ key: text, operator: shape.oneOf(['exists', 'absent']) });
const valueRequirement = object({
  key: text,
  operator: shape.oneOf(['in', 'notin']),
  values: list(text),
});
const selector = list<Requirement>((value) =>
  objectOr(value).values === undefined ? keyRequirement(value) : valueRequirement(value),
);

const cidr: Shape<string> = (value) =>
  parseCidr(text(value))?.text ?? shape.fail('expected a CIDR');
const ipBlock = object<IpBlock>({ cidr, except: list(cidr) });
const podPeer = object<PodPeer>({ pods: selector, namespaces: optional(selector) });
const peer: Shape<IpBlock | PodPeer> = (value) =>
  objectOr(value).cidr === undefined ? podPeer(value) : ipBlock(value);

const policyPort = object<PolicyPort>({
  protocol,
  port: optional(portNumberOrName),
  endPort: optional(shape.port),
});

const policy = object<NetworkPolicy>({
  namespace: dnsLabel,
  name: text,
  podSelector: selector,
  ingress: list(object<IngressRule>({ from: list(peer), ports: list(policyPort) })),
  problem: optional(text),
});

const pod = object<LocalPod>({
  namespace: dnsLabel,
  name: text,
  labels: record(text),
  addresses: list(shape.ip),
  namedPorts,
});

export const policyObjects = object<PolicyObjects>({
  policies: list(policy),
  pods: list(pod),
  namespaces: list(object<Namespace>({ name: dnsLabel, labels: record(text) })),
  podsUnlisted: optional(shape.boolean),
});
