import type { Readable } from 'node:stream';
import { readInputStream } from '../../kube/input-file.ts';
import { InputError } from '../../util/errors.ts';
import { MAX_FILE_MIB } from './file.ts';

/** Standard input is `-` on the command line, and `stdin` in messages. */
export const STDIN = { path: '-', name: 'stdin' };

export async function readStandardInput(input: Readable & { isTTY?: boolean }): Promise<string> {
  if (input.isTTY) {
    throw new InputError('-f - needs manifests on stdin, as in: helm template . | svclb plan -f -');
  }
  const text = await readInputStream(input, STDIN.name, MAX_FILE_MIB);
  if (text.trim() !== '') return text;
  throw new InputError(`${STDIN.name}: empty; did the command before the pipe fail?`);
}
