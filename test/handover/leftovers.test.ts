// @module-tag slow
import { mkdirSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { CAN_HAND_OVER, node } from './update.ts';

test.runIf(CAN_HAND_OVER)(
  'a leftover that cannot be removed does not hide the successor',
  async () => {
    const { start, stateDir } = node();
    const [old] = [await start([]), await start([])];
    const newest = readdirSync(stateDir)
      .filter((name) => name.endsWith('.sock'))
      .toSorted()
      .at(-1)!;
    // It stands for another user's socket in a sticky folder, which root could remove.
    mkdirSync(join(stateDir, newest.replace('.sock', '9.sock')));
    expect(await old.stop()).toBe(0);
    expect(old.output).toContain('handed over to the successor');
  },
);
