import { expect, test } from 'vitest';
import * as shape from '../../src/model/shape.ts';

const read = shape.object({
  ports: shape.list(shape.object({ port: shape.port, name: shape.optional(shape.text) })),
  labels: shape.record(shape.nullable(shape.oneOf(['a', 'b']))),
  extra: shape.lenient(shape.boolean),
});
const GOOD = { ports: [{ port: 80 }], labels: { x: 'a', y: null } };

test('unknown fields, and lenient ones that do not fit, are left out', () => {
  expect(read({ ...GOOD, later: 1, extra: 'no' })).toStrictEqual(GOOD);
});

test.each([
  [[], 'expected an object'],
  [{ labels: {} }, 'ports: missing'],
  [{ ...GOOD, ports: [{ port: 80 }, { port: '80' }] }, 'ports[1].port: expected a whole number'],
  [{ ...GOOD, ports: [{ port: 65_536 }] }, 'ports[0].port: 65536 is out of range'],
  [{ ...GOOD, ports: [{ port: 80, name: null }] }, 'ports[0].name: expected text'],
  [{ ...GOOD, labels: { 'x\ny': 'c' } }, 'labels["x\\ny"]: expected a or b'],
])('%j is refused with its place and cause', (value, message) => {
  expect(() => read(value)).toThrow(new shape.ShapeError(message));
});

test('a key named __proto__ stays a key', () => {
  const labels = shape.record(shape.list(shape.text))(JSON.parse('{"__proto__":["a"]}'));
  expect(Object.entries(labels)).toEqual([['__proto__', ['a']]]);
});
