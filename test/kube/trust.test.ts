// @module-tag slow
import { copyFileSync, readFileSync } from 'node:fs';
import { connect } from 'node:net';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { expect, test } from 'vitest';
import { runSvclb, startSvclb, tempDir, tempFile } from '../support/index.ts';
import {
  GREETING,
  kubeconfigOf,
  makeChain,
  startApi,
  startProxy,
  startSocksProxy,
} from './tls-cluster.ts';

const [chain, stranger] = await Promise.all([makeChain(), makeChain()]);
const LOOPBACK = await chain.issue('IP:127.0.0.1', 'IP:::1');
const ELSEWHERE = await chain.issue('IP:192.0.2.1', 'IP:2001:db8::1', 'DNS:api.test');
const CA = { 'certificate-authority': chain.intermediate };

/** Lists, watches and a tunnel all get through, and Node has nothing to warn of. */
async function expectServed(api: Awaited<ReturnType<typeof startApi>>, cluster: object, env = {}) {
  const kubeconfig = kubeconfigOf({ server: api.server, ...cluster });
  const svclb = await startSvclb(['--kubeconfig', kubeconfig], { env });
  expect(await text(connect(api.port, '127.0.0.1'))).toBe(GREETING);
  await expect.poll(() => api.requests.some(({ url }) => url?.includes('watch=true'))).toBe(true);
  expect(svclb.stderr).toBe('');
}

async function refusalOf(cluster: object, env = {}) {
  const { code, stderr } = await runSvclb(['plan', '--kubeconfig', kubeconfigOf(cluster)], { env });
  expect(code).toBe(1);
  return stderr;
}

const ROUTES = {
  directly: async () => undefined,
  'by an HTTP proxy': async () => (await startProxy()).url,
  'by an HTTPS proxy': async () => (await startProxy(LOOPBACK)).url,
  'by a SOCKS proxy': startSocksProxy,
};

test.for(Object.entries(ROUTES))('an intermediate alone is trusted, %s', async ([, route]) => {
  const api = await startApi(LOOPBACK);
  await expectServed(api, { ...CA, 'proxy-url': await route(api.server) });
});

test.for(Object.entries(ROUTES))('tls-server-name may be an address, %s', async ([, route]) => {
  const api = await startApi(ELSEWHERE);
  const cluster = { server: api.server, ...CA, 'proxy-url': await route(api.server) };
  await expectServed(api, { ...cluster, 'tls-server-name': '192.0.2.1' });
  expect(await refusalOf({ ...cluster, 'tls-server-name': '192.0.2.2' })).toContain('192.0.2.2');
});

test.each([
  ['2001:db8::1', false],
  ['api.test', 'api.test'],
])('tls-server-name %s is checked, and only a name goes into SNI', async (name, servername) => {
  const api = await startApi(ELSEWHERE);
  await expectServed(api, { ...CA, 'tls-server-name': name });
  for (const { socket } of api.requests) expect(socket).toMatchObject({ servername });
});

test('a proxy gets its password, and an IPv6 server in brackets', async () => {
  const [api, proxy] = await Promise.all([startApi(LOOPBACK, '::1'), startProxy()]);
  await expectServed(api, { ...CA, 'proxy-url': proxy.url.replace('//', '//me:a%40b@') });
  expect(proxy.requests[0]).toMatchObject({
    url: new URL(api.server).host,
    headers: { 'proxy-authorization': `Basic ${btoa('me:a@b')}` },
  });
});

test.each(['SSL_CERT_FILE', 'SSL_CERT_DIR', 'NODE_EXTRA_CA_CERTS'])(
  'with no authority in the kubeconfig, %s is trusted, for the proxy too',
  async (variable) => {
    const [api, proxy, folder] = [await startApi(LOOPBACK), await startProxy(LOOPBACK), tempDir()];
    copyFileSync(chain.root, join(folder, 'any-name'));
    const value = variable === 'SSL_CERT_DIR' ? `/nonexistent:${folder}` : chain.root;
    await expectServed(api, { 'proxy-url': proxy.url }, { [variable]: value });
  },
);

test('a bundle of authorities is trusted whatever the encoding of its comments', async () => {
  const bundle = Buffer.concat([Buffer.from('# Autorité\n', 'latin1'), readFileSync(chain.root)]);
  await expectServed(await startApi(LOOPBACK), {}, { SSL_CERT_FILE: tempFile('ca.pem', bundle) });
});

test("another's certificate is refused, and the kubeconfig's authority is the only one", async () => {
  const { server, requests } = await startApi(LOOPBACK);
  const other = { server, 'certificate-authority': stranger.intermediate };
  expect(await refusalOf({ server })).toContain("check the kubeconfig's certificates");
  expect(await refusalOf(other, { SSL_CERT_FILE: chain.root })).toContain('certificate');
  const proxy = await startProxy(await stranger.issue('IP:127.0.0.1'));
  expect(await refusalOf({ server, ...CA, 'proxy-url': proxy.url })).toContain('the proxy failed');
  expect([...requests, ...proxy.requests]).toEqual([]);
});

test('plan prints no warning of Node', async () => {
  const { server } = await startApi(LOOPBACK);
  const args = ['plan', '--kubeconfig', kubeconfigOf({ server, ...CA })];
  // The flag makes Node 20 warn of all that later versions do.
  const result = await runSvclb(args, { nodeArgs: ['--pending-deprecation'] });
  expect(result).toMatchObject({ code: 0, stderr: '' });
});
