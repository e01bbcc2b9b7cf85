import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { AddressSet } from '../../src/dataplane/policy/address-set.ts';
import { Ranking } from '../../src/dataplane/policy/ranking.ts';
import { inRanges, parseCidr } from '../../src/model/cidr.ts';
import {
  askBoth,
  askTcp,
  freePort,
  inTurn,
  openTcp,
  openUdp,
  startBackend,
} from '../support/index.ts';
import { CORES, relayed, startPlane, tcp, udp } from './harness.ts';

test('an address set gives the answers of a plain search', () => {
  const small = fc.constantFrom(0, 1, 127, 128, 255);
  const ipv4 = fc.tuple(small, small).map(([a, b]) => `${a}.0.0.${b}`);
  const ipv6 = fc.tuple(small, small).map(([a, b]) => `${a}::${b}`);
  const cidr = fc.oneof(fc.tuple(ipv4, fc.nat(32)), fc.tuple(ipv6, fc.nat(128)));
  const address = fc.oneof(
    ipv4,
    ipv6,
    ipv4.map((ip) => `::ffff:${ip}`),
    ipv6.map((ip) => `${ip}%2`),
  );
  const property = fc.property(fc.array(cidr), address, (cidrs, client) => {
    const texts = cidrs.map((parts) => parts.join('/'));
    expect(new AddressSet(texts).has(client)).toBe(inRanges(texts.map(parseCidr), client));
  });
  fc.assert(property, { seed: 7, numRuns: 2000 });
});

test('a ranking stays sorted, and lists only what has a count', () => {
  const property = fc.property(
    fc.array(fc.tuple(fc.nat(5), fc.boolean()), { size: 'large' }),
    (steps) => {
      const ranking = new Ranking();
      const items = Array.from({ length: 6 }, () => ({ count: 0, rank: 0 }));
      for (const [index, isUp] of steps) {
        if (isUp || items[index].count === 0) ranking.increment(items[index]);
        else ranking.decrement(items[index]);
      }
      const counts = items.map(({ count }) => count).filter(Boolean);
      expect(ranking.items.map(({ count }) => count)).toEqual(counts.toSorted((a, b) => b - a));
    },
  );
  fc.assert(property, { seed: 7 });
});

describe.each(CORES)('on the $name core', (core) => {
  async function start(more = {}) {
    const port = await freePort();
    const backends = await Promise.all(
      ['a', 'b'].map((name, at) => startBackend({ name, address: `127.0.1.${at + 1}` })),
    );
    const plane = startPlane({ core });
    const allow = (a: string[], b: string[]) => {
      const allowedClients = { '127.0.1.1': a, '127.0.1.2': b };
      return plane.serve(
        relayed(
          'a',
          [tcp, udp].map((pool) => pool(port, backends, { allowedClients })),
          more,
        ),
      );
    };
    return { plane, port, backends, allow };
  }

  test('a client goes only to the backends that admit it, and with none is refused', async () => {
    const { plane, port, backends, allow } = await start();
    await allow(['127.0.0.2/32'], ['127.0.0.2/31']);
    expect((await inTurn(2, () => askBoth(port, { from: '127.0.0.3' }))).join()).toBe('b,b,b,b');
    expect(await askBoth(port, { from: '127.0.0.4', timeoutMs: 300 })).toEqual([
      'reset',
      'timeout',
    ]);
    expect((await plane.stats()).ports.map(({ refusals }) => refusals.network_policy)).toEqual([
      1, 1,
    ]);
    backends[1].close();
    expect(await askTcp(port, { from: '127.0.0.3' }), 'not even on a retry').toBe('reset');
    expect(backends[0].connections + backends[0].datagrams.length).toBe(0);
  });

  test('after a change a connection goes on, and a flow and an affinity move', async () => {
    const { port, allow } = await start({ affinitySeconds: 60 });
    await allow(['127.0.0.0/8'], []);
    const clients = [await openTcp(port), await openUdp(port)];
    const askAll = () => Promise.all([...clients.map((client) => client.ask()), askTcp(port)]);
    expect(await askAll()).toEqual(['a', 'a', 'a']);
    await allow([], ['127.0.0.0/8']);
    expect(await askAll()).toEqual(['a', 'b', 'b']);
  });
});
