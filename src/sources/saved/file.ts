import { createHash, randomBytes } from 'node:crypto';
import { constants } from 'node:fs';
import { lstat, open, readdir, rename, rm, writeFile } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import type { Snapshot } from '../../model/snapshot.ts';
import { codeOf } from '../../util/errors.ts';
import { decode, encode, type Identity, type SavedSnapshot } from './format.ts';

const MAX_MIB = 64;
/** A temporary file that is younger may be one that another process is writing. */
const ABANDONED_MS = 60_000;

function checkSize(bytes: number): void {
  if (bytes > MAX_MIB * 2 ** 20) throw new Error(`it is larger than the limit of ${MAX_MIB} MiB`);
}

/** The file decides where traffic goes, so it counts only if our own user wrote it. */
async function readOwnFile(path: string): Promise<string> {
  const file = await open(path, constants.O_RDONLY | constants.O_NONBLOCK | constants.O_NOFOLLOW);
  try {
    const stats = await file.stat();
    if (!stats.isFile()) throw new Error('it is not a regular file');
    if (stats.uid !== (process.geteuid?.() ?? stats.uid)) throw new Error('another user owns it');
    checkSize(stats.size);
    return await file.readFile('utf8');
  } finally {
    await file.close();
  }
}

/** Instances of another class or namespace share the folder, and each has a file of its own. */
function fileName({ loadBalancerClass, namespace }: Identity): string {
  const scope = JSON.stringify([loadBalancerClass, namespace]);
  return `snapshot-${createHash('sha256').update(scope).digest('hex').slice(0, 12)}.json`;
}

/** One instance's saved snapshot. During an update the old and the new process both write it. */
export class SnapshotFile {
  readonly path: string;
  readonly #identity: () => Identity;

  /** `identity` is asked each time, since the kubeconfig may change while we run. */
  constructor(folder: string, identity: () => Identity) {
    this.path = join(folder, fileName(identity()));
    this.#identity = identity;
  }

  /** Undefined if there is no file. Rejects with the reason why one cannot be used. */
  async read(): Promise<SavedSnapshot | undefined> {
    try {
      return decode(await readOwnFile(this.path), this.#identity());
    } catch (error) {
      if (codeOf(error) === 'ENOENT') return undefined;
      throw error;
    }
  }

  /** Replaces the file in one step. It needs no fsync, as no file is used after a reboot. */
  async write(snapshot: Snapshot): Promise<void> {
    const bytes = Buffer.from(encode({ savedAt: new Date(), snapshot }, this.#identity()));
    checkSize(bytes.length);
    const temporary = `${this.path}.${randomBytes(6).toString('hex')}.tmp`;
    try {
      await writeFile(temporary, bytes, { mode: 0o600, flag: 'wx' });
      await rename(temporary, this.path);
    } catch (error) {
      await rm(temporary, { force: true });
      throw error;
    }
  }

  /** Removes the temporary files of processes that died in the middle of a write. */
  async removeAbandoned(): Promise<void> {
    const folder = dirname(this.path);
    for (const name of await readdir(folder)) {
      if (!name.startsWith(`${basename(this.path)}.`) || !name.endsWith('.tmp')) continue;
      const path = join(folder, name);
      if (Date.now() - (await lstat(path)).mtimeMs > ABANDONED_MS) await rm(path);
    }
  }
}
