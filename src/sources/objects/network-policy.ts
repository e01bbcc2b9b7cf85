import { type Cidr, parseCidr } from '../../model/cidr.ts';
import type { Requirement } from '../../model/label-selector.ts';
import type {
  IngressRule,
  IpBlock,
  NetworkPolicy,
  PodPeer,
  PolicyPort,
} from '../../model/network-policy.ts';
import { DEFAULT_NAMESPACE, readName, readProtocol } from './common.ts';
import { type Field, FieldError } from './field.ts';

const OPERATORS = { In: 'in', NotIn: 'notin', Exists: 'exists', DoesNotExist: 'absent' } as const;
/** Bounds the work of cutting one policy's `except` lists out of its blocks. */
const MAX_RANGES = 100_000;

function readExpression(expression: Field): Requirement {
  const [keyField, operatorField] = [expression.get('key'), expression.get('operator')];
  const key = keyField.text() ?? keyField.missing();
  const name = operatorField.choice(['In', 'NotIn', 'Exists', 'DoesNotExist']);
  const operator = OPERATORS[name ?? operatorField.missing()];
  if (operator === 'exists' || operator === 'absent') return { key, operator };
  const values = expression.get('values').items();
  return { key, operator, values: values.map((value) => value.text() ?? '') };
}

function readSelector(selector: Field): Requirement[] {
  const labels = selector.get('matchLabels');
  return [
    ...labels
      .keys()
      .map((key): Requirement => ({ key, operator: 'in', values: [labels.get(key).text() ?? ''] })),
    ...selector.get('matchExpressions').items().map(readExpression),
  ];
}

function readCidr(field: Field): Cidr {
  return parseCidr(field.text() ?? '') ?? field.fail('expected a CIDR');
}

function readIpBlock(block: Field): IpBlock {
  const except = block.get('except').items();
  return { cidr: readCidr(block.get('cidr')).text, except: except.map((it) => readCidr(it).text) };
}

function readPeer(peer: Field): IpBlock | PodPeer {
  const block = peer.get('ipBlock');
  if (block.value !== undefined) return readIpBlock(block);
  const [pods, namespaces] = [peer.get('podSelector'), peer.get('namespaceSelector')];
  if (namespaces.value !== undefined) {
    return { pods: readSelector(pods), namespaces: readSelector(namespaces) };
  }
  return pods.value === undefined
    ? peer.fail('an unknown kind of peer')
    : { pods: readSelector(pods) };
}

function readPolicyPort(entry: Field): PolicyPort {
  const port = entry.get('port');
  return {
    protocol: readProtocol(entry),
    port: typeof port.value === 'string' ? port.text() : port.port(),
    endPort: entry.get('endPort').port(),
  };
}

/** Cutting a range out of a block leaves at most one range for each bit that it is narrower by. */
function rangeCount({ cidr, except }: IpBlock): number {
  const prefixOf = (text: string): number => Number(text.slice(text.indexOf('/') + 1));
  return except.reduce((sum, each) => sum + Math.max(0, prefixOf(each) - prefixOf(cidr)), 1);
}

function readRules(ingress: Field): IngressRule[] {
  const rules = ingress.items().map((rule) => ({
    from: rule.get('from').items().map(readPeer),
    ports: rule.get('ports').items().map(readPolicyPort),
  }));
  const ranges = rules
    .flatMap(({ from }) => from)
    .reduce((sum, peer) => sum + ('cidr' in peer ? rangeCount(peer) : 0), 0);
  if (ranges > MAX_RANGES) ingress.fail(`its ipBlocks may split into over ${MAX_RANGES} ranges`);
  return rules;
}

/**
 * Undefined for a policy that is only about egress. One that cannot be read is kept, since leaving
 * it out would open its pods to everyone.
 */
export function readNetworkPolicy(object: Field): NetworkPolicy | undefined {
  const name = readName(object, DEFAULT_NAMESPACE);
  const spec = object.get('spec');
  let podSelector: Requirement[] = [];
  try {
    const types = spec.get('policyTypes').items();
    if (types.length > 0 && types.every((type) => type.text() !== 'Ingress')) return undefined;
    podSelector = readSelector(spec.get('podSelector'));
    return { ...name, podSelector, ingress: readRules(spec.get('ingress')) };
  } catch (error) {
    if (!(error instanceof FieldError)) throw error;
    return { ...name, podSelector, ingress: [], problem: error.message };
  }
}
