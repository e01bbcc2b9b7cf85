import { expect, test } from 'vitest';
import { checkSource } from '../../src/plan/output/source-check.ts';
import { preservedFamilies } from '../../src/plan/service/client-address.ts';
import { relayedServices } from '../../src/plan/output/listeners.ts';
import { diagnose } from '../../src/plan/output/diagnosis.ts';
import { reportOf } from '../../src/plan/output/report.ts';
import { HOST, ON_NODE, planned, service, slice } from './fixtures.ts';

const PRESERVE = { annotations: { 'svclb/client-address': 'preserve' } };
const CNI = { address: '10.42.1.1', interfaceName: 'cni0', subnet: '10.42.1.0/24' };
const host = { addresses: [...HOST.addresses, CNI] };
const [ELSEWHERE, HERE, HOST_NETWORK] = [
  { address: '10.42.0.5', nodeName: 'n2' },
  { address: '10.42.1.5', nodeName: 'n1' },
  { address: '192.0.2.10', nodeName: 'n1' },
];

const web = (endpoints: object[], more = {}, options = {}) =>
  planned([service('web', { ...PRESERVE, ...more }), slice('web', endpoints)], { host, options });

test('only the pods on this node take new clients, and the others keep those that they have', () => {
  const view = web([ELSEWHERE, HERE, HOST_NETWORK]);
  expect(view.backendsAt('web', '192.0.2.10')).toEqual(['10.42.1.5']);
  const [{ drainingBackends }] = relayedServices(view.plan)[0].pools;
  expect(drainingBackends.map(({ address }) => address)).toEqual(['10.42.0.5', '192.0.2.10']);
  expect(relayedServices(view.plan)[0].preservation.pods).toEqual(['10.42.1.5']);
  expect(view.codes('web')).toEqual([]);
  expect(preservedFamilies(view.plan)).toEqual(new Set(['IPv4']));
});

test('a Service that does not ask needs no rules, and uses every pod', () => {
  const view = web([ELSEWHERE, HERE], { annotations: {} });
  expect(view.backendsAt('web', '192.0.2.10')).toEqual(['10.42.0.5', '10.42.1.5']);
  expect(preservedFamilies(view.plan)).toEqual(new Set());
});

test('the flag turns a Local Service from VIP to Proxy, with no warning', () => {
  const local = { annotations: {}, externalTrafficPolicy: 'Local' };
  expect(web([HERE], local).of('web').ipMode).toBe('VIP');
  const view = web([HERE], local, { clientAddress: 'preserve' });
  expect([view.of('web').ipMode, view.codes('web')]).toEqual(['Proxy', []]);
});

test('a bad value stops the Service, and names the choices', () => {
  const view = web([HERE], { annotations: { 'svclb/client-address': 'keep' } });
  expect(view.of('web').findings[0].message).toContain('one of node, preserve');
  expect(view.listeners('web')).toEqual([]);
});

test.each([
  ['203.0.113.9', 'client'],
  ['192.0.2.20', 'client'],
  ['10.42.0.77', 'client'],
  ['192.0.2.10', 'node'],
  ['10.42.1.77', 'node'],
  ['127.0.0.9', 'node'],
  ['169.254.0.9', 'node'],
  ['2001:db8::20', 'node'],
])('from %s, the pod sees the %s', (ip, podSees) => {
  expect(checkSource(web([HERE]).of('web'), ip)).toMatchObject({ podSees });
});

test.each([
  [[ELSEWHERE, HOST_NETWORK], {}, 'note', 'none of them is on this node'],
  [[HERE], { hooks: 'off' }, 'warning', 'hooks are off'],
  [[HERE], { ffi: 'off' }, 'warning', 'only the splice core'],
])('the plan says what it knows to hide the address: %#', (endpoints, options, severity, cause) => {
  const report = web(endpoints, {}, options).of('web');
  expect(report.findings).toMatchObject([
    { code: 'ClientAddressHidden', severity, message: expect.stringContaining(cause) },
  ]);
  expect(checkSource(report, '203.0.113.9').podSees).toBe('node');
});

test.each([
  [{ lacks: 'capability' }, 'lacks the capability', 'node'],
  [{ ruleErrors: { IPv4: 'ip is not installed' } }, 'ip is not installed', 'node'],
  [{ ruleErrors: { IPv6: 'ip6tables is not installed' } }, /^$/, 'client'],
])('a running instance adds what it has found: %j', (setbacks, cause, podSees) => {
  const conditions = { bindFailures: {}, preservationFailures: { ruleErrors: {}, ...setbacks } };
  const diagnosis = diagnose(web([HERE]).plan, { conditions, source: {} });
  const [report] = reportOf(diagnosis, ON_NODE).services;
  expect(report.findings.map(({ message }) => message).join()).toMatch(cause);
  expect(checkSource(report, '203.0.113.9').podSees).toBe(podSees);
});
