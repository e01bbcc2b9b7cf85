import { mkdirSync, writeFileSync } from 'node:fs';
import { delimiter, dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { KubeClient } from '../../src/kube/client.ts';
import { chooseTarget } from '../../src/kube/kubeconfig.ts';
import { InputError } from '../../src/util/errors.ts';
import { tempDir, tempFile } from '../support/index.ts';
import { kubeconfigText } from './fake-api.ts';

const NOWHERE = { HOME: '/nonexistent' };
const POD = { KUBERNETES_SERVICE_HOST: '::1', KUBERNETES_SERVICE_PORT: '443' };
const configFor = (port: number, name?: string) =>
  tempFile('config', kubeconfigText(`https://127.0.0.1:${port}`, {}, name));

test('prefers the flag, then KUBECONFIG, then ~/.kube/config, then the pod', async () => {
  const HOME = tempDir();
  mkdirSync(join(HOME, '.kube'));
  writeFileSync(join(HOME, '.kube/config'), kubeconfigText('https://127.0.0.1:3'));
  const env = { ...POD, HOME, KUBECONFIG: configFor(2) };
  const choices = [
    { env, kubeconfig: configFor(1) },
    { env },
    { env: { ...POD, HOME } },
    { env: { ...POD, ...NOWHERE } },
  ];
  const targets = await Promise.all(choices.map(async (choice) => (await chooseTarget(choice))()));
  expect(targets.map(({ cluster }) => cluster.server)).toEqual([
    'https://127.0.0.1:1',
    'https://127.0.0.1:2',
    'https://127.0.0.1:3',
    'https://[::1]:443',
  ]);
});

test('in a KUBECONFIG list the first definition wins, and missing files are passed over', async () => {
  const files = ['/nonexistent', configFor(1, 'a'), configFor(2, 'a'), '', configFor(3, 'b')];
  const env = { KUBECONFIG: files.join(delimiter) };
  expect(await KubeClient.open({ env })).toMatchObject({ server: 'https://127.0.0.1:1' });
  expect((await KubeClient.open({ env, context: 'b' })).server).toBe('https://127.0.0.1:3');
});

test("paths are relative to their kubeconfig, and the pod's namespace is read", async () => {
  const kubeconfig = tempFile('config', kubeconfigText('https://127.0.0.1:1', { tokenFile: 't' }));
  const serviceAccountDir = dirname(kubeconfig);
  writeFileSync(join(serviceAccountDir, 't'), 'secret\n');
  writeFileSync(join(serviceAccountDir, 'namespace'), 'svclb-system\n');
  const client = await KubeClient.open({ kubeconfig, serviceAccountDir });
  expect(client.podNamespace).toBe('svclb-system');
  expect(structuredClone(await client.credentials())).toEqual({
    server: 'https://127.0.0.1:1',
    tls: { rejectUnauthorized: true },
    headers: { Authorization: 'Bearer secret' },
  });
});

test('never guesses an address', async () => {
  await expect(KubeClient.open({ env: NOWHERE })).rejects.toThrow(/^no cluster to follow: .* -f /);
  await expect(KubeClient.open({ env: { KUBECONFIG: '/nonexistent' } })).rejects.toThrow(
    'KUBECONFIG (/nonexistent) names no file that exists',
  );
  await expect(KubeClient.open({ env: { ...POD, ...NOWHERE }, context: 'a' })).rejects.toThrow(
    'no cluster to follow',
  );
});

const GOOD = kubeconfigText('https://127.0.0.1:1');
const withUser = (user: object) => kubeconfigText('https://127.0.0.1:1', user);
const withCluster = (fields: string) => GOOD.replace('"server"', `${fields},"server"`);

test.each([
  ['users:\n- token: hush\n  a: [\n', /config:4: /],
  [Buffer.from(GOOD, 'utf16le'), /UTF-16 with no byte order mark/],
  [Buffer.from(`# é\n${GOOD}`, 'latin1'), /not valid UTF-8/],
  ['kind: Service', /not a kubeconfig/],
  ['', /no current-context/],
  [GOOD.replace('"test"', '"tset"'), /no context named "tset"; did you mean "test"/],
  [GOOD.replace('"user":"test"', '"user":"nobody"'), /no user named "nobody"; it has "test"/],
  [GOOD.replace('server', 'host'), /cluster "test" has no server/],
  [GOOD.replace('https', 'ftp'), /not an HTTP\(S\) URL/],
  [withCluster('"certificate-authority":"gone.crt"'), /gone.crt/],
  [withCluster('"certificate-authority-data":"DATA+OMITTED"'), /authority cannot be used/],
  [withUser({ 'client-key-data': 'aHVzaA==' }), /must be given together/],
  [
    withUser({ 'client-key-data': 'aHVzaA==', 'client-certificate-data': 'YQ==' }),
    /cannot be used/,
  ],
  [withUser({ token: 'hush\nX: y' }), /the token cannot be used/],
  [withUser({ tokenFile: 'gone' }), /gone: no such file/],
  [withUser({ 'as-uid': '7' }), /need a user in "as"/],
  [withUser({ as: 'a', 'as-uid': 7 }), /as-uid must be text/],
  [withUser({ as: 'a', 'as-user-extra': { k: ['hush\nX: y'] } }), /Impersonate-Extra-k cannot/],
  [`a: "${'\n'.repeat(3e6)}"`, /over 2000000 lines/],
  [withUser({ exec: {} }), /exec has no command/],
])('refuses bad kubeconfig %# in one line, with its path and no secret', async (text, cause) => {
  const kubeconfig = tempFile('config', text);
  const error = await KubeClient.open({ kubeconfig, env: NOWHERE }).catch((thrown) => thrown);
  expect(error).toBeInstanceOf(InputError);
  expect(error.message).toMatch(cause);
  expect(error.message).toContain(kubeconfig);
  expect(error.message).not.toMatch(/\n|hush/);
});
