import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { followChanges } from '../../src/cli/text/changes.ts';
import { renderHosts } from '../../src/cli/text/hosts.ts';
import { deriveAddresses } from '../../src/plan/addresses/derived.ts';
import { inUseAfter, NOTHING_IN_USE, withFailedBinds } from '../../src/plan/conflicts/in-use.ts';
import { wantedListeners } from '../../src/plan/output/listeners.ts';
import { Planner } from '../../src/plan/planner.ts';
import { diagnose } from '../../src/plan/output/diagnosis.ts';
import { reportOf } from '../../src/plan/output/report.ts';
import { HOST, LOCAL, ON_NODE, service, slice, snapshotOf, tcp, udp } from './fixtures.ts';

const OLD = { createdAt: '2025-01-01T00:00:00Z' };
const on = (name: string, port: number, more = {}) =>
  service(name, { ports: [tcp(port)], ...more });

/** A run that plans until the host refuses nothing new. `busy` has entries such as `80/TCP`. */
function laptop(flags: object = { autoPorts: true }, { lowest = 1024, nodes = [] as any[] } = {}) {
  const options = { ...ON_NODE, ...LOCAL, via: 'pod', ...flags };
  const planner = new Planner(options);
  let inUse = NOTHING_IN_USE;
  return function apply(objects: any[], busy: string[] = []) {
    const plan = planner.plan(snapshotOf(objects, { nodes }), HOST, inUse);
    const bindFailures = {};
    for (const { key, listener } of wantedListeners(plan)) {
      if (listener.port < lowest) bindFailures[key] = { kind: 'denied' };
      else if (busy.some((end) => key.endsWith(`:${end}`))) bindFailures[key] = { kind: 'busy' };
    }
    const learnt = withFailedBinds(inUse, bindFailures);
    inUse = learnt ?? inUseAfter(plan, bindFailures);
    if (learnt) return apply(objects, busy);
    const observed = { conditions: { bindFailures }, source: { description: 'test' } };
    const report = reportOf(diagnose(plan, observed), options);
    const byName = (pick) => Object.fromEntries(report.services.map((it) => [it.name, pick(it)]));
    const all = [report, ...report.services.flatMap((it) => [it, ...it.ports])];
    return {
      plan,
      report,
      ports: byName((it) => it.ports.map((port) => port.listeners[0]?.port)),
      moved: byName((it) => it.ports[0]?.moved),
      addresses: byName((it) => it.ports[0]?.listeners.map(({ address }) => address)),
      errors: all.flatMap((it) => it.findings).filter(({ severity }) => severity === 'error'),
    };
  };
}

describe('--auto-ports', () => {
  test('moves 80 to 8080 and 443 to 8443, and leaves a free port alone', () => {
    const web = service('web', { ports: [tcp(80, 'a'), tcp(443, 'b'), tcp(3000, 'c')] });
    expect(laptop()([web])).toMatchObject({
      ports: { web: [8080, 8443, 3000] },
      moved: { web: { from: 80, cause: 'denied' } },
      errors: [],
    });
  });

  test('tells on a terminal where a port went, and why', () => {
    const { report } = laptop()([on('web', 80), slice('web')]);
    expect(followChanges((_, text) => text)(report)).toContain(
      'UP    default/web on 127.0.0.1:8080/TCP (80 needs privileges)',
    );
  });

  test('moves a port that is busy, reserved, the admin port or an older Service’s', () => {
    const run = laptop({ autoPorts: true, reservedPorts: [{ first: 4000, last: 4000 }] });
    const objects = [on('a', 3000), on('b', 4000), on('c', 9470), on('d', 5432)];
    const { moved, errors } = run([...objects, on('e', 5432, OLD)], ['3000/TCP']);
    expect(errors).toEqual([]);
    expect(moved).toEqual({
      a: { from: 3000, cause: 'busy' },
      b: { from: 4000, cause: 'reserved' },
      c: { from: 9470, cause: 'reserved' },
      d: { from: 5432, cause: 'conflict', owner: 'default/e' },
    });
  });

  test('moves a port that kube-proxy on this host takes for another Service', () => {
    const nodes = [{ name: 'n1', ready: true, internalIPs: ['192.0.2.10'], externalIPs: [] }];
    const other = service('b', { type: 'NodePort', ports: [{ ...tcp(80), nodePort: 30_080 }] });
    expect(laptop({ autoPorts: true }, { nodes })([on('a', 30_080), other])).toMatchObject({
      moved: { a: { cause: 'conflict', owner: 'default/b' } },
      errors: [],
    });
  });

  test.each([
    ["a younger Service's own", [on('b', 8080)], {}],
    ["a Service's own over UDP", [service('b', { ports: [udp(8080)] })], {}],
    ['a backend on this host', [slice('a', ['127.0.0.1'])], {}],
    ['mapped to a Service that is yet to come', [], { 'default/b:1': 8080 }],
  ])('passes over a port that is %s', (_, others, portMap) => {
    const { ports } = laptop({ autoPorts: true, portMap })([on('a', 80, OLD), ...others]);
    expect(ports.a[0]).toBeGreaterThanOrEqual(20_000);
  });

  test('gives a spare port that follows from the name alone, in every release', () => {
    const busy = ['5432/TCP'];
    expect(laptop()([on('db', 5432)], busy).ports.db).toEqual([23_157]);
    expect(laptop()([on('a', 5432, OLD), on('db', 5432)], busy).ports.db).toEqual([23_157]);
  });

  test('moves TCP and UDP together when one of them is busy', () => {
    const dns = service('dns', { ports: [tcp(53, 'a'), udp(53, 'b')] });
    const { ports } = laptop()([dns], ['8053/UDP']);
    expect(ports.dns[0]).toBeGreaterThanOrEqual(20_000);
    expect(ports.dns[1]).toBe(ports.dns[0]);
  });

  test('keeps a serving port when its Service gains a busy UDP port of that number', () => {
    const run = laptop();
    run([on('a', 3000)]);
    const both = service('a', { ports: [tcp(3000, 'a'), udp(3000, 'b')] });
    expect(run([both], ['3000/UDP'])).toMatchObject({
      ports: { a: [3000, 3000] },
      errors: [{ code: 'PortInUse' }],
    });
  });

  test('moves a closed port that a program has taken, and offers it again once it is free', () => {
    const run = laptop();
    run([on('a', 3000)]);
    expect(run([on('a', 3000)], ['3000/TCP']).moved.a.cause).toBe('busy');
    expect(run([on('a', 3000), on('b', 3000)]).ports.b).toEqual([3000]);
  });

  test('gives up, with the reason, on a host that denies every port', () => {
    expect(laptop({ autoPorts: true }, { lowest: 65_536 })([on('a', 80)])).toMatchObject({
      ports: { a: [80] },
      errors: [{ code: 'PortDenied' }],
    });
  });

  test('plans an unchanged Service no second time, moved or not', () => {
    const run = laptop();
    const objects = [on('a', 80), on('b', 3000)];
    const before = run(objects).plan.services;
    const after = run([...objects, on('c', 80)]).plan.services;
    expect([after[0] === before[0], after[1] === before[1]]).toEqual([true, true]);
  });

  test('serves every port, and moves none, whatever comes and goes', { tags: 'slow' }, () => {
    const anyService = fc.record({
      name: fc.constantFrom('a', 'b', 'c', 'd'),
      createdAt: fc.constantFrom(OLD.createdAt, '2026-01-01T00:00:00Z'),
      ports: fc.subarray([tcp(80, 'a'), udp(80, 'b'), tcp(8080, 'c'), udp(8080, 'd'), tcp(3000)], {
        minLength: 1,
      }),
    });
    const sameName = { selector: ({ name }) => name };
    const steps = fc.array(fc.uniqueArray(anyService, sameName), { minLength: 2 });
    const property = fc.property(steps, fc.boolean(), (history, ownAddresses) => {
      const run = laptop({ autoPorts: true, ownAddresses });
      let before = new Map<string, string>();
      for (const step of history) {
        const { plan } = run(step.map((fields) => service(fields.name, fields)));
        const now = new Map<string, string>();
        for (const { name, ports } of plan.services) {
          for (const { port, protocol, pools } of ports) {
            const number = `${name} ${port}/`;
            const { address, port: at, conflict } = pools[0].listeners[0];
            const id = number + protocol;
            if (!conflict) now.set(id, `${address}:${at}`);
            expect(before.get(id) ?? now.get(id)).toBe(now.get(id));
            // Only a protocol that joins a serving port can find its place taken.
            expect(!conflict || before.has(number + (protocol === 'TCP' ? 'UDP' : 'TCP'))).toBe(
              true,
            );
          }
        }
        before = now;
      }
    });
    fc.assert(property, { seed: 1, numRuns: 200 });
  });
});

describe('--map-port NAMESPACE/NAME:PORT', () => {
  test('moves that Service alone, ahead of a mapping for all', () => {
    const portMap = { 80: 8080, 'default/b:80': 8081 };
    expect(laptop({ portMap })([on('a', 80), on('b', 80)])).toMatchObject({
      ports: { a: [8080], b: [8081] },
      errors: [],
    });
  });

  test('wins the port from an older Service under --auto-ports', () => {
    const run = laptop({ autoPorts: true, portMap: { 'default/b:80': 3000 } });
    expect(run([on('a', 3000, OLD), on('b', 80)])).toMatchObject({
      ports: { b: [3000] },
      errors: [],
    });
  });

  test('is reported with the nearest name if it matches nothing', () => {
    const { report } = laptop({ portMap: { 'default/wbe:80': 8081 } })([on('web', 80)]);
    expect(report.findings).toMatchObject([
      { code: 'MapMatchesNothing', message: expect.stringContaining('mean default/web:80?') },
    ]);
  });

  test("is reported with the Service's namespace if it has another, or kubectl's svc/", () => {
    const { report } = laptop({ portMap: { 'svc/web:80': 8081 } })([on('web', 80)]);
    expect(report.findings[0]!.message).toContain('mean default/web:80?');
  });
});

describe('--own-addresses', () => {
  const flags = { ownAddresses: true };
  const alone = (name: string) =>
    deriveAddresses([service(name)], new Map())
      .values()
      .next().value;

  test('lets two databases keep 5432, at addresses that are the same in every release', () => {
    expect(laptop(flags)([on('db', 5432), on('other', 5432, OLD)])).toMatchObject({
      ports: { db: [5432], other: [5432] },
      addresses: { db: ['127.76.7.52'], other: [alone('other')] },
      errors: [],
    });
  });

  test('gives 20,000 Services an address each, and none that a system uses', () => {
    const services = Array.from({ length: 20_000 }, (_, index) => service(`s${index}`));
    const addresses = new Set(deriveAddresses(services, new Map()).values());
    expect(addresses.size).toBe(20_000);
    const isOdd = (address) => /^127\.(\d|1[0-5]|255)\.|\.(0|255)$/.test(address);
    expect([...addresses].filter(isOdd)).toEqual([]);
  });

  test('parts two names that give the same address, and moves neither while it serves', () => {
    const seen = new Map();
    let index = 0;
    while (!seen.has(alone(`s${index}`))) seen.set(alone(`s${index}`), `s${index++}`);
    const [young, shared] = [`s${index}`, alone(`s${index}`)];
    const old = seen.get(shared);
    const both = [on(old, 5432, OLD), on(young, 5432)];
    const fresh = laptop(flags);
    const first = fresh(both);
    expect(first).toMatchObject({ addresses: { [old]: [shared] }, errors: [] });
    expect(fresh(both.slice(1)).addresses[young]).toEqual(first.addresses[young]);

    const run = laptop(flags);
    run(both.slice(1));
    expect(run(both)).toMatchObject({ addresses: { [young]: [shared] }, errors: [] });
  });

  test('leaves a Service the loopback address that it names, and gives that to no other', () => {
    const { addresses, errors } = laptop(flags)([
      on('a', 5432, { loadBalancerIP: alone('db') }),
      on('b', 5432, { annotations: { 'svclb/bind': '127.0.0.2' } }),
      on('db', 5432, OLD),
    ]);
    expect(addresses).toMatchObject({ a: [alone('db')], b: ['127.0.0.2'] });
    expect(errors).toEqual([]);
  });

  test('with --auto-ports gives each Service 8080', () => {
    const { ports } = laptop({ ...flags, autoPorts: true })([on('a', 80), on('b', 80)]);
    expect(ports).toEqual({ a: [8080], b: [8080] });
  });
});

describe('hosts-file lines', () => {
  const hosts = (objects, flags: object = { ownAddresses: true }) =>
    renderHosts(laptop(flags)(objects).report);

  test('give a bare name once: to default, or else to the first namespace', () => {
    const names = ['apps/db', 'default/db', 'a/web', 'b/web'].map((name) => name.split('/'));
    const text = hosts(names.map(([namespace, name]) => on(name!, 5432, { namespace })));
    expect(text.replaceAll(/^127\.\S+ /gm, '').split('\n')).toEqual([
      'web.a.svc.cluster.local web.a.svc web.a web',
      'db.apps.svc.cluster.local db.apps.svc db.apps',
      'web.b.svc.cluster.local web.b.svc web.b',
      'db.default.svc.cluster.local db.default.svc db.default db',
      '',
    ]);
  });

  test("leave out a name that would lead to another Service's port", () => {
    expect(hosts([on('a', 5432), on('b', 5432)], {})).toBe(
      '127.0.0.1 a.default.svc.cluster.local a.default.svc a.default a\n',
    );
  });

  test('leave it out too where --auto-ports has moved that port', () => {
    expect(hosts([on('a', 5432), on('b', 5432)], { autoPorts: true })).not.toContain('b.default');
    expect(hosts([on('a', 5432), on('b', 80)], { autoPorts: true })).toContain('b.default');
  });

  test('never claim localhost, or a name that is more than one word', () => {
    expect(hosts([on('localhost', 3000), on('x example.com', 3000)])).toMatch(
      /^\S+ localhost\.\S+ \S+ localhost\.default\n$/,
    );
  });
});
