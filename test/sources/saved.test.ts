import * as fs from 'node:fs';
import { basename, join } from 'node:path';
import fc from 'fast-check';
import { describe, expect, test, vi } from 'vitest';
import { SnapshotFile } from '../../src/sources/saved/file.ts';
import { decode, encode } from '../../src/sources/saved/format.ts';
import { identityOf } from '../../src/sources/saved/identity.ts';
import { SavingSource } from '../../src/sources/saved/source.ts';
import { planned, service, snapshotOf } from '../plan/fixtures.ts';
import { namespace, pod, policyObjects } from '../plan/policy-fixtures.ts';
import { networkPolicy, onCleanup, recordingLog, tempDir } from '../support/index.ts';

/** As the first release with --state-dir wrote it. Never edit it: later releases must read it. */
const V1 = fs.readFileSync('test/sources/snapshot-v1.json', 'utf8');
const { identity: IDENTITY, snapshot: OBJECTS } = JSON.parse(V1);

const POLICY_OBJECTS = policyObjects([
  networkPolicy('web', { app: 'web' }, [
    {
      from: [
        { ipBlock: { cidr: '192.0.2.0/24', except: ['192.0.2.64/26'] } },
        { podSelector: { matchExpressions: [{ key: 'app', operator: 'Exists' }] } },
        { namespaceSelector: { matchLabels: { team: 'a' } } },
      ],
      ports: [{ port: 'http' }, { protocol: 'UDP', port: 53, endPort: 54 }, {}],
    },
  ]),
  pod('web', ['10.42.0.5'], { app: 'web' }, { ports: [{ name: 'http', containerPort: 8080 }] }),
  namespace('default', { team: 'a' }),
]);

function edited(edit: (file: any) => unknown): string {
  const file = JSON.parse(V1);
  edit(file);
  return JSON.stringify(file);
}

/** The path to every value in the JSON. */
function pathsIn(value: any): string[][] {
  if (typeof value !== 'object' || value === null) return [];
  return Object.keys(value).flatMap((key) => [
    [key],
    ...pathsIn(value[key]).map((rest) => [key, ...rest]),
  ]);
}

describe('the format', () => {
  test('of version 1 is read whole, and written the same', () => {
    const saved = decode(V1, IDENTITY);
    expect(saved.snapshot).toEqual({ origin: 'cluster', ...OBJECTS });
    expect(JSON.parse(encode(saved, IDENTITY))).toEqual(JSON.parse(V1));
    expect(planned([], { snapshot: saved.snapshot }).backendsAt('web', '127.0.0.1')).toEqual([
      '10.42.0.5',
    ]);
  });

  test("keeps k3s's flags, with the one that only version 0.1 reads", () => {
    const k3s = {
      serviceLb: true,
      noCloudController: true,
      noNetworkPolicy: false,
      rootless: true,
    };
    const text = edited((file) => (file.snapshot.nodes[0].k3s = k3s));
    expect(JSON.parse(encode(decode(text, IDENTITY), IDENTITY))).toEqual(JSON.parse(text));
  });

  test('keeps the policies and the pods that they are judged by', () => {
    const snapshot = { ...decode(V1, IDENTITY).snapshot, networkPolicy: POLICY_OBJECTS };
    const text = encode({ savedAt: new Date(), snapshot }, IDENTITY);
    expect(decode(text, IDENTITY).snapshot).toEqual(snapshot);
  });

  test('keeps what is unknown or unreadable, and the namespace of a targetRef', () => {
    const { snapshot } = decode(V1, IDENTITY);
    const odd = policyObjects([networkPolicy('odd', {}, [{ from: [{}] }])]);
    snapshot.networkPolicy = { ...odd, podsUnlisted: true };
    snapshot.slices[0].endpoints[0].podNamespace = 'db';
    const text = encode({ savedAt: new Date(), snapshot }, IDENTITY);
    expect(decode(text, IDENTITY).snapshot).toEqual(snapshot);
  });

  test('is damaged if it lacks a list that would admit more when empty', () => {
    const lists = pathsIn(POLICY_OBJECTS).filter((path) =>
      /^(?:policies|pods|ingress|from|ports|except|values|podSelector)$/.test(path.at(-1)!),
    );
    expect(lists.length).toBeGreaterThan(8);
    for (const path of lists) {
      const text = edited(({ snapshot }) => {
        snapshot.networkPolicy = JSON.parse(JSON.stringify(POLICY_OBJECTS));
        delete path.slice(0, -1).reduce((at, key) => at[key], snapshot.networkPolicy)[path.at(-1)!];
      });
      expect(() => decode(text, IDENTITY), path.join('.')).toThrow('it is damaged');
    }
  });

  test('may gain fields', () => {
    const text = edited((file) => (file.later = file.snapshot.services[0].later = 1));
    expect(decode(text, IDENTITY)).toEqual(decode(V1, IDENTITY));
  });

  test('lets no content through that makes the planner throw', () => {
    const odd = fc.constantFrom(
      undefined,
      null,
      '',
      -1,
      0,
      1e21,
      [],
      {},
      [null],
      [[]],
      '::',
      '__proto__',
    );
    const change = fc.tuple(fc.constantFrom(...pathsIn(OBJECTS)), fc.oneof(odd, fc.jsonValue()));
    const survives = ([path, value]) => {
      const text = edited(({ snapshot }) => {
        path.slice(0, -1).reduce((object, key) => object[key], snapshot)[path.at(-1)] = value;
      });
      let snapshot;
      try {
        ({ snapshot } = decode(text, IDENTITY));
      } catch (error) {
        return error.message.startsWith('it is damaged: snapshot.');
      }
      planned([], { snapshot }).holding('web');
      return true;
    };
    expect(() => fc.assert(fc.property(change, survives), { numRuns: 1000 })).not.toThrow();
  });
});

test('two clusters at one address differ by their certificate authority', () => {
  const at = (certificateAuthority) =>
    identityOf({ server: 'https://10.43.0.1', certificateAuthority }, {});
  expect(at('one')).toEqual(at('one'));
  expect(at('one')).not.toEqual(at('another'));
});

const fileIn = (folder: string, identity = {}) =>
  new SnapshotFile(folder, () => ({ ...IDENTITY, ...identity }));

/** Starts beside a cluster that has yet to sync. */
async function start(file: SnapshotFile) {
  let [current, changed] = [undefined, () => {}];
  const live = {
    description: 'test',
    start: async (onChange) => void (changed = onChange),
    snapshot: () => current,
    health: () => (current ? { secondsSinceSync: 0 } : { error: 'refused' }),
    stop() {},
  };
  const log = recordingLog();
  const source = new SavingSource(live, file, log);
  await source.start(() => {});
  onCleanup(() => source.stop());
  const sync = (name: string) => {
    current = snapshotOf([service(name)]);
    changed();
  };
  return { source, log, sync };
}

const savedName = async (file: SnapshotFile) => (await file.read())?.snapshot.services[0].name;

describe('a start', () => {
  test('with no file waits for the cluster, and says nothing', async () => {
    const { source, log } = await start(fileIn(tempDir()));
    expect([source.snapshot(), source.health(), log.lines]).toEqual([
      undefined,
      { error: 'refused' },
      [],
    ]);
  });

  test('offers the saved snapshot as stale, until the first sync', async () => {
    const file = fileIn(tempDir());
    fs.writeFileSync(file.path, V1);
    const { source, log, sync } = await start(file);
    expect(source.snapshot()).toMatchObject({ stale: true, ...OBJECTS });
    expect(source.health()).toMatchObject({
      stale: true,
      error: expect.stringMatching(/stale.*: refused$/),
    });
    expect(log.messages('warn')).toEqual([
      expect.stringContaining(`stale snapshot from ${file.path}`),
    ]);
    sync('new');
    expect(source.snapshot()).toEqual(snapshotOf([service('new')]));
    expect(source.health()).toEqual({ secondsSinceSync: 0 });
  });

  const holding = (text: string) => (path: string) => fs.writeFileSync(path, text);
  const from = (key: string) => holding(edited(({ identity }) => (identity[key] = 'x')));
  const damaged = (edit) => holding(edited(({ snapshot }) => edit(snapshot)));
  test.for<[string, (path: string) => void]>([
    ['damaged: not a JSON object', holding('')],
    ['damaged: not a JSON object', holding(V1.slice(0, 900))],
    ['damaged: version: missing', holding('{}')],
    [
      'services[0].sourceRanges: missing',
      damaged(({ services }) => delete services[0].sourceRanges),
    ],
    [
      'expected an IP address',
      damaged(({ slices }) => (slices[0].endpoints[0].address = 'a.example')),
    ],
    ['a Service is listed twice', damaged(({ services }) => services.push(services[0]))],
    ['format version is 2', holding('{"version":2}')],
    ['another boot', from('bootId')],
    ['another cluster', from('server')],
    ['another cluster', from('caSha256')],
    ['another node', from('nodeName')],
    ['another class', from('loadBalancerClass')],
    ['another namespace', from('namespace')],
    ['not a regular file', (path) => fs.mkdirSync(path)],
    ['ELOOP', (path) => fs.symlinkSync('elsewhere', path)],
    [
      'larger than the limit of 64 MiB',
      (path) => {
        fs.writeFileSync(path, V1);
        fs.truncateSync(path, 65 * 2 ** 20);
      },
    ],
  ])('ignores a file, and names it: %s', async ([cause, make]) => {
    const file = fileIn(tempDir());
    make(file.path);
    const { source, log } = await start(file);
    expect(source.snapshot()).toBeUndefined();
    expect(log.messages('warn')).toEqual([expect.stringContaining(cause)]);
    expect(log.messages('warn')[0]).toContain(file.path);
  });

  test.runIf(process.geteuid?.() === 0)("ignores another user's file", async () => {
    const file = fileIn(tempDir());
    fs.writeFileSync(file.path, V1);
    fs.chownSync(file.path, 65_534, 65_534);
    expect((await start(file)).log.messages('warn')).toEqual([
      expect.stringContaining('another user'),
    ]);
  });

  test('removes the temporary file of a write that was cut short, and nothing else', async () => {
    const folder = tempDir();
    const file = fileIn(folder);
    const [old, recent] = ['old', 'recent'].map((name) => `${basename(file.path)}.${name}.tmp`);
    for (const name of [old, recent, 'other.tmp']) fs.writeFileSync(join(folder, name), '');
    for (const name of [old, 'other.tmp']) fs.utimesSync(join(folder, name), 0, 0);
    await start(file);
    expect(fs.readdirSync(folder).toSorted()).toEqual(['other.tmp', recent]);
  });
});

describe('saving', () => {
  test('keeps one private file for each class and namespace', async () => {
    const folder = tempDir();
    const files = [{}, { loadBalancerClass: 'a' }, { namespace: 'a' }].map((scope) =>
      fileIn(folder, scope),
    );
    for (const [index, file] of files.entries()) (await start(file)).sync(`s${index}`);
    await expect.poll(() => Promise.all(files.map(savedName))).toEqual(['s0', 's1', 's2']);
    const modes = fs
      .readdirSync(folder)
      .map((name) => fs.statSync(join(folder, name)).mode & 0o777);
    expect(modes).toEqual([0o600, 0o600, 0o600]);
  });

  test('writes once a second under churn, never shows half a file, and ends on the last change', async () => {
    const file = fileIn(tempDir());
    const write = vi.spyOn(file, 'write');
    const { sync } = await start(file);
    const began = performance.now();
    let changes = 0;
    while (write.mock.calls.length < 2) {
      sync(`s${++changes}`);
      await file.read();
    }
    expect(performance.now() - began).toBeGreaterThan(950);
    sync('last');
    await expect.poll(() => savedName(file)).toBe('last');
    expect(write).toHaveBeenCalledTimes(3);
  });

  test(
    'that fails warns once, leaves no litter, and is tried again',
    { tags: 'slow' },
    async () => {
      const folder = tempDir();
      const file = fileIn(folder);
      const write = vi.spyOn(file, 'write');
      const { source, log, sync } = await start(file);
      fs.mkdirSync(file.path);
      for (const count of [1, 2]) {
        sync(`s${count}`);
        await expect.poll(() => write.mock.settledResults[count - 1]?.type).toBe('rejected');
      }
      expect(log.messages('warn')).toEqual([
        expect.stringContaining(`cannot save the snapshot to ${file.path}`),
      ]);
      expect(source.snapshot().services[0].name).toBe('s2');
      expect(fs.readdirSync(folder)).toHaveLength(1);
      fs.rmdirSync(file.path);
      await expect.poll(() => savedName(file)).toBe('s2');
    },
  );
});
