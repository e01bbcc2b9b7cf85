import { expect, test } from 'vitest';
import { nearest } from '../../src/util/nearest.ts';

test.each([
  ['prot', 'port'],
  ['NODE_PORT', 'nodePort'],
  ['protocl', 'protocol'],
  ['ports', 'port'],
  ['selector', undefined],
  ['', undefined],
])('takes %j to mean %j', (typed, meant) => {
  expect(nearest(typed, ['nodePort', 'port', 'protocol'])).toBe(meant);
});
