import { FAMILIES } from '../../model/address.ts';
import {
  type ClusterNode,
  type Endpoint,
  type K3sFlags,
  nameOf,
  type Service,
  type Slice,
  type Snapshot,
} from '../../model/snapshot.ts';
import { printable } from '../../model/text.ts';
import type { Field } from '../objects/field.ts';
import { readAffinitySeconds, readCondition, readIngress, readPorts } from '../objects/service.ts';
import { readPorts as readSlicePorts } from '../objects/slice.ts';
import {
  boolean,
  choice,
  dnsLabel,
  ip,
  list,
  optionalList,
  present,
  readObjectName,
  record,
  text,
} from './fields.ts';
import { readPolicyObjects } from './policy-objects.ts';

// Reads back a `Snapshot` that was saved as JSON. The planner trusts its input, so each object is
// built anew, field by field, under the checks that it passed when it came from the API.

function readService(service: Field): Service {
  const families = list(service.get('families'), (family) => choice(family, FAMILIES));
  if (families.length === 0) service.get('families').fail('empty');
  return {
    ...readObjectName(service),
    uid: text(service.get('uid')),
    resourceVersion: text(service.get('resourceVersion')),
    createdAt: service.get('createdAt').time() ?? '',
    deleting: boolean(service.get('deleting')),
    finalizers: list(service.get('finalizers'), text),
    chosen: service.get('chosen').choice(['labels', 'name']),
    proxyName: service.get('proxyName').text(),
    pool: service.get('pool').text(),
    annotations: record(service.get('annotations'), text),
    type: choice(service.get('type'), ['ClusterIP', 'NodePort', 'LoadBalancer', 'ExternalName']),
    headless: boolean(service.get('headless')),
    loadBalancerClass: service.get('loadBalancerClass').word(),
    families: [...new Set(families)],
    selector: service.get('selector').text(),
    ports: readPorts(present(service.get('ports'))),
    externalIPs: [...new Set(list(service.get('externalIPs'), ip))],
    loadBalancerIP: service.get('loadBalancerIP').word(),
    healthCheckNodePort: service.get('healthCheckNodePort').port(),
    externalTrafficPolicy: choice(service.get('externalTrafficPolicy'), ['Cluster', 'Local']),
    affinitySeconds: readAffinitySeconds(service.get('affinitySeconds')),
    sourceRanges: list(service.get('sourceRanges'), text),
    ingress: list(service.get('ingress'), readIngress),
    conditions: list(service.get('conditions'), readCondition),
  };
}

function readEndpoint(endpoint: Field): Endpoint {
  return {
    address: ip(endpoint.get('address')),
    ready: boolean(endpoint.get('ready')),
    serving: boolean(endpoint.get('serving')),
    terminating: boolean(endpoint.get('terminating')),
    nodeName: endpoint.get('nodeName').word(),
    pod: endpoint.get('pod').word(),
    podNamespace: endpoint.get('podNamespace').word(),
    hintNodes: optionalList(endpoint.get('hintNodes'), text),
    hintZones: optionalList(endpoint.get('hintZones'), text),
  };
}

function readSlice(slice: Field): Slice {
  return {
    namespace: dnsLabel(slice.get('namespace')),
    name: text(slice.get('name')),
    serviceName: text(slice.get('serviceName')),
    proxyName: slice.get('proxyName').text(),
    fromSelector: slice.get('fromSelector').boolean(),
    ports: readSlicePorts(present(slice.get('ports'))),
    endpoints: list(slice.get('endpoints'), readEndpoint),
  };
}

function readK3sFlags(flags: Field): K3sFlags | undefined {
  if (flags.value === undefined) return undefined;
  return {
    serviceLb: flags.get('serviceLb').boolean(),
    noCloudController: boolean(flags.get('noCloudController')),
    rootless: boolean(flags.get('rootless')),
  };
}

function readNode(node: Field): ClusterNode {
  return {
    name: text(node.get('name')),
    ready: boolean(node.get('ready')),
    zone: node.get('zone').text(),
    enableLb: node.get('enableLb').text(),
    pool: node.get('pool').text(),
    excluded: node.get('excluded').boolean(),
    k3s: readK3sFlags(node.get('k3s')),
    internalIPs: list(node.get('internalIPs'), ip),
    externalIPs: list(node.get('externalIPs'), ip),
  };
}

/** Throws a `FieldError` for the first field that does not check out. */
export function readSnapshot(snapshot: Field): Snapshot {
  const services = list(snapshot.get('services'), readService);
  if (new Set(services.map(nameOf)).size < services.length) {
    snapshot.get('services').fail('a Service is listed twice');
  }
  return {
    origin: 'cluster',
    services,
    slices: list(snapshot.get('slices'), readSlice),
    nodes: list(snapshot.get('nodes'), readNode),
    nodeLabelsInUse: boolean(snapshot.get('nodeLabelsInUse')),
    addressOwners: record(snapshot.get('addressOwners'), (owner) => owner.text() ?? null),
    networkPolicy: readPolicyObjects(snapshot.get('networkPolicy')),
    unmatched: optionalList(snapshot.get('unmatched'), (missing) => ({
      ...readObjectName(missing),
      index: missing.get('index').integer() ?? missing.get('index').missing(),
      likely: list(missing.get('likely'), readObjectName),
    })),
    warnings: list(snapshot.get('warnings'), (warning) => ({
      message: printable(text(warning.get('message'))),
    })),
  };
}
