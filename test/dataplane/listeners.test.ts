import { describe, expect, test } from 'vitest';
import { bindFailure, bindWithoutShadowing } from '../../src/dataplane/listeners/bind.ts';
import type { SocketAddress } from '../../src/model/address.ts';
import {
  askTcp,
  askUdp,
  freePort,
  freePorts,
  here,
  sleep,
  startBackend,
} from '../support/index.ts';
import {
  CORES,
  descriptors,
  freezeClock,
  local,
  namedBackends,
  relayed,
  type PlaneOptions,
  startPlane as startAnyPlane,
  tcp,
  udp,
} from './harness.ts';

const failing = (code: string) => Object.assign(new Error(code), { code });

/** A core that counts its attempts to listen for TCP, and the UDP listeners that it is given. */
function countingBinds(core) {
  const counting = {
    ...core,
    binds: 0,
    listen: (...values) => (counting.binds++, core.listen(...values)),
    adoptListener: (...values) => (counting.binds++, core.adoptListener(...values)),
  };
  return counting;
}

describe.each(
  CORES.flatMap((core) => [
    { core, protocol: 'TCP', pool: tcp, ask: askTcp },
    { core, protocol: 'UDP', pool: udp, ask: askUdp },
  ]),
)('a $protocol listener on the $core.name core', ({ core, protocol, pool, ask }) => {
  const startPlane = (options: PlaneOptions = {}) => startAnyPlane({ core, ...options });

  /** A Service whose port another program holds. */
  async function clash(busyHoldOffMs: number, tuning = {}) {
    const [ours, program] = await namedBackends('ours', 'program');
    const { port } = program!;
    const key = `127.0.0.1:${port}/${protocol}`;
    const plane = startPlane({ settings: { busyHoldOffMs }, tuning });
    const apply = async ({
      boundBySibling = false,
      backends = [ours!],
      seen = undefined as string[] | undefined,
    } = {}) => {
      const services = [relayed('a', [pool(port, backends)])];
      const foreignSockets = seen && Object.fromEntries(seen.map((socket) => [key, socket]));
      return (
        await plane.apply({ services, foreignSockets, boundBySibling: boundBySibling ? [key] : [] })
      )[key]?.kind;
    };
    return { port, program: program!, apply, leavePlan: () => plane.serve() };
  }

  test('is closed while it has no backends', async () => {
    const [port, backend] = [await freePort(), await startBackend()];
    const plane = startPlane();
    for (const backends of [[], [backend], [], [backend]]) {
      expect(await plane.serve(relayed('a', [pool(port, backends)]))).toEqual({});
      expect(await ask(port)).toBe(backends.length > 0 ? 'ping' : 'refused');
    }
  });

  test('takes only its own address', async () => {
    const [ours] = await namedBackends('ours');
    const stub = await startBackend({ address: '127.0.0.53', name: 'stub' });
    expect(await startPlane().serve(relayed('a', [pool(stub.port, [ours!])]))).toEqual({});
    expect([await ask(stub), await ask(stub.port)]).toEqual(['stub', 'ours']);
  });

  test('leaves a busy port to its program, leaks nothing, and takes it once free', async () => {
    const { port, program, apply } = await clash(0);
    expect(await apply()).toBe('busy');
    const before = descriptors();
    for (let count = 0; count < 20; count++) expect(await apply()).toBe('busy');
    expect(descriptors()).toBeLessThanOrEqual(before);
    expect(await ask(port)).toBe('program');
    program.close();
    expect(await apply()).toBeUndefined();
    expect(await ask(port)).toBe('ours');
  });

  test('waits out the hold-off without holding the port, and afresh if the program returns', async () => {
    const { port, program, apply } = await clash(400);
    expect(await apply()).toBe('busy');
    program.close();
    expect(await apply()).toBe('held-off');
    const returned = await startBackend({ port });
    expect(await apply()).toBe('busy');
    await sleep(450);
    returned.close();
    const freedAt = performance.now();
    expect(await apply()).toBe('held-off');
    await expect.poll(() => apply()).toBeUndefined();
    expect(performance.now() - freedAt).toBeGreaterThanOrEqual(400);
    expect(await ask(port)).toBe('ours');
  });

  test.each(['busy', 'held-off'])(
    'keeps its hold-off if it leaves the plan while %s',
    async (kind) => {
      const { program, apply, leavePlan } = await clash(60_000);
      const advance = freezeClock();
      await apply();
      if (kind === 'held-off') program.close();
      expect(await apply()).toBe(kind);
      await leavePlan();
      program.close();
      expect(await apply()).toBe('held-off');
      await leavePlan();
      await advance(60_000);
      expect(await apply()).toBeUndefined();
    },
  );

  test('when closed or held off, touches its port only if a socket was seen there', async () => {
    const [closed, heldOff] = [await clash(0), await clash(60_000)];
    await heldOff.apply();
    for (const { program } of [closed, heldOff]) program.close();
    const applyBoth = async (seen: string[]) => [
      await closed.apply({ backends: [], seen }),
      await heldOff.apply({ seen }),
    ];
    expect(await applyBoth([])).toEqual([undefined, 'held-off']);
    for (const { port } of [closed, heldOff]) await startBackend({ port });
    expect(await applyBoth([])).toEqual([undefined, 'held-off']);
    expect(await applyBoth(['1'])).toEqual(['busy', 'busy']);
  });

  test.each(['still listed', 'just unlisted', 'unlisted while busy'])(
    'takes a handed-over port at once (%s)',
    async (when) => {
      const { port, program, apply } = await clash(60_000);
      expect(await apply()).toBe('busy');
      expect(await apply({ boundBySibling: true })).toBe('handover');
      if (when === 'unlisted while busy') await apply();
      program.close();
      expect(await apply({ boundBySibling: when === 'still listed' })).toBeUndefined();
      expect(await ask(port)).toBe('ours');
    },
  );

  test('holds off again when the port stays busy long after a handover', async () => {
    const { program, apply } = await clash(60_000, { handoverGraceMs: 0 });
    expect([await apply({ boundBySibling: true }), await apply()]).toEqual(['handover', 'busy']);
    program.close();
    expect(await apply()).toBe('held-off');
  });

  test('is not held off from a port that stayed busy for a moment after it closed', async () => {
    const [port, backend] = [await freePort(), await startBackend()];
    const plane = startPlane({ settings: { busyHoldOffMs: 60_000 } });
    const serve = (backends: SocketAddress[]) => plane.serve(relayed('a', [pool(port, backends)]));
    await serve([backend]);
    freezeClock();
    await serve([]);
    const child = await startBackend({ port });
    expect(Object.values(await serve([backend]))).toEqual([{ kind: 'busy' }]);
    child.close();
    expect(await serve([backend])).toEqual({});
  });

  test('with no backends still reports a busy port, until it is free', async () => {
    const { port, program, apply } = await clash(0);
    expect(await apply({ backends: [] })).toBe('busy');
    program.close();
    expect(await apply({ backends: [] })).toBeUndefined();
    expect(await ask(port)).toBe('refused');
  });

  test('keeps its socket through changes of backends, pool and Service', async () => {
    const [port, other] = await freePorts(2);
    const [a, b] = await namedBackends('a', 'b');
    const counting = countingBinds(core);
    const plane = startPlane({ core: counting });
    await plane.serve(relayed('a', [pool(port!, [a!])]), relayed('b', [pool(other!, [])]));
    counting.binds = 0;
    const emptyPool = pool(port!, [a!], { listeners: [] });
    await plane.serve(
      relayed('a', [emptyPool, pool(port!, [b!])]),
      relayed('b', [pool(other!, [])]),
    );
    const answers = [counting.binds, await ask(port!)];
    for (const [name, backend] of [
      ['b', a],
      ['a', b],
    ] as const) {
      expect(await plane.serve(relayed(name, [pool(port!, [backend!])]))).toEqual({});
      answers.push(counting.binds, await ask(port!));
    }
    expect(answers).toEqual([0, 'b', 0, 'a', 0, 'b']);
  });

  test('swaps ports between two Services in one apply', async () => {
    const [first, second] = (await freePorts(2)) as [number, number];
    const [a, b] = await namedBackends('a', 'b');
    const plane = startPlane();
    const serve = (portOfA: number, portOfB: number) =>
      plane.serve(relayed('a', [pool(portOfA, [a!])]), relayed('b', [pool(portOfB, [b!])]));
    await serve(first, second);
    expect(await serve(second, first)).toEqual({});
    expect([await ask(first), await ask(second)]).toEqual(['b', 'a']);
  });

  test('ends as the last of many overlapping applies says, and stays closed after a drain', async () => {
    const port = await freePort();
    const backends = await namedBackends('0', '1', '2');
    const plane = startPlane();
    const serve = (index: number) =>
      plane.serve(...(index % 2 === 1 ? [] : [relayed('a', [pool(port, [backends[index % 3]!])])]));
    const results = await Promise.all(Array.from({ length: 9 }, (_, index) => serve(index)));
    expect(results).toEqual(results.map(() => ({})));
    expect(await ask(port)).toBe('2');
    await Promise.all([serve(1), serve(0), plane.drain(1000), serve(4)]);
    expect(await ask(port)).toBe('refused');
  });
});

test.each(CORES)(
  'on the $name core, a port that cannot be bound leaves the other listeners serving',
  async (core) => {
    const [port, busy] = await freePorts(2);
    const program = await here.listen(local(busy!));
    const backend = await startBackend();
    const results = await startAnyPlane({ core }).serve(
      relayed('a', [tcp(busy!, [backend]), udp(busy!, [backend]), tcp(port!, [backend])]),
    );
    program.close();
    expect(results).toEqual({ [`127.0.0.1:${busy}/TCP`]: { kind: 'busy' } });
    expect([await askTcp(port!), await askUdp(busy!)]).toEqual(['ping', 'ping']);
  },
);

test.each([
  ['EACCES', { kind: 'denied' }],
  ['EADDRNOTAVAIL', { kind: 'no-address' }],
  ['EAFNOSUPPORT', { kind: 'no-address' }],
  ['ENOBUFS', { kind: 'failed', code: 'ENOBUFS' }],
])('a bind that fails with %s is reported as %j', (code, failure) => {
  expect(bindFailure(failing(code))).toEqual(failure);
});

describe('on a system that lets an address be bound under a wildcard', () => {
  function system(errors: Record<string, string>) {
    const held = new Set<string>();
    async function bind({ address }: SocketAddress) {
      if (errors[address]) throw failing(errors[address]);
      held.add(address);
      return { close: () => held.delete(address) };
    }
    return { held, bind };
  }

  test.each([
    ['darwin', 'TCP', '0.0.0.0'],
    ['darwin', 'TCP', '::'],
    ['win32', 'UDP', '0.0.0.0'],
  ] as const)("%s: a program's %s socket on %s makes the port busy", async (os, protocol, at) => {
    const { bind, held } = system({ [at]: 'EADDRINUSE' });
    await expect(bindWithoutShadowing(bind, local(80), protocol, os)).rejects.toThrow('EADDRINUSE');
    expect([...held]).toEqual([]);
  });

  test('a free port ends up bound on its address alone, also without IPv6', async () => {
    const { bind, held } = system({ '::': 'EAFNOSUPPORT' });
    await bindWithoutShadowing(bind, local(80), 'TCP', 'darwin');
    expect([...held]).toEqual(['127.0.0.1']);
  });
});

test.runIf(process.platform === 'linux').each(CORES)(
  'on the $name core, a TCP port that is held off never listens, not even for an instant',
  async (core) => {
    const [program, backend] = await namedBackends('program', 'ours');
    const counting = countingBinds(core);
    const plane = startAnyPlane({ core: counting, settings: { busyHoldOffMs: 60_000 } });
    const serve = async () =>
      Object.values(await plane.serve(relayed('a', [tcp(program!.port, [backend!])])));
    expect(await serve()).toEqual([{ kind: 'busy' }]);
    counting.binds = 0;
    expect(await serve()).toEqual([{ kind: 'busy' }]);
    program!.close();
    expect([await serve(), await serve()].flat()).toEqual([
      { kind: 'held-off' },
      { kind: 'held-off' },
    ]);
    expect(counting.binds).toBe(0);
  },
);
