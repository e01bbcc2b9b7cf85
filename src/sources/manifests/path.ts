import type { Stats } from 'node:fs';
import { readdir, realpath, stat } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { fileError } from '../../kube/input-file.ts';
import { codeOf, messageOf } from '../../util/errors.ts';
import { compareText } from '../../util/text.ts';
import { DEBOUNCE_MS, ManifestFile } from './file.ts';
import type { ReadOptions } from './objects.ts';

/** Hidden names are editors' scratch files and a ConfigMap's own folders. */
const MANIFEST_NAME = /^[^.].*\.(?:ya?ml|json)$/i;

const PIPE =
  'not a regular file, so it cannot be followed; give it on stdin with -f -, as in: cat web.yaml | svclb run -f -';

async function listFolder(folder: string): Promise<Map<string, Stats>> {
  const names = (await readdir(folder)).filter((name) => MANIFEST_NAME.test(name));
  const files = new Map<string, Stats>();
  for (const path of names.sort(compareText).map((name) => join(folder, name))) {
    const stats = await stat(path).catch((error: unknown) => {
      // ENOENT: the file has just been removed, or it is a link whose target has.
      if (codeOf(error) !== 'ENOENT') throw fileError(path, error);
    });
    if (stats && !stats.isDirectory()) files.set(path, stats);
  }
  return files;
}

/** What one `--file` names: a file, or a folder of them. Its content outlasts a failure to list it. */
export class ManifestPath {
  /** In order of name. */
  files: ManifestFile[] = [];
  /** The folders in which a change to these files would raise an event. */
  folders: string[] = [];
  error: string | undefined;
  readonly #path: string;
  readonly #options: ReadOptions;
  #failingSince = Infinity;

  constructor(path: string, options: ReadOptions) {
    this.#path = path;
    this.#options = options;
  }

  /** How soon `scan` should be called again. */
  get recheckMs(): number {
    if (this.#failingSince !== Infinity) return Infinity;
    return this.files.reduce((soonest, file) => Math.min(soonest, file.recheckMs), Infinity);
  }

  /** The first read. Rejects with an `InputError`. */
  async load(): Promise<void> {
    for (const [path, stats] of await this.#list()) {
      const file = new ManifestFile(path, this.#options);
      await file.load(stats);
      this.files.push(file);
    }
  }

  /** Returns whether any content or error may have changed. */
  async scan(): Promise<boolean> {
    const errorBefore = this.error;
    let changed = false;
    try {
      const listed = await this.#list();
      this.error = undefined;
      this.#failingSince = Infinity;
      const known = new Map(this.files.map((file) => [file.path, file]));
      const paths = [...new Set([...known.keys(), ...listed.keys()])].sort(compareText);
      const files = paths.map((path) => known.get(path) ?? new ManifestFile(path, this.#options));
      for (const file of files) if (await file.observe(listed.get(file.path))) changed = true;
      this.files = files.filter((file) => !file.isGone);
    } catch (error) {
      // An editor moves a file away before it puts the new one there, so the error waits too.
      const now = performance.now();
      this.#failingSince = Math.min(this.#failingSince, now);
      if (now >= this.#failingSince + DEBOUNCE_MS.lossy) this.error = messageOf(error);
    }
    return changed || this.error !== errorBefore;
  }

  async #list(): Promise<Map<string, Stats>> {
    const path = this.#path;
    try {
      const stats = await stat(path);
      if (stats.isFIFO() || stats.isSocket()) throw fileError(path, PIPE);
      const target = await realpath(path).catch(() => path);
      this.folders = stats.isDirectory() ? [path] : [dirname(path), dirname(target)];
      return stats.isDirectory() ? await listFolder(path) : new Map([[path, stats]]);
    } catch (error) {
      throw codeOf(error) === undefined ? error : fileError(path, error);
    }
  }
}
