import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { expect, test } from 'vitest';
import { KubeClient } from '../../src/kube/client.ts';
import { explainFailure } from '../../src/kube/errors.ts';
import { runPlugin } from '../../src/kube/exec-plugin.ts';
import { runSvclb, spawnSvclb, startSvclb, tempDir } from '../support/index.ts';
import { GREETING, kubeconfigOf, makeChain, plugin, startApi } from './tls-cluster.ts';

const chain = await makeChain();
const certificate = await chain.issue('IP:127.0.0.1');

async function clusterWith(user: object) {
  const api = await startApi(certificate);
  const cluster = { server: api.server, 'certificate-authority': chain.root };
  return { ...api, cluster, kubeconfig: kubeconfigOf(cluster, user) };
}

/** A plugin that prints a device code, and waits until `approve` is called or 30 s have passed. */
function deviceLogin() {
  const approved = join(tempDir(), 'approved');
  const wait = `for i in $(seq 300); do [ -e ${approved} ] && break; sleep 0.1; done`;
  const exec = plugin(`echo Enter the code ABCD-1234 >&2; ${wait}; issue approved`);
  const approve = () => writeFileSync(approved, '');
  return { exec, approve };
}

test("a plugin's device code shows while plan waits for the login", async () => {
  const { exec, approve } = deviceLogin();
  const { kubeconfig, requests } = await clusterWith({ exec });
  const plan = spawnSvclb(['plan', '--kubeconfig', kubeconfig, '-o', 'json']);
  await plan.waitFor('the code', () => plan.stderr === 'Enter the code ABCD-1234\n');
  approve();
  expect(JSON.parse((await plan.exited).stdout).services).toMatchObject([{ name: 'web' }]);
  expect(requests[0].headers.authorization).toBe('Bearer approved');
});

test(
  'a request, a watch and a tunnel that time out name the plugin, and its login goes on',
  { tags: 'slow' },
  async () => {
    const { exec, approve } = deviceLogin();
    const client = await KubeClient.open({ kubeconfig: (await clusterWith({ exec })).kubeconfig });
    const waiting = [
      client.request('GET', '/', { timeoutMs: 2000 }),
      client.stream('/', { timeoutMs: 2000 }),
      client.credentials(),
    ];
    for (const failure of await Promise.all(waiting.map((each) => each.catch(explainFailure)))) {
      expect(failure).toContain(`the credential plugin "${exec.command}" is still running`);
    }
    approve();
    expect((await client.credentials()).headers.Authorization).toBe('Bearer approved');
  },
);

test('a plugin that never finishes is killed, and named', async () => {
  const pid = join(tempDir(), 'pid');
  const exec = plugin(`echo $$ >${pid}; exec sleep 30`);
  await expect(runPlugin(exec, undefined, 2000)).rejects.toThrow(
    `"${exec.command}" did not finish in 2 s`,
  );
  const isAlive = () => existsSync(`/proc/${Number(readFileSync(pid, 'utf8'))}`);
  await expect.poll(isAlive).toBe(false);
});

test('a browser that a plugin leaves running is not waited for', async () => {
  const pid = join(tempDir(), 'pid');
  expect(await runPlugin(plugin(`sleep 60 & echo $! >${pid}; issue a`))).toMatchObject({
    token: 'a',
  });
  expect(process.kill(Number(readFileSync(pid, 'utf8')))).toBe(true);
});

test('a plugin that must have a terminal says so where there is none', async () => {
  const exec = plugin('issue a', { interactiveMode: 'Always' });
  const { kubeconfig } = await clusterWith({ exec });
  expect(await runSvclb(['plan', '--kubeconfig', kubeconfig])).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('needs a terminal'),
  });
});

test('a token in the kubeconfig spares the plugin', async () => {
  const { kubeconfig } = await clusterWith({ token: 'static', exec: plugin('exit 1') });
  const { headers } = await (await KubeClient.open({ kubeconfig })).credentials();
  expect(headers.Authorization).toBe('Bearer static');
});

test('lists, watches and tunnels all impersonate', { tags: 'slow' }, async () => {
  const extra = { 'example.com/team': ['a', 'b'] };
  const user = { token: 't', as: 'jo', 'as-uid': '7', 'as-groups': ['g'], 'as-user-extra': extra };
  const { kubeconfig, port, requests } = await clusterWith(user);
  await startSvclb(['--kubeconfig', kubeconfig]);
  expect(await text(connect(port, '127.0.0.1'))).toBe(GREETING);
  for (const { headersDistinct } of requests) {
    expect(headersDistinct).toMatchObject({
      'impersonate-user': ['jo'],
      'impersonate-uid': ['7'],
      'impersonate-group': ['g'],
      'impersonate-extra-example.com%2fteam': ['a', 'b'],
    });
  }
});

test(
  'an expired OIDC token is left for kubectl to renew, and the new one is picked up',
  { tags: 'slow' },
  async () => {
    const issuer = await startApi(certificate);
    const idToken = (seconds: number) =>
      `e30.${Buffer.from(JSON.stringify({ exp: Date.now() / 1000 + seconds })).toString('base64url')}.x`;
    const config = { 'client-id': 'c', 'refresh-token': 'r', 'idp-issuer-url': issuer.server };
    const user = (token: string) => ({
      'auth-provider': { name: 'oidc', config: { ...config, 'id-token': token } },
    });
    const { kubeconfig, cluster, requests } = await clusterWith(user(idToken(-60)));
    const env = { SSL_CERT_FILE: chain.root, NODE_EXTRA_CA_CERTS: chain.root };
    const { stderr } = await runSvclb(['plan', '--kubeconfig', kubeconfig], { env });
    expect(stderr).toContain('OIDC token has expired; run kubectl once');

    const svclb = await startSvclb(['--kubeconfig', kubeconfig], { env, ready: false });
    await svclb.waitFor('the advice', () => svclb.output.includes('run kubectl once'));
    const renewed = idToken(600);
    writeFileSync(kubeconfig, readFileSync(kubeconfigOf(cluster, user(renewed))));
    await svclb.ready();
    expect(requests[0].headers.authorization).toBe(`Bearer ${renewed}`);
    expect(issuer.requests).toEqual([]);
  },
);
