import { readFileSync } from 'node:fs';
import { beforeAll, expect, test } from 'vitest';
import { version } from '../../src/util/version.ts';
import { buildImage, exportImages, IMAGE, NODE_VERSION, runInImage } from './images.ts';

beforeAll(async () => {
  await buildImage();
  await exportImages();
});

test('the image runs this version, and the manifest asks for it', async () => {
  expect(await runInImage('svclb', '--version')).toMatchObject({
    code: 0,
    stdout: expect.stringContaining(version),
  });
  expect(IMAGE).toBe(`localhost/svclb:${version}`);
});

test('the image holds the minor version of Node that the Dockerfile names', async () => {
  const { stdout } = await runInImage('node', '--version');
  expect(stdout.split('.', 2).join('.')).toBe(`v${NODE_VERSION}`);
});

test("the release workflow's check passes the image, and fails a Node without FFI", async () => {
  const check = ['bash', '-c', readFileSync('.ci/check-image', 'utf8')];
  expect(await runInImage(...check)).toMatchObject({ code: 0 });
  const { code, stdout } = await runInImage('env', 'NODE_OPTIONS=--no-experimental-ffi', ...check);
  expect(code).toBe(1);
  expect(stdout).toContain('node:ffi');
});

test('the image has conntrack, and iptables for both backends and families', async () => {
  const tools = ['iptables', 'ip6tables'].flatMap((family) =>
    ['nft', 'legacy'].flatMap((backend) =>
      ['save', 'restore'].map((verb) => `${family}-${backend}-${verb}`),
    ),
  );
  const script = 'for tool; do "$tool" --version; done';
  const { stdout, stderr } = await runInImage('sh', '-c', script, 'sh', 'conntrack', ...tools);
  expect(stderr).toBe('');
  expect(stdout.trim().split('\n')).toHaveLength(1 + tools.length);
});

test('the image has ip, and nft 1.1 or later, since 1.0 crashes on newer sets', async () => {
  expect((await runInImage('nft', '--version')).stdout).toMatch(/^nftables v(?!0|1\.0\.)/);
  expect((await runInImage('ip', '-Version')).stdout).toContain('iproute2');
});

test('the image has no compiler, npm, header, source or development package', async () => {
  const programs = 'cc gcc g++ make python3 npm npx yarn corepack esbuild tsc';
  const found = await runInImage('bash', '-c', `type -P ${programs}`);
  expect(found.stdout).toBe('');

  const names = '-name node_modules -o -name *.h -o -name *.ts -o -name .npmrc'.split(' ');
  const files = await runInImage('find', '/usr', '/opt', '/root', ...names);
  expect(files).toMatchObject({ code: 0, stdout: '' });

  const { stdout: packages } = await runInImage('dpkg-query', '--show', '-f', '${Package}\n');
  expect(packages).toMatch(/^iptables$/m);
  expect(packages).not.toMatch(/-dev$/m);
});

test('in klipper mode, a missing variable is exit 2 with its name', async () => {
  const variables = ['SRC_PORT=80', 'DEST_PROTO=TCP', 'DEST_IPS=127.0.0.1'];
  const { code, stderr } = await runInImage('env', ...variables, 'svclb');
  expect(code).toBe(2);
  expect(stderr).toContain('DEST_PORT');
});
