import { constants } from 'node:fs';
import { open } from 'node:fs/promises';
import { codeOf, InputError, messageOf } from '../util/errors.ts';
import { readBounded } from '../util/streams.ts';
import { printable } from '../util/text.ts';

const CAUSES: Record<string, string> = {
  ENOENT: 'no such file or folder',
  ENOTDIR: 'no such file or folder',
  EACCES: 'permission denied',
  ELOOP: 'its symbolic links form a loop',
  ENXIO: 'not a regular file',
};

export function fileError(path: string, error: unknown): InputError {
  const cause = CAUSES[codeOf(error) ?? ''] ?? messageOf(error);
  return new InputError(printable(`${path}: ${cause}`));
}

/** The encoding that the byte order mark names. Windows PowerShell redirects output as UTF-16. */
function encodingOf([first, second]: Buffer): string {
  if (first === 0xff && second === 0xfe) return 'UTF-16LE';
  if (first === 0xfe && second === 0xff) return 'UTF-16BE';
  return 'UTF-8';
}

function decode(bytes: Buffer, name: string): string {
  const encoding = encodingOf(bytes);
  // NUL is valid UTF-8, so the decoder would let most UTF-16 through.
  if (encoding === 'UTF-8' && bytes.includes(0)) {
    throw fileError(name, 'has NUL bytes, like UTF-16 with no byte order mark; save it as UTF-8');
  }
  try {
    return new TextDecoder(encoding, { fatal: true }).decode(bytes);
  } catch {
    throw fileError(name, `has bytes that are not valid ${encoding}; save it as UTF-8`);
  }
}

/** Reads a file of bounded size. A pipe or a device is refused, never waited on. */
export async function readInputBytes(path: string, maxMiB: number): Promise<Buffer> {
  try {
    const file = await open(path, constants.O_RDONLY | constants.O_NONBLOCK);
    try {
      const stats = await file.stat();
      if (stats.isDirectory()) throw new Error('a folder, where a file is needed');
      if (!stats.isFile()) throw new Error('not a regular file; save the content to a file first');
      if (stats.size > maxMiB * 2 ** 20) throw new Error(`larger than the limit of ${maxMiB} MiB`);
      return await file.readFile();
    } finally {
      await file.close();
    }
  } catch (error) {
    throw fileError(path, error);
  }
}

/** Reads a user's text file of bounded size. Rejects with an `InputError`. */
export async function readInputFile(path: string, maxMiB: number): Promise<string> {
  return decode(await readInputBytes(path, maxMiB), path);
}

/** Reads a user's text of bounded size to its end. Rejects with an `InputError`. */
export async function readInputStream(
  input: AsyncIterable<Buffer>,
  name: string,
  maxMiB: number,
): Promise<string> {
  const bytes = await readBounded(input, maxMiB).catch((error: unknown) => {
    throw fileError(name, error);
  });
  return decode(bytes, name);
}
