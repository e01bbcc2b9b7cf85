// @module-tag slow
import { expect, test } from 'vitest';
import { PROXY_NAME_LABEL } from '../../src/model/names.ts';
import { nameOf } from '../../src/model/object-name.ts';
import {
  askTcp,
  freePort,
  MAIN,
  manifest,
  run,
  runSvclb,
  service,
  slice,
  startBackend,
  startSvclb,
} from '../support/index.ts';
import { pastedFlags, troubles } from '../support/paste.ts';

const CLUSTER_IP = { type: 'ClusterIP' };
const OFFICE = { loadBalancerSourceRanges: ['203.0.113.0/24'] };

/** A Service on a free port, with a backend that answers with its name. */
async function app(name: string, spec: object, metadata: any = {}) {
  const [port, backend] = [await freePort(), await startBackend({ name })];
  const objects = [
    service(name, [{ port }], { ...metadata, spec }),
    slice(name, [{ port: backend.port }], [backend.address], metadata),
  ];
  return { port, objects };
}

async function json(...args: string[]) {
  const { stdout, stderr } = await runSvclb([...args, '-o', 'json']);
  expect(stderr).toBe('');
  return JSON.parse(stdout);
}

const served = (report) => report.services.filter(({ state }) => state === 'serving').map(nameOf);

test('names and -l serve just those Services, of any type, class or proxy', async () => {
  const apps = {
    db: await app('db', CLUSTER_IP),
    web: await app(
      'web',
      { loadBalancerClass: 'cloud', loadBalancerIP: '192.0.2.1' },
      { namespace: 'shop' },
    ),
    set: await app('set', { ...CLUSTER_IP, clusterIP: 'None' }),
    mesh: await app(
      'mesh',
      { type: 'NodePort' },
      { labels: { [PROXY_NAME_LABEL]: 'other', tier: 'b' } },
    ),
  };
  const other = await app('other', {}, { labels: { tier: 'c' } });
  const { path } = manifest(...[...Object.values(apps), other].map(({ objects }) => objects));
  const flags = [
    'svc/db',
    'shop/web',
    'service/set',
    '-l',
    'tier in (a,b)',
    '-f',
    path,
    '-n',
    'default',
  ];
  const planned = await json('plan', ...flags);
  expect(served(planned)).toEqual(['default/db', 'default/mesh', 'default/set', 'shop/web']);
  expect(troubles(planned)).toEqual([]);
  expect((await runSvclb(['plan', ...flags])).stdout).not.toContain('default/other');
  expect(served(await json('explain', 'db', ...flags))).toEqual(['default/db']);

  const svclb = await startSvclb(flags);
  for (const [name, { port }] of Object.entries(apps)) expect(await askTcp(port)).toBe(name);
  expect(await askTcp(other.port)).toBe('refused');
  const [left] = (await json('explain', 'other', '--admin', svclb.admin)).services;
  expect(left).toMatchObject({
    state: 'ignored',
    chosen: false,
    findings: [{ code: 'NotChosen' }],
  });

  await svclb.stop();
  const again = await json('plan', ...pastedFlags(left.findings[0].next));
  expect(new Set(served(again))).toEqual(new Set([...served(planned), 'default/other']));
  expect(troubles(again)).toEqual([]);
});

test.each([
  ['postgers', 'default/postgres'],
  ['web', 'shop/web'],
  ['mail', 'services/mail'],
])('the name %s gets the nearest, %s, and the pasted command serves that', async (typed, meant) => {
  const apps = [
    await app('postgres', CLUSTER_IP),
    await app('web', CLUSTER_IP, { namespace: 'shop' }),
    await app('mail', CLUSTER_IP, { namespace: 'services' }),
  ];
  const { path } = manifest(...apps.map(({ objects }) => objects));
  const found = troubles(await json('plan', typed, '-f', path));
  expect(found).toMatchObject([
    { code: 'NoSuchService', message: expect.stringContaining(`Did you mean ${meant}?`) },
  ]);
  const again = await json('plan', ...pastedFlags(found[0]!.next));
  expect([served(again), troubles(again)]).toEqual([[meant], []]);
});

test('a name or a selector that matches nothing is reported, and served once it does', async () => {
  const file = manifest(service('other', 8000));
  const svclb = await startSvclb(['db', '-l', 'app=web', '-f', file.path]);
  const codes = async () => troubles(await svclb.report()).map(({ code }) => code);
  expect(await codes()).toEqual(['NoSuchService', 'NothingSelected']);
  const [db, web] = [
    await app('db', CLUSTER_IP),
    await app('web', CLUSTER_IP, { labels: { app: 'web' } }),
  ];
  file.write(db.objects, web.objects);
  await expect.poll(() => askTcp(db.port)).toBe('db');
  expect([await askTcp(web.port), await codes()]).toEqual(['web', []]);
});

test.each([CLUSTER_IP, { ...CLUSTER_IP, clusterIP: 'None' }])(
  'the advice for %j is to name it',
  async (spec) => {
    const { path } = manifest((await app('db', spec)).objects);
    const [{ next }] = (await json('explain', 'db', '-f', path)).services[0].findings;
    expect(next).toBe(`svclb run default/db -f ${path}`);
    const again = await json('plan', ...pastedFlags(next));
    expect([served(again), troubles(again)]).toEqual([['default/db'], []]);
  },
);

test('an ExternalName that is named is refused with the reason', async () => {
  const { path } = manifest(
    service('alias', [], { spec: { type: 'ExternalName', externalName: 'db.example' } }),
  );
  expect((await json('plan', 'alias', '-f', path)).services).toMatchObject([
    { state: 'refused', findings: [{ code: 'ExternalName', severity: 'error' }] },
  ]);
});

test('source ranges that leave out loopback get a warning, and the pasted command lets this host in', async () => {
  const { port, objects } = await app('web', OFFICE);
  const { path } = manifest(objects);
  expect((await runSvclb(['plan', '-f', path])).stdout).toContain('warning NobodyAdmitted');
  const svclb = await startSvclb(['-f', path]);
  for (const command of [['status'], ['explain', 'web']]) {
    const { stdout } = await runSvclb([...command, '--admin', svclb.admin]);
    expect(stdout).toContain('warning NobodyAdmitted');
  }
  const [finding] = troubles(await svclb.report());
  await svclb.stop();

  const again = await startSvclb(pastedFlags(finding!.next));
  expect([await askTcp(port), troubles(await again.report())]).toEqual(['web', []]);
  const from = async (ip) =>
    (await json('explain', 'web', '--admin', again.admin, '--from', ip)).from.admitted;
  expect([await from('203.0.113.9'), await from('198.51.100.9')]).toEqual([true, false]);
});

test.each([
  [['2001:db8::/32'], ['NobodyAdmitted']],
  [['203.0.113.0/24', '::1/128'], []],
  [['0.0.0.0/1'], []],
])('the source ranges %j give %j', async (loadBalancerSourceRanges, codes) => {
  const { path } = manifest((await app('web', { loadBalancerSourceRanges })).objects);
  expect(troubles(await json('plan', '-f', path)).map(({ code }) => code)).toEqual(codes);
});

test.each(['svclb plan -f <(cat "$2")', 'cat "$2" | svclb plan -f /dev/stdin'])(
  '%s suggests -f -, which works',
  async (line) => {
    const { path } = manifest((await app('web', {})).objects);
    const bash = (script: string) =>
      run([
        'bash',
        '-c',
        `main=$1; svclb() { "$0" "$main" "$@"; }; ${script}`,
        process.execPath,
        MAIN,
        path,
      ]);
    const { stderr } = await bash(line);
    const [, advised = ''] = /as in: (.* -f -)$/m.exec(stderr) ?? [];
    const { stdout } = await bash(
      `${advised.replace('web.yaml', '"$2"').replace(' run ', ' plan ')} -o json`,
    );
    expect([served(JSON.parse(stdout)), troubles(JSON.parse(stdout))]).toEqual([
      ['default/web'],
      [],
    ]);
  },
);

test.each([
  ['db --node-name n1', "a Service's name cannot be used with --node-name"],
  ['-l a --node-name n1', '-l cannot be used with --node-name'],
  ['db --publish', 'chosen Services are never published'],
  ['-l a=b=c', `-l: "b=c" is not a label's value`],
  ['a/b/c', '"a/b/c" does not name a Service'],
  ['db 8080:80', 'use --map-port'],
])('plan %s is bad usage', async (line, message) => {
  expect(await runSvclb(['plan', ...line.split(' ')])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining(message),
  });
});
