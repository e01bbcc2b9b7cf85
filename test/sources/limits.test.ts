// @module-tag slow
import { truncateSync } from 'node:fs';
import { expect, test } from 'vitest';
import { runSvclb, service, slice, tempFile } from '../support/index.ts';

/** The command dies past this heap, and the test's timeout caps the time. */
const plan = (path: string, ...flags: string[]) =>
  runSvclb(['plan', '-f', path, ...flags], { nodeArgs: ['--max-old-space-size=256'] });

const times = (count: number, line: (n: number) => string) =>
  Array.from({ length: count }, (_, n) => line(n)).join('');

const ALIASES = 'aliases expand to over 1000000 values';
const FILE_LINES = 'file has over 5000000 lines and escapes';
const fill = (unit: string) => unit.repeat((57 * 2 ** 20) / unit.length);
const laughs = (levels: number) =>
  `a0: &a0 [x]\n${times(levels, (n) => `a${n + 1}: &a${n + 1} [${`*a${n},`.repeat(10)}]\n`)}`;

test.each<[string, () => string, string]>([
  ['deep nesting', () => '['.repeat(1_000_000), 'nested over 100 levels deep'],
  ['aliases of aliases', () => laughs(30), ALIASES],
  ['many documents of aliases', () => `---\nkind: X\n${laughs(5)}`.repeat(1000), ALIASES],
  ['a list that holds itself', () => 'kind: List\nitems: &a [*a]', ALIASES],
  ['aliases of a long text', () => `a: &a ${'x'.repeat(1e6)}\n? [${'*a,'.repeat(5000)}]`, ALIASES],
  [
    'a chain of merges',
    () =>
      `m0: &m0 {a: b}\n${times(50_000, (n) => `m${n + 1}: &m${n + 1} {<<: *m${n}, k${n}: b}\n`)}`,
    ALIASES,
  ],
  ['too large a document', () => `[${'{},'.repeat(10_000_000)}]`, 'over 1500000 values'],
  [
    'too many values',
    () => times(6, (n) => `---\nkind: X${n}\na: [${'1,'.repeat(1e6)}]\n`),
    'over 5000000 values',
  ],
  ['too many documents', () => '---\n'.repeat(5_000_000), 'over 200000 documents'],
  ['a string of blank lines', () => `a: "${fill('\n')}"`, FILE_LINES],
  ['a block of short lines', () => `a: |\n${fill(' a\n')}`, FILE_LINES],
  ['carriage returns', () => fill('\r'), FILE_LINES],
  ['a string of escapes', () => `a: "${fill('\\t')}"`, FILE_LINES],
  ['a string of doubled quotes', () => `a: '${fill("''")}'`, FILE_LINES],
  ['a long directive', () => `%A ${fill('a ')}`, 'directive is over 1024 characters'],
  ['a long kind', () => `kind: ${fill('a-')}`, 'kind: longer than the limit of 256 KiB'],
  [
    'a long list in an annotation',
    () => JSON.stringify(service('a', 80, { annotations: { 'svclb/bind': fill('a,') } })),
    'longer than the limit of 256 KiB',
  ],
  ['one long document', () => `a: "${'\n'.repeat(3e6)}"`, 'document has over 2000000 lines'],
])('refuses %s in one line', { timeout: 120_000 }, async (_, content, cause) => {
  const path = tempFile('a.yaml', content());
  const { code, stderr } = await plan(path);
  expect(stderr).toMatch(new RegExp(`^svclb: ${path}:\\d+: .*${cause}.*\\n$`));
  expect(code).toBe(2);
});

test('refuses a file of over 64 MiB without reading it', async () => {
  const path = tempFile('a.yaml', '');
  truncateSync(path, 2 ** 32);
  expect(await plan(path)).toMatchObject({
    code: 2,
    stderr: `svclb: ${path}: larger than the limit of 64 MiB\n`,
  });
});

test('reads 10,000 Services in one List under the same cap', { timeout: 120_000 }, async () => {
  const items = Array.from({ length: 10_000 }, (_, n) => {
    const namespace = n === 9999 ? 'last' : 'default';
    const options = { namespace, spec: { typo: 1 } };
    return [service(`s${n}`, 20_000, options), slice(`s${n}`, 80, ['127.0.0.1'], { namespace })];
  }).flat();
  const path = tempFile('a.json', JSON.stringify({ kind: 'List', items }));
  const { stdout } = await plan(path, '-n', 'last', '-o', 'json');
  expect(JSON.parse(stdout).services).toMatchObject([{ name: 's9999' }]);
});
