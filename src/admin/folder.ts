import { accessSync, constants, existsSync, mkdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { codeOf, InputError, messageOf } from '../util/errors.ts';
import { quote } from '../util/text.ts';

/** Makes the folder that a flag names, checks that we can write there, and removes `stale` files. */
export function prepareFolder(flag: string, folder: string, stale: string[] = []): void {
  try {
    // Not recursive: on some virtual file systems Node then tries for ever.
    if (!existsSync(folder)) mkdirSync(folder, { mode: 0o755 });
    accessSync(`${folder}/.`, constants.W_OK);
    for (const name of stale) rmSync(join(folder, name), { force: true });
  } catch (error) {
    const cause = codeOf(error) ?? messageOf(error);
    throw new InputError(`${flag}: cannot keep files in ${quote(folder)} (${cause})`);
  }
}
