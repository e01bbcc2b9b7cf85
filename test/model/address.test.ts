import { BlockList, isIP, SocketAddress } from 'node:net';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { isLinkLocal, isUnicast, parseIp, parsePort } from '../../src/model/address.ts';
import { inRanges, parseCidr } from '../../src/model/cidr.ts';
import { InputError } from '../../src/util/errors.ts';
import { parseSelectors } from '../../src/model/selector.ts';

const RUNS = { seed: 1, numRuns: 2000 };
const addressLike = fc.string({
  unit: fc.constantFrom(...'0012af9:::.../ %-'.split(''), 'ffff', '255'),
});

describe('addresses', () => {
  test.each([
    [' 10.0.0.1 ', '10.0.0.1'],
    ['010.000.000.001', '10.0.0.1'],
    ['::ffff:10.0.0.1', '10.0.0.1'],
    ['::FFFF:a00:1', '10.0.0.1'],
    ['0:0:0:0:0:0:0:1', '::1'],
    ['2001:DB8:0:0:1:0:0:1', '2001:db8::1:0:0:1'],
    ['2001:db8:0:1:1:1:1:1', '2001:db8:0:1:1:1:1:1'],
    ['1:0:0:0:0:0:0:0', '1::'],
    ['::', '::'],
  ])('%j reads as %s', (text, canonical) => expect(parseIp(text)).toBe(canonical));

  test.each([
    '',
    '1.2.3',
    '1.2.3.256',
    '1.2.3.4.5',
    '0x7f.0.0.1',
    ':::',
    '1::2::3',
    '1:2:3:4:5:6:7:8::',
    '12345::',
    '1.2.3.4::',
    'fe80::1%eth0',
    'localhost',
    '١.٢.٣.٤',
  ])('%j is no address', (text) => expect(parseIp(text)).toBeUndefined());

  test('the canonical text of an IPv6 address is the one that Node reports for a peer', () => {
    const groups = fc.array(fc.constantFrom(0, 0, 1, 0xabc), { minLength: 8, maxLength: 8 });
    fc.assert(
      fc.property(groups, (parts) => {
        const address = parts.map((part) => part.toString(16)).join(':');
        const reported = new SocketAddress({ address, family: 'ipv6' }).address;
        fc.pre(!reported.includes('.'));
        expect(parseIp(address)).toBe(reported);
      }),
      RUNS,
    );
  });

  test('any text is refused, or reads as an address that reads as itself', () => {
    fc.assert(
      fc.property(addressLike, (text) => {
        const address = parseIp(text);
        if (address === undefined) return isIP(text) === 0 || text.includes('%');
        return isIP(address) !== 0 && parseIp(address) === address;
      }),
      RUNS,
    );
  });

  test('wildcard, multicast and link-local addresses are told from the rest', () => {
    const all = [
      '0.0.0.0',
      '::',
      '224.0.0.1',
      'ff02::1',
      '169.254.1.1',
      'fe80::1',
      '22.4.0.1',
      'ff::1',
      'fe8::1',
    ];
    expect(all.filter((address) => !isUnicast(address))).toEqual(all.slice(0, 4));
    expect(all.filter(isLinkLocal)).toEqual(all.slice(4, 6));
  });

  test('a port is 1 to 65535 in digits', () => {
    expect(['1', '65535'].map(parsePort)).toEqual([1, 65535]);
    expect(['0', '65536', '', '8e1', '-1', '80.0'].filter(parsePort)).toEqual([]);
  });
});

describe('ranges', () => {
  test.each([
    [' 10.1.2.3/8 ', '10.0.0.0/8'],
    ['010.0.0.0/008', '10.0.0.0/8'],
    ['::ffff:10.0.0.0/104', '10.0.0.0/8'],
    ['2001:DB8::1/32', '2001:db8::/32'],
    ['1.2.3.4/0', '0.0.0.0/0'],
  ])('%j reads as %s', (text, canonical) => expect(parseCidr(text)?.text).toBe(canonical));

  test.each([
    '10.0.0.1',
    '10.0.0.0/',
    '10.0.0.0/33',
    '::/129',
    '127.0.0.0/x',
    '10.0.0.0/-1',
    '/8',
    '10.0.0.0/8/8',
  ])('%j is no range', (text) => expect(parseCidr(text)).toBeUndefined());

  test('a range never admits the other family, or what is not an address', () => {
    expect(inRanges([parseCidr('::/0')!], '10.0.0.1')).toBe(false);
    expect(inRanges([parseCidr('::/0')!], '::ffff:10.0.0.1')).toBe(false);
    expect(inRanges([parseCidr('0.0.0.0/0')!], '::1')).toBe(false);
    expect(inRanges([parseCidr('0.0.0.0/0')!], '')).toBe(false);
  });

  test('a link-local client is matched without its zone', () => {
    expect(inRanges([parseCidr('fe80::/10')!], 'fe80::1%eth0')).toBe(true);
  });

  test.each([
    { family: 'ipv4' as const, width: 4, spell: (bytes) => bytes.join('.') },
    {
      family: 'ipv6' as const,
      width: 16,
      spell: (bytes) => Buffer.from(bytes).toString('hex').match(/.{4}/g)!.join(':'),
    },
  ])("matching agrees with Node's BlockList within $family", ({ family, width, spell }) => {
    const bits = fc.nat(width * 8 - 1);
    const bytes = fc.array(fc.integer({ min: 1, max: 255 }), {
      minLength: width,
      maxLength: width,
    });
    fc.assert(
      // The client differs from the range in one bit, so that half the cases are near misses.
      fc.property(bytes, fc.nat(width * 8), bits, (base, prefix, flipped) => {
        const client = spell(base.with(flipped >> 3, base[flipped >> 3] ^ (0x80 >> (flipped & 7))));
        const oracle = new BlockList();
        oracle.addSubnet(spell(base), prefix, family);
        expect(inRanges([parseCidr(`${spell(base)}/${prefix}`)!], client)).toBe(
          oracle.check(client, family),
        );
      }),
      RUNS,
    );
  });

  test('any text is refused, or reads as a range that reads as itself', () => {
    fc.assert(
      fc.property(fc.oneof(addressLike, fc.ipV4(), fc.ipV6()), fc.nat(140), (text, prefix) => {
        const range = parseCidr(`${text}/${prefix}`);
        expect(range && parseCidr(range.text)).toEqual(range);
      }),
      RUNS,
    );
  });
});

describe('bind lists', () => {
  test('hold addresses, ranges and interface names', () => {
    expect(parseSelectors('127.0.0.2, 10.0.0.0/8,eth0.100')).toMatchObject([
      { address: '127.0.0.2' },
      { range: { text: '10.0.0.0/8' } },
      { name: 'eth0.100' },
    ]);
  });

  test.each(['0.0.0.0', '::', '10.0.0.256', '10.0.0.0/40', '2001:db8:::1', '', 'eth0,'])(
    'refuse %j',
    (text) => expect(() => parseSelectors(text)).toThrow(InputError),
  );
});
