import fc from 'fast-check';
import { expect, test } from 'vitest';
import { parseDuration } from '../../src/util/duration.ts';
import { printable, quote } from '../../src/util/text.ts';

test.each([
  ['500ms', 500],
  ['30s', 30_000],
  ['2m', 120_000],
  ['1.5h', 5_400_000],
  ['1m30s', 90_000],
  ['0s', 0],
])('the duration %s is %d ms', (text, milliseconds) =>
  expect(parseDuration(text)).toBe(milliseconds),
);

test.each(['', '30', 's', '-1s', '1d', '1e3s', '1 s', '600h'])('%j is no duration', (text) => {
  expect(parseDuration(text)).toBeUndefined();
});

test('any text is refused as a duration, or fits a timer', () => {
  const durationLike = fc.string({
    unit: fc.constantFrom('9', '9999', '0', '.', 'm', 's', 'h', '-'),
  });
  fc.assert(
    fc.property(durationLike, (text) => {
      const milliseconds = parseDuration(text) ?? 0;
      return Number.isInteger(milliseconds) && milliseconds >= 0 && milliseconds < 2 ** 31;
    }),
    { seed: 1, numRuns: 2000 },
  );
});

test('text cannot add a line, an escape or a change of direction', () => {
  expect(printable('a\n\u001b[2J\u009b\u202eé')).toBe('a\\u000a\\u001b[2J\\u009b\\u202eé');
});

test('a long value is quoted in part', () => {
  expect(quote('x'.repeat(1000))).toBe(`"${'x'.repeat(80)}..."`);
});
