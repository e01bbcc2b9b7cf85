import { once } from 'node:events';
import { createServer } from 'node:http';
import { type AddressInfo, createServer as createTcpServer } from 'node:net';
import type { Duplex } from 'node:stream';
import { text } from 'node:stream/consumers';
import { expect, onTestFinished, test } from 'vitest';
import { KubeClient } from '../../src/kube/client.ts';
import { proxyFromEnvironment } from '../../src/kube/proxy.ts';
import { InputError } from '../../src/util/errors.ts';
import { tempFile } from '../support/index.ts';
import { kubeconfigText } from './fake-api.ts';

const PROXY = 'http://127.0.0.1:1';

test.each([
  ['https://api.test', '', true],
  ['https://localhost:6443', '', false],
  ['https://127.0.0.2', '', false],
  ['https://[::1]', '', false],
  ['https://0.0.0.0:6443', '', false],
  ['https://api.test', '*', false],
  ['https://api.test', 'other, API.test', false],
  ['https://a.api.test', 'api.test', false],
  ['https://myapi.test', 'api.test', true],
  ['https://api.test', '.api.test', true],
  ['https://a.api.test', '*.api.test', false],
  ['https://api.test', 'api.test:443', false],
  ['https://api.test:6443', 'api.test:443', true],
  ['https://api.test', '10.0.0.0/8', true],
  ['https://10.1.2.3', '10.0.0.0/8', false],
  ['https://10.1.2.3', '2.3', true],
  ['https://[2001:db8::1]', '2001:DB8:0::1', false],
  ['https://[2001:db8::1]:6443', '[2001:db8::1]:6443', false],
])('%s with NO_PROXY=%j is proxied: %s', (server, NO_PROXY, proxied) => {
  const proxy = proxyFromEnvironment(server, { HTTPS_PROXY: PROXY, NO_PROXY });
  expect(proxy).toBe(proxied ? PROXY : undefined);
});

test("the server's scheme picks the variable, in either case, and a bare proxy speaks HTTP", () => {
  const env = { https_proxy: 'secure:1', HTTP_PROXY: 'socks5://plain:2' };
  expect(proxyFromEnvironment('https://api.test', env)).toBe('http://secure:1');
  expect(proxyFromEnvironment('http://api.test', env)).toBe('socks5h://plain:2');
});

const CONFIG = kubeconfigText('https://api.test:6443');
const open = (HTTPS_PROXY: string, config = CONFIG) =>
  KubeClient.open({ kubeconfig: tempFile('config', config), env: { HTTPS_PROXY } });

test('a bad proxy is named without its password', async () => {
  await expect(open('ftp://me:hush@proxy')).rejects.toEqual(
    new InputError('HTTPS_PROXY: not the URL of an http, https or socks5 proxy'),
  );
});

test("the kubeconfig's proxy comes first, and is shown without its password", async () => {
  const config = CONFIG.replace('"server"', '"proxy-url":"http://me:hush@127.0.0.1:2","server"');
  const { route } = await open(PROXY, config);
  expect(route).toBe('https://api.test:6443 through the proxy 127.0.0.1:2');
});

test(
  'a request goes to the proxy, and hangs up on one that never answers',
  { tags: 'slow' },
  async () => {
    const proxy = createServer().listen(0, '127.0.0.1');
    onTestFinished(() => void proxy.close());
    await once(proxy, 'listening');
    const client = await open(`127.0.0.1:${(proxy.address() as AddressInfo).port}`);
    const asked = once(proxy, 'connect');
    const failure = client.request('GET', '/').catch((error) => error);
    const [request, socket] = await asked;
    expect(request.url).toBe('api.test:6443');
    await once((socket as Duplex).resume(), 'end');
    socket.destroy();
    expect(await failure).toMatchObject({ message: 'the proxy failed: no answer in 10 s' });
  },
);

test(
  'a quiet watch through a SOCKS proxy outlasts the time that a proxy has to answer',
  { tags: 'slow' },
  async () => {
    const proxy = createTcpServer(async (socket) => {
      const replies = ['\x05\0', '\x05\0\0\x01\0\0\0\0\0\0', 'HTTP/1.1 200 OK\r\n\r\n'];
      for (const reply of replies) await once(socket, 'data').then(() => socket.write(reply));
      setTimeout(() => socket.end('event'), 11_000);
    }).listen(0, '127.0.0.1');
    onTestFinished(() => void proxy.close());
    await once(proxy, 'listening');
    const client = await KubeClient.open({
      kubeconfig: tempFile('config', kubeconfigText('http://api.test')),
      env: { HTTP_PROXY: `socks5h://127.0.0.1:${(proxy.address() as AddressInfo).port}` },
    });
    expect(await text(await client.stream('/', {}))).toBe('event');
  },
);
