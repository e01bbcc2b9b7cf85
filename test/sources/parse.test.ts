import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { InputError } from '../../src/util/errors.ts';
import { Choice } from '../../src/sources/choice.ts';
import { Merger } from '../../src/sources/manifests/merge.ts';
import { parseManifest } from '../../src/sources/manifests/parse.ts';
import { service, slice } from '../support/index.ts';
import { SERVICE, SLICE } from './samples.ts';

const CLEAN = `${SERVICE}---\n${SLICE}`;
const RANGES = 'service.beta.kubernetes.io/load-balancer-source-ranges';

function read(text: string) {
  const content = parseManifest('a.yaml', text, { namespace: 'default' });
  const merger = new Merger(new Choice({}, 'default'), 'a.yaml');
  const { services, slices, warnings } = merger.merge([{ path: 'a.yaml', content }]);
  return { services, slices, warnings: warnings.map(({ message }) => message) };
}

const json = (...objects: object[]) => objects.map((each) => JSON.stringify(each)).join('\n');
const withSpec = (spec: Record<string, unknown>) =>
  read(json(service('web', 80, { spec }))).services[0];

test('applies the defaults of the API', () => {
  expect(read(CLEAN)).toEqual({
    services: [
      {
        namespace: 'default',
        name: 'web',
        uid: '',
        resourceVersion: '',
        createdAt: '',
        deleting: false,
        finalizers: [],
        annotations: {},
        type: 'LoadBalancer',
        headless: false,
        families: ['IPv4'],
        ports: [{ name: 'http', protocol: 'TCP', port: 8080 }],
        externalIPs: [],
        externalTrafficPolicy: 'Cluster',
        sourceRanges: ['127.0.0.0/8'],
        ingress: [],
        conditions: [],
      },
    ],
    slices: [
      {
        namespace: 'default',
        name: 'web-1',
        serviceName: 'web',
        ports: [{ name: 'http', protocol: 'TCP', port: 3000 }],
        endpoints: [{ address: '127.0.0.1', ready: true, serving: true, terminating: false }],
      },
    ],
    warnings: [],
  });
});

describe('gives the same objects as the clean file', () => {
  const ports = [{ name: 'http', port: 8080 }];
  const web = service('web', ports, { spec: { loadBalancerSourceRanges: ['127.0.0.0/8'] } });
  const backends = slice('web', [{ name: 'http', port: 3000 }], ['127.0.0.1'], { name: 'web-1' });
  const bare = ({ kind: _kind, apiVersion: _version, ...rest }: any) => rest;
  test.each(
    Object.entries({
      CRLF: CLEAN.replaceAll('\n', '\r\n'),
      CR: CLEAN.replaceAll('\n', '\r'),
      "Helm's comments and empty documents": `---\n# Source: a\n---\n${SERVICE}--- # b\n${SLICE}---\n`,
      'directives and end markers': `%YAML 1.1\n---\n${SERVICE}...\n%YAML 1.1\n---\n${SLICE}...\n`,
      'a byte order mark between joined files': `${SERVICE}\uFEFF---\n${SLICE}`,
      'a document after an end marker': `${SERVICE}...\n${SLICE}`,
      'end markers at the start, and with a comment': `...\n${SERVICE}... # end\n${SLICE}... \n`,
      'a tag that a %TAG directive declares': `%YAML  1.2\n%TAG !e! tag:yaml.org,2002:\n---\n${CLEAN.replace('8080', '!e!int 8080')}`,
      'a repeated key in JSON of another kind': `${json(web, backends)}{"kind":"ConfigMap","data":{"a":1,"a":2}}`,
      'a repeated key in an indented Deployment': `${CLEAN}---\n  kind: Deployment\n  spec: {a: 1, a: 2}`,
      'a repeated key in a Knative Service': `${CLEAN}---\napiVersion: serving.knative.dev/v1\nkind: Service\nspec: {a: 1, a: 2}`,
      'a quoted port': CLEAN.replace('8080', '"8080"'),
      'a tagged port': CLEAN.replace('8080', '!!int 8080'),
      'a lower-case protocol and type': CLEAN.replace('TCP', 'tcp').replace('LoadB', 'loadb'),
      'anchors and merges': CLEAN.replace('- name: http', '- <<: &p { name: http }'),
      'concatenated JSON': json(web, backends),
      'JSON with no space between values': json(web) + json(backends),
      'JSON indented with tabs': JSON.stringify([web, backends], undefined, '\t'),
      'a List': json({ apiVersion: 'v1', kind: 'List', items: [web, backends] }),
      'typed lists': json(
        { apiVersion: 'v1', kind: 'ServiceList', items: [bare(web)] },
        { apiVersion: backends.apiVersion, kind: 'EndpointSliceList', items: [bare(backends)] },
      ),
      'other kinds': `${CLEAN}---\nkind: Deployment\nspec: {a: 1, a: 2}\n---\nkind: ServiceAccount`,
      'a Knative Service': `${CLEAN}---\n${SERVICE.replace('v1', 'serving.knative.dev/v1').replace('web', 'kn')}`,
      'the same object twice': `${CLEAN}---\n${SERVICE}`,
    }),
  )('%s', (_, text) => {
    expect(read(text)).toEqual(read(CLEAN));
  });
});

test.each([
  [{}, ['IPv4']],
  [{ ipFamilies: ['IPv6'] }, ['IPv6']],
  [{ clusterIP: 'fd00::1' }, ['IPv6']],
  [{ clusterIP: 'None' }, ['IPv4']],
  [{ clusterIPs: ['fd00::1', '10.0.0.1'] }, ['IPv6', 'IPv4']],
  [{ ipFamilyPolicy: 'PreferDualStack' }, ['IPv4', 'IPv6']],
  [{ ipFamilyPolicy: 'RequireDualStack', ipFamilies: ['IPv6'] }, ['IPv6', 'IPv4']],
  [{ ipFamilyPolicy: 'PreferDualStack', ipFamilies: ['IPv4'], clusterIPs: ['10.0.0.1'] }, ['IPv4']],
])('takes the families of %j to be %j', (spec, families) => {
  expect(withSpec(spec)?.families).toEqual(families);
});

test('reads affinity, headless Services and canonical external IPs', () => {
  const spec = { sessionAffinity: 'ClientIP', clusterIP: 'None', externalIPs: ['2001:DB8:0::1'] };
  expect(withSpec(spec)).toMatchObject({
    affinitySeconds: 10_800,
    headless: true,
    externalIPs: ['2001:db8::1'],
  });
});

test('passes annotations and ranges on as typed, whatever they hold', () => {
  const annotations = `  annotations:\n    svclb/max-connections: 1.10\n    svclb/bind:\n    other: x\n`;
  const text = SERVICE.replace('spec:', `${annotations}spec:`).replace('127.0.0.0/8', '10.0.0.0/x');
  const [web] = read(`${text}    -\n    - a: b\n`).services;
  expect(web?.annotations).toEqual({ 'svclb/max-connections': '1.10', 'svclb/bind': '' });
  expect(web?.sourceRanges).toEqual(['10.0.0.0/x', '', '{"a":"b"}']);
});

describe('Endpoints', () => {
  const endpoints = {
    kind: 'Endpoints',
    metadata: { name: 'web', labels: { 'service.kubernetes.io/service-proxy-name': 'other' } },
    subsets: [
      {
        addresses: [{ ip: '10.0.0.1', targetRef: { kind: 'Pod', name: 'p' } }, { ip: 'fd00::1' }],
        notReadyAddresses: [{ ip: '10.0.0.2' }],
        ports: [{ port: 80 }],
      },
    ],
  };

  test('that are not ready are not serving, so that UDP flows leave them', () => {
    const all = read(json(endpoints)).slices.flatMap((slice) => slice.endpoints);
    expect(all.filter(({ serving }) => !serving).map(({ address }) => address)).toEqual([
      '10.0.0.2',
    ]);
  });

  test('become a slice for each family, with their labels', () => {
    expect(read(json(endpoints)).slices).toMatchObject([
      {
        serviceName: 'web',
        proxyName: 'other',
        ports: [{ name: '', protocol: 'TCP', port: 80 }],
        endpoints: [
          { address: '10.0.0.1', ready: true, pod: 'p' },
          { address: '10.0.0.2', ready: false },
        ],
      },
      { endpoints: [{ address: 'fd00::1' }] },
    ]);
  });

  test("give way to a controller's slices, and add to hand-made ones", () => {
    const labels = { 'endpointslice.kubernetes.io/managed-by': 'endpointslice-controller.k8s.io' };
    expect(read(json(endpoints, slice('web', 80, ['10.0.0.1'], { labels }))).slices).toHaveLength(
      1,
    );
    expect(read(json(endpoints, slice('web', 80, ['10.0.0.3']))).slices).toHaveLength(3);
  });
});

test('takes the later of two definitions, and says so', () => {
  const { services, warnings } = read(`${SERVICE}---\n${SERVICE.replace('8080', '9090')}`);
  expect(services).toMatchObject([{ ports: [{ port: 9090 }] }]);
  expect(warnings).toEqual([
    'a.yaml: Service default/web replaces another of that name earlier in the file',
  ]);
});

test.each([
  ['8080', '80800', ':9: spec.ports[0].port: expected a port from 1 to 65535, found "80800"'],
  ['8080', '0100', ':9: spec.ports[0].port: expected a port with no leading zero'],
  ['port: 8080', 'prot: 8080', ':8: spec.ports[0].port: missing; is "prot" meant for it?'],
  ['TCP', 'HTTP', ':10: spec.ports[0].protocol: "HTTP" is not one of TCP, UDP, SCTP'],
  ['LoadBalancer', 'LoadBalancr', 'did you mean "LoadBalancer"?'],
  ['name: web\n', 'name: Web_1\n', ':4: metadata.name: "Web_1" is not a valid name'],
  ['kind: Service', 'Kind: Service', ':1: kind: missing; is "Kind" meant for it?'],
  ['kind: EndpointSlice', 'kind: Endpoints', ':14: apiVersion: must be v1 for Endpoints'],
  ['apiVersion: v1', 'apiVersion: apps/v1', ':1: apiVersion: must be v1 for Service'],
  ['\n    - 127.0.0.0/8', ' 127.0.0.0/8', ':11: spec.loadBalancerSourceRanges: expected a list'],
  ['[127.0.0.1]', '[localhost]', ':25: endpoints[0].addresses[0]: expected an IP address'],
  ['[127.0.0.1]', '["::1"]', "::1 does not fit the slice's addressType, IPv4"],
  ['---\n', '', ':13: apiVersion is given twice; is a "---" line missing above?'],
  ['  ports:', '  type: NodePort\n  ports:', ':7: type is given twice'],
  ['  type', '\ttype', ':6: not valid YAML or JSON: tab characters'],
  ['8080', '{{ .Values.port }}', 'if this is a template, render it first'],
  [
    'TCP',
    'TCP\n    - { name: b, port: 8080 }',
    ':11: spec.ports[1].port: 8080/TCP is listed twice',
  ],
  ['apiVersion', '```yaml\napiVersion', 'remove the ``` lines'],
  ['apiVersion', '// web\napiVersion', 'a comment starts with #'],
  ['apiVersion: ', 'apiVersion:\u00a0', 'no-break spaces'],
  [CLEAN, 'Error: no chart\u0007', 'not valid YAML'],
  [CLEAN, '\n\nhello', ':3: expected a Kubernetes object, found the text "hello"'],
])('refuses %j written as %j, with the line and the cause', (from, to, message) => {
  expect(() => read(CLEAN.replace(from, to))).toThrow(message);
});

test('names the line of a fault in the second of two JSON values', () => {
  const pretty = (object: object) => JSON.stringify(object, undefined, 2);
  const text = `${pretty(service('a', 80))}\n${pretty(service('b', [{ port: 99_999 }]))}`;
  const line = text.split('\n').findIndex((each) => each.includes('99999')) + 1;
  expect(() => read(text)).toThrow(`a.yaml:${line}: spec.ports[0].port`);
});

const FIELD = '  loadBalancerSourceRanges:';
const under = (section: string, key: string) => `  ${section}:\n    ${key}: 10.0.0.0/8\nspec:`;

test.each([
  [
    FIELD,
    '  loadBalancerSourceRange:',
    /^a.yaml:11: spec.\w+Range: .* mean loadBalancerSourceRanges/,
  ],
  [FIELD, '  LoadbalancerSourceRanges:', /mean loadBalancerSourceRanges/],
  [FIELD, '  load_balancer_source_ranges:', /mean loadBalancerSourceRanges/],
  [FIELD, '  sourceRanges:', /mean spec.loadBalancerSourceRanges/],
  [FIELD, 'loadBalancerSourceRanges:', /:11: .* mean spec.loadBalancerSourceRanges/],
  [`${FIELD}\n`, `    ${FIELD}\n    `, /ports\[0\].* mean spec.loadBalancerSourceRanges/],
  [FIELD, `  selector:\n  ${FIELD}`, /selector.* mean spec.loadBalancerSourceRanges/],
  [FIELD, '  allowedClients:', /spec.allowedClients: unknown field, ignored$/],
  ['spec:', under('annotations', RANGES.slice(0, -1)), /:6: .* the annotation service.beta/],
  ['spec:', under('annotations', RANGES.replace('.beta', '')), /the annotation service.beta/],
  ['spec:', under('labels', RANGES), /labels.* the annotation service.beta/],
  ['spec:', under('annotation', RANGES), /mean annotations/],
  ['spec:', under('annotations', 'svclb.io/bind'), /the annotation svclb\/bind/],
  ['kind: Service', 'kind: service', /:2: kind: "service" is ignored; did you mean "Service"/],
  ['kind: Service', 'kind: Ｓｅｒｖｉｃｅ', /did you mean "Service"/],
  ['kind: EndpointSlice', 'kind: EndpointSlices', /did you mean "EndpointSlice"/],
  ['kind: EndpointSlice', 'kind: Endpointslice', /did you mean "EndpointSlice"/],
  [FIELD, 'externalIPs:', /:11: externalIPs: .* mean spec.externalIPs/],
  [FIELD, '  annotations:', /spec.annotations: .* mean metadata.annotations/],
  [FIELD, '  svclb/bind:', /mean metadata.annotations\["svclb\/bind"\]/],
  ['service-name', 'service-nam', /the label kubernetes.io\/service-name/],
  [SLICE, 'replicas: 3', /it has no kind/],
])('warns of %j written as %j', (from, to, warning) => {
  expect(read(CLEAN.replace(from, to)).warnings[0]).toMatch(warning);
});

test("leaves other controllers' annotations and labels alone", () => {
  const annotations = {
    'service.beta.kubernetes.io/aws-load-balancer-type': 'nlb',
    'service.kubernetes.io/topology-mode': 'Auto',
    'metallb.io/address-pool': 'a',
  };
  const labels = { 'app.kubernetes.io/name': 'web', 'service.kubernetes.io/headless': '' };
  expect(read(json(service('web', 80, { annotations, labels }))).warnings).toEqual([]);
});

test('shows a hundred warnings of a file and counts the rest', () => {
  const services = Array.from({ length: 150 }, (_, n) => service(`s${n}`, 80, { spec: { x: 1 } }));
  const { warnings } = read(json(...services));
  expect(warnings).toHaveLength(101);
  expect(warnings.at(-1)).toBe('a.yaml: 50 more warnings');
});

function expectObjectsOrOneLine(text: string) {
  let messages: string[];
  try {
    messages = read(text).warnings;
  } catch (error) {
    if (!(error instanceof InputError)) throw error;
    messages = [error.message];
  }
  for (const message of messages) {
    expect(message).toMatch(/^a\.yaml(:\d+)?: \P{Cc}+$|^no Service in a\.yaml$/u);
    expect(message).not.toMatch(/Cannot read|is not a function|is not iterable|call stack/);
  }
}

test('any damage to the text gives objects or one line with the place', { tags: 'slow' }, () => {
  const pieces = [
    '\n',
    ': ',
    '- ',
    '&a ',
    '*a',
    '<<: ',
    '{',
    '[',
    '"',
    '---\n',
    '? ',
    '!',
    '\u001b',
  ];
  const insert = fc.oneof(fc.constantFrom(...pieces, '__proto__'), fc.string({ unit: 'binary' }));
  const edits = fc.array(fc.tuple(fc.nat(CLEAN.length), fc.nat(12), insert), { maxLength: 4 });
  const property = fc.property(edits, (list) => {
    let text = CLEAN;
    for (const [at, cut, added] of list) text = text.slice(0, at) + added + text.slice(at + cut);
    expectObjectsOrOneLine(text);
  });
  fc.assert(property, { seed: 1, numRuns: 3000 });
});

test('any value in any field gives objects or one line with the place', { tags: 'slow' }, () => {
  const property = fc.property(fc.nat(45), fc.jsonValue({ maxDepth: 2 }), (target, value) => {
    let index = 0;
    const objects = [service('web', 80), slice('web', 80, ['10.0.0.1'])];
    expectObjectsOrOneLine(JSON.stringify(objects, (_, old) => (index++ === target ? value : old)));
  });
  fc.assert(property, { seed: 1, numRuns: 2000 });
});

test('warns of source ranges that were added below the status of a dump', () => {
  const dump = `${SERVICE}status:\n  loadBalancer: {}\n  loadBalancerSourceRanges: [10.0.0.0/8]\n`;
  expect(read(dump).warnings).toEqual([
    'a.yaml:15: status.loadBalancerSourceRanges: unknown field, ignored; did you mean spec.loadBalancerSourceRanges?',
  ]);
});

test('a missing "---" loses no Service in a file that is indented as a whole', () => {
  const joined = `${SERVICE}apiVersion: apps/v1\nkind: Deployment\n`.replace(/^/gm, '  ');
  expect(() => read(`---\n# pasted\n${joined}`)).toThrow('is a "---" line missing above?');
});

test('a file that is read again gives its warnings at their new lines', () => {
  const text = `---\n${SLICE}---\n${SERVICE}  x: 1\n`;
  const options = { namespace: 'default' };
  const first = parseManifest('a.yaml', text, options);
  const second = parseManifest('a.yaml', `# new\n${text}`, options, first);
  expect(second.entries).toEqual(first.entries);
  expect([...first.warnings, ...second.warnings].map(({ message }) => message)).toEqual([
    'a.yaml:27: spec.x: unknown field, ignored',
    'a.yaml:28: spec.x: unknown field, ignored',
  ]);
});

test.each([
  ['Deployment', `kind: Deployment\nspec: {}\n${SERVICE}`],
  ['List', 'kind: List\nitems: []\nitems: []'],
  ['JSON object', '{"kind": "Service", "kind": "Deployment"}'],
  ['file with no "---"', `${SERVICE}  a: 1\n  a: 2\nkind: Deployment`],
])('a repeated key cannot hide a Service in a %s', (_, text) => {
  expect(() => read(text)).toThrow('is given twice');
});
