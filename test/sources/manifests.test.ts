import { execFileSync } from 'node:child_process';
import * as fs from 'node:fs';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { describe, expect, test } from 'vitest';
import type { Snapshot } from '../../src/model/snapshot.ts';
import { ManifestSource } from '../../src/sources/manifests/source.ts';
import { readStandardInput } from '../../src/sources/manifests/standard-input.ts';
import {
  manifest,
  networkPolicy,
  onCleanup,
  service,
  silentLog,
  sleep,
  tempDir,
  tempFile,
  waitFor,
} from '../support/index.ts';
import { SERVICE, SLICE } from './samples.ts';

const named = (name: string) => SERVICE.replace('web', name);
const namesIn = (snapshot?: Snapshot) => snapshot?.services.map(({ name }) => name).join();

async function follow(files: string[], namespace?: string) {
  const source = new ManifestSource({ files, namespace }, silentLog);
  onCleanup(() => source.stop());
  const history: Snapshot[] = [];
  await source.start(() => history.push(source.snapshot()!));
  return {
    source,
    history,
    shows: (names: string) => waitFor(names, () => namesIn(source.snapshot()) === names),
    warnings: () => source.snapshot()?.warnings.map(({ message }) => message) ?? [],
  };
}

describe.concurrent('at start', () => {
  const text = `# é\n${SERVICE}`;
  const utf16 = (content: string) => Buffer.from(content, 'utf16le');
  test.each([
    ['UTF-8 with a byte order mark', Buffer.from(`\uFEFF${text}`)],
    ['UTF-16LE', utf16(`\uFEFF${text}`)],
    ['UTF-16BE', utf16(`\uFEFF${text}`).swap16()],
  ])('reads %s', async (_, bytes) => {
    const { source } = await follow([tempFile('a.yaml', bytes)]);
    expect(namesIn(source.snapshot())).toBe('web');
  });

  test.each([
    ['UTF-16LE with no mark', utf16(text), 'UTF-16 with no byte order mark'],
    ['UTF-16BE with no mark', utf16(SERVICE).swap16(), 'UTF-16 with no byte order mark'],
    ['Latin-1', Buffer.from(text, 'latin1'), 'not valid UTF-8'],
    ['UTF-16 that ends in half a character', utf16(`\uFEFF${text}\uD83D`), 'not valid UTF-16LE'],
  ])('refuses %s, in a file and on stdin', async (_, bytes, cause) => {
    const path = tempFile('a.yaml', bytes);
    await expect(follow([path])).rejects.toThrow(new RegExp(`^${path}: .*${cause}`));
    const piped = readStandardInput(Readable.from([bytes]));
    await expect(piped).rejects.toThrow(new RegExp(`^stdin: .*${cause}`));
  });

  test("reads a folder's manifests in order, and nothing else in it", async () => {
    const dir = tempDir();
    for (const name of ['b.yml', 'a.yaml', 'c.JSON', '.d.yaml', 'e.yaml~', 'f.md']) {
      fs.writeFileSync(join(dir, name), named(name.replace(/^\./, '')[0]));
    }
    fs.mkdirSync(join(dir, 'sub.yaml'));
    const { source } = await follow([dir, tempFile('any-name', named('z'))]);
    expect(namesIn(source.snapshot())).toBe('a,b,c,z');
  });

  test('--namespace is the default for objects with none, and leaves out the others', async () => {
    const other = JSON.stringify(service('other', 80, { namespace: 'b', spec: { typo: 1 } }));
    const { source } = await follow([tempFile('a.yaml', `${SERVICE}---\n${other}`)], 'a');
    expect(source.snapshot()).toMatchObject({ services: [{ namespace: 'a' }], warnings: [] });
  });

  test('says so when there is no Service', async () => {
    const dir = tempDir();
    expect((await follow([dir])).warnings()).toEqual([`no Service in ${dir}`]);
  });

  test('refuses a missing file, a pipe and a device without waiting on them', async () => {
    const dir = tempDir();
    await expect(follow([join(dir, 'no')])).rejects.toThrow(`${dir}/no: no such file or folder`);
    execFileSync('mkfifo', [join(dir, 'pipe.yaml')]);
    await expect(follow([dir])).rejects.toThrow('pipe.yaml: not a regular file');
    await expect(follow(['/dev/zero'])).rejects.toThrow('not a regular file');
  });
});

describe.concurrent('later', () => {
  test('objects that did not change keep their identity', async () => {
    const list = (...items: object[]) => ({ kind: 'List', items });
    const file = manifest(list(service('a', 80)));
    const { history, shows } = await follow([file.path]);
    file.write(list(service('a', 80), service('b', 81)));
    await shows('a,b');
    expect(history[1].services[0]).toBe(history[0].services[0]);
  });

  test("follows an editor's rename and rewrite, with no gap", async () => {
    const path = tempFile('a.yaml', named('a'));
    const { history, shows } = await follow([path]);
    for (const name of ['b', 'c']) {
      fs.renameSync(path, `${path}~`);
      await sleep(50);
      fs.writeFileSync(path, named(name));
      await shows(name);
    }
    expect(history.map(namesIn)).toEqual(['a', 'b', 'c']);
  });

  test.each(['', 'a.yaml'])("follows a ConfigMap's symlink swap, given %j in it", async (file) => {
    const dir = tempDir();
    const publish = (name: string) => {
      fs.mkdirSync(join(dir, `..${name}`));
      fs.writeFileSync(join(dir, `..${name}/a.yaml`), named(name));
      fs.symlinkSync(`..${name}`, join(dir, '..data_tmp'));
      fs.renameSync(join(dir, '..data_tmp'), join(dir, '..data'));
    };
    publish('a');
    fs.symlinkSync('..data/a.yaml', join(dir, 'a.yaml'));
    const { history, shows } = await follow([join(dir, file)]);
    for (const [old, name] of ['ab', 'bc']) {
      publish(name);
      fs.rmSync(join(dir, `..${old}`), { recursive: true });
      await shows(name);
    }
    expect(history.map(namesIn)).toEqual(['a', 'b', 'c']);
  });

  test('keeps serving a deleted folder, and follows the one made in its place', async () => {
    const dir = tempDir();
    fs.writeFileSync(join(dir, 'a.yaml'), named('a'));
    const { source, shows, warnings } = await follow([dir]);
    fs.rmSync(dir, { recursive: true });
    await waitFor('a warning', () => warnings()[0]?.includes('no such file or folder'));
    expect(namesIn(source.snapshot())).toBe('a');
    fs.mkdirSync(dir);
    fs.writeFileSync(join(dir, 'b.yaml'), named('b'));
    await shows('b');
    expect(warnings()).toEqual([]);
  });

  test('a file that is emptied and written in parts never shows a part', async () => {
    const whole = `${SERVICE}---\n${SLICE}`;
    const path = tempFile('a.yaml', whole);
    const { history, shows } = await follow([path]);
    for (const end of [0, whole.indexOf('  loadBalancerS'), whole.indexOf('endpoints:')]) {
      fs.writeFileSync(path, whole.slice(0, end));
      await sleep(300);
    }
    fs.writeFileSync(path, `${whole}---\n${named('b')}`);
    await shows('web,b');
    expect(history).toHaveLength(2);
  });

  test('a file that is emptied for good takes its Services away', { tags: 'slow' }, async () => {
    const path = tempFile('a.yaml', SERVICE);
    const { history, shows } = await follow([path]);
    fs.truncateSync(path);
    await shows('');
    expect(history.map(namesIn)).toEqual(['web', '']);
  });

  test('a file that turns bad keeps its last good content while the others move on', async () => {
    const dir = tempDir();
    const path = join(dir, 'a.yaml');
    fs.writeFileSync(path, named('a'));
    const { source, shows, warnings } = await follow([dir]);
    fs.writeFileSync(path, named('a').replace('8080', 'http'));
    await waitFor('a warning', () => warnings()[0]?.startsWith(`${path}:9: spec.ports[0].port`));
    fs.writeFileSync(join(dir, 'b.yaml'), named('b'));
    await shows('a,b');
    expect(source.health().error).toContain('last good content');
    fs.writeFileSync(path, named('c'));
    await shows('c,b');
    expect([warnings(), source.health().error]).toEqual([[], undefined]);
  });

  test('a Service that moves to another file is never absent', async () => {
    const dir = tempDir();
    fs.writeFileSync(join(dir, 'a.yaml'), named('a'));
    fs.writeFileSync(join(dir, 'z.yaml'), named('z'));
    const { history, shows } = await follow([dir]);
    fs.renameSync(join(dir, 'a.yaml'), join(dir, 'b.yaml'));
    fs.rmSync(join(dir, 'z.yaml'));
    await shows('a');
    expect(history.map(namesIn)).toEqual(['a,z', 'a']);
  });
});

test.each([
  [{ nodeName: 'n1', networkPolicy: 'on' }, [expect.stringContaining('it is not enforced')]],
  [{ nodeName: 'n1', networkPolicy: 'off' }, []],
  [{ networkPolicy: 'on' }, []],
] as const)('with %o, a NetworkPolicy in a manifest gives the warnings %o', async (flags, told) => {
  const { path } = manifest([service('web', 80), networkPolicy('deny', {}, [])]);
  const source = new ManifestSource({ files: [path], ...flags }, silentLog);
  onCleanup(() => source.stop());
  await source.start(() => {});
  expect(source.snapshot()?.warnings.map(({ message }) => message)).toEqual(told);
});
