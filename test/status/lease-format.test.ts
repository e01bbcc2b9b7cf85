import { readFileSync } from 'node:fs';
import { gzipSync } from 'node:zlib';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import type { Advertisement } from '../../src/model/advertisement.ts';
import { contentOf, decode, encode, type LeaseAnnotations } from '../../src/status/lease-format.ts';
import { readLease } from '../../src/status/lease.ts';
import { merge } from '../../src/status/merge.ts';
import { allInError, at, CONFLICT, advertisement, noise, UID, web } from './builders.ts';

const API_LIMIT = 256 * 1024;
const seeded = { seed: 3, numRuns: 300 };
const good = encode('n1', [advertisement([at('10.0.0.1', { failing: [443] })])]).annotations;

function withJson(json: string | Buffer): LeaseAnnotations {
  return { ...good, 'svclb/holdings': gzipSync(json).toString('base64') };
}

function sizeOf(annotations: LeaseAnnotations): number {
  return Buffer.byteLength(Object.entries(annotations).flat().join(''));
}

function many(count: number, make: (uid: string) => Advertisement): Advertisement[] {
  return Array.from({ length: count }, (_, index) => make(noise(index, 36)));
}

test('a version 1 Lease, as the first release wrote it, gives the same status for ever', () => {
  const stored = JSON.parse(readFileSync(new URL('lease-v1.json', import.meta.url), 'utf8'));
  const content = decode(readLease(stored).annotations);
  const ports = [
    { port: 80, protocol: 'TCP' },
    { port: 443, protocol: 'TCP', error: 'svclb/PortConflict' },
  ];
  expect(merge(web(), [{ liveness: 'live', content }])).toEqual({
    ingress: [{ ip: '203.0.113.1', ipMode: 'Proxy', ports }],
    condition: {
      status: 'True',
      reason: 'PortConflict',
      message: 'svclb: 443/TCP on n1: default/older has this port',
    },
    events: [
      { code: 'PortConflict', message: '443/TCP on n1: default/older has this port' },
      { code: 'ClientAddressHidden', message: 'backends see the node' },
    ],
    incomplete: false,
  });
});

test('what is written is read back the same', () => {
  const address = fc.tuple(fc.ipV4(), fc.boolean(), fc.subarray([80, 443]));
  const advertised = fc
    .tuple(fc.uuid(), fc.array(address, { maxLength: 3 }), fc.boolean(), fc.string())
    .map(([uid, addresses, eligible, message]) =>
      advertisement(
        addresses.map(([ip, external, failing]) => at(ip, { external, failing })),
        { uid, eligible, warnings: [{ ...CONFLICT, message }] },
      ),
    );
  fc.assert(
    fc.property(fc.array(advertised, { maxLength: 5 }), (advertisements) => {
      expect(decode(encode('n1', advertisements).annotations)).toEqual(
        contentOf('n1', advertisements),
      );
    }),
    seeded,
  );
});

describe('size', () => {
  test('1,000 Services, each with an error of its own, fit with their messages', () => {
    const advertisements = many(1000, (uid) => {
      const error = { ...CONFLICT, message: `${noise(uid, 20)}/${noise(uid + 1, 30)} has it` };
      const ports = [{ port: 80, protocol: 'TCP' as const, error }];
      return advertisement([{ ...at('10.0.0.1'), ports }], { uid });
    });
    const { annotations, omitted } = encode('n1', advertisements);
    expect(omitted).toBeUndefined();
    expect(sizeOf(annotations)).toBeLessThan(API_LIMIT);
  });

  test('1,000 Services with 12,000 different errors lose only the messages', () => {
    const advertisements = many(1000, allInError);
    const { annotations, omitted } = encode('n1', advertisements);
    expect(omitted).toEqual({ services: 0 });
    expect(sizeOf(annotations)).toBeLessThan(API_LIMIT);
    const { table } = decode(annotations);
    expect(Object.keys(table.services)).toHaveLength(1000);
    expect(table.reasons).toEqual([{ code: 'PortConflict', message: '' }]);
  });

  test('past the limit the last Services are left out, and counted', () => {
    const advertisements = many(10_000, (uid) => advertisement([at('10.0.0.1')], { uid }));
    const { annotations, omitted } = encode('n1', advertisements);
    expect(sizeOf(annotations)).toBeLessThan(API_LIMIT);
    const kept = Object.keys(decode(annotations).table.services);
    expect(kept.length).toBeGreaterThan(5000);
    expect(kept).toEqual(advertisements.slice(0, 10_000 - omitted.services).map(({ uid }) => uid));
  });
});

describe('as input', () => {
  const stored = { ipMode: 'Proxy', eligible: true, ports: ['80/TCP'], warnings: [] };
  const reasons = [{ code: 'PortConflict', message: 'm' }];
  const body = (fields: object, list: unknown = reasons) => {
    const entry = { ...stored, addresses: { '10.0.0.1': [0] }, ...fields };
    return withJson(JSON.stringify({ reasons: list, services: { [UID]: entry } }));
  };

  test('of a newer version, only the node and its addresses are read', () => {
    expect(decode({ ...good, 'svclb/version': '2' })).toEqual({
      node: 'n1',
      internalIps: ['10.0.0.1'],
      externalIps: [],
      decodeError: { newer: true, cause: 'its format version is "2"' },
    });
  });

  test('a field that this release does not know is ignored', () => {
    expect(decode(body({ weight: 3 })).decodeError).toBeUndefined();
  });

  test.each([
    ['no version', { ...good, 'svclb/version': '' }, /format version/],
    ['text that is not gzip', { ...good, 'svclb/holdings': 'hello' }, /svclb\/holdings/],
    ['a small file that unpacks to 100 MiB', withJson(Buffer.alloc(100 << 20)), /larger than/],
    ['a million open brackets', withJson('['.repeat(1e6)), /JSON/],
    [
      'an address that is not one of its own',
      body({ addresses: { '8.8.8.8': [0] } }),
      /not one of the node's/,
    ],
    ['a reason that is not there', body({ warnings: [1] }), /warnings\[0\]: 1 is out of range/],
    ['fewer states than ports', body({ addresses: { '10.0.0.1': [] } }), /one item for each port/],
    ['an unknown ipMode', body({ ipMode: 'Direct' }), /ipMode: expected Proxy or VIP/],
    ['a code that the API would refuse', body({}, [{ code: 'a b', message: '' }]), /CamelCase/],
  ])('%s is a fault with a cause', (_, annotations, cause) => {
    const { decodeError, table } = decode(annotations);
    expect(table).toBeUndefined();
    expect(decodeError).toEqual({ newer: false, cause: expect.stringMatching(cause) });
  });

  test('a message cannot add a line or a terminal escape', () => {
    const { table } = decode(body({}, [{ code: 'A', message: 'a\n\u001b[2J' }]));
    expect(table.reasons[0].message).toBe('a\\u000a\\u001b[2J');
  });

  test('a long message is cut to text that the API stores unchanged', () => {
    const { table } = decode(body({}, [{ code: 'A', message: `a${'😀'.repeat(1000)}` }]));
    const { message } = table.reasons[0];
    expect(message).toHaveLength(600);
    expect(Buffer.from(message).toString()).toBe(message);
  });

  test(
    'no content makes reading or merging throw, or publishes an undeclared address',
    { tags: 'slow' },
    () => {
      const field = fc.constantFrom('ipMode', 'eligible', 'ports', 'addresses', 'warnings');
      const keys = fc.constantFrom('10.0.0.1', '__proto__', 'constructor', '');
      const value = fc.oneof(fc.jsonValue(), fc.dictionary(keys, fc.array(fc.jsonValue())));
      const spoilt = fc.oneof(
        fc.tuple(field, value).map(([name, bad]) => body({ [name]: bad })),
        value.map((list) => body({}, list)),
        fc.json().map(withJson),
        fc
          .tuple(fc.constantFrom(...Object.keys(good)), fc.string({ unit: 'binary' }))
          .map(([name, text]) => ({ ...good, [name]: text })),
        fc.nat(100).map((length) => ({
          ...good,
          'svclb/holdings': good['svclb/holdings'].slice(0, length),
        })),
      );
      const service = web({ ports: [{ name: '', port: 80, protocol: 'TCP' }] });
      fc.assert(
        fc.property(spoilt, (annotations) => {
          const content = decode(annotations);
          expect(content.table === undefined).toBe(content.decodeError !== undefined);
          const { ingress } = merge(service, [{ liveness: 'live', content }]);
          expect(ingress.filter(({ ip }) => ip !== '10.0.0.1')).toEqual([]);
        }),
        { ...seeded, numRuns: 2000 },
      );
    },
  );
});
