import { expect, test } from 'vitest';
import { requireTestedNode } from '../../../src/dataplane/cores/handles/tested-nodes.ts';

test('native handles are left alone on a Node that was not tested', () => {
  expect(() => requireTestedNode('26.10.0')).not.toThrow();
  expect(() => requireTestedNode('99.0.0')).toThrow(/only on Node 20, /);
});
