import type { Stats } from 'node:fs';
import { readInputFile } from '../../kube/input-file.ts';
import { InputError, messageOf } from '../../util/errors.ts';
import { printable } from '../../util/text.ts';
import { keyOf, type ReadOptions } from './objects.ts';
import { type ParsedFile, parseManifest } from './parse.ts';

export const MAX_FILE_MIB = 64;

/** How long a file must stay the same before it is applied. The more it removes, the longer. */
export const DEBOUNCE_MS = {
  renamed: 10,
  /** Written in place or newly made, so perhaps only in part. */
  written: 200,
  /** Gone, bad, cut short, or without an object that it had. */
  lossy: 1000,
  /** A shell empties the file before the command that fills it has started. */
  empty: 5000,
};

/** How long a change waits if the file never stays the same for its debounce time. */
const MAX_LAG_MS = 1500;

/** One state of a file. */
interface Version {
  /** Undefined if the file is gone. */
  stats?: Stats;
  /** Undefined if the file is gone or cannot be read. */
  text?: string;
  content?: ParsedFile;
  error?: string;
  /** When it was first seen, on the monotonic clock. */
  since: number;
  /** Known once it has been seen twice, which shows that no write overlapped the read. */
  debounceMs?: number;
  /** It adds to the end of the version before, as when a writer is still at work. */
  isAppended?: boolean;
}

function fingerprint(stats: Stats | undefined): string {
  return stats ? [stats.dev, stats.ino, stats.size, stats.mtimeMs, stats.ctimeMs].join() : 'gone';
}

function isProperPrefix(start = '', whole = ''): boolean {
  return start !== '' && start.length < whole.length && whole.startsWith(start);
}

/** Whether the writer of `old` had finished it, as shown by `next` starting afresh. */
function wasFinished(old: Version, next: Version): boolean {
  if (!old.text || next.isAppended) return false;
  // A file that was still growing may have been read incomplete, unless its writer paused.
  if (old.isAppended && next.since - old.since < DEBOUNCE_MS.written) return false;
  return old.debounceMs !== undefined || old.stats?.ino !== next.stats?.ino;
}

/** One manifest, with its last good content. Changes are debounced, so half a file is not served. */
export class ManifestFile {
  readonly path: string;
  /** Why the file as it is now cannot be used. */
  error: string | undefined;
  readonly #options: ReadOptions;
  #lastGood: Version = { since: 0 };
  #latest: Version = this.#lastGood;
  /** When the oldest change that is not applied was seen. Infinity if there is none. */
  #behindSince = Infinity;
  /** When a second change followed. Until then the file is only slow, as under `helm template >`. */
  #changingSince = Infinity;
  /** The newest version that was finished, but replaced before it could be applied. */
  #finished: { version: Version; replacedAt: number } | undefined;

  constructor(path: string, options: ReadOptions) {
    this.path = path;
    this.#options = options;
  }

  get content(): ParsedFile | undefined {
    return this.#lastGood.content;
  }

  get isGone(): boolean {
    return this.#latest.stats === undefined && this.#behindSince === Infinity;
  }

  /** How soon `observe` should be called again. */
  get recheckMs(): number {
    if (this.#behindSince === Infinity) return Infinity;
    const { since, debounceMs = DEBOUNCE_MS.renamed } = this.#latest;
    return Math.min(since + debounceMs - performance.now(), DEBOUNCE_MS.written);
  }

  /** The first read, which waits for nothing. Rejects with an `InputError`. */
  async load(stats: Stats): Promise<void> {
    this.#latest = await this.#read(stats);
    this.#apply(this.#latest, Infinity);
    if (this.error !== undefined) throw new InputError(this.error);
  }

  /** `stats` is undefined if the file is gone. Returns whether `content` or `error` may differ. */
  async observe(stats: Stats | undefined): Promise<boolean> {
    const old = this.#latest;
    const isSameStat = fingerprint(stats) === fingerprint(old.stats);
    // A read that failed is tried again, since a cause such as EMFILE passes by itself.
    if (isSameStat && this.#behindSince === Infinity && old.text !== undefined) return false;

    // The text is compared too, because two writes can share one timestamp.
    const next = await this.#read(stats);
    if (!isSameStat || next.text !== old.text) this.#replaceLatest(next);
    else if (this.#behindSince !== Infinity) {
      old.debounceMs ??= this.#debounceMs(old);
      if (next.since >= old.since + old.debounceMs) return this.#apply(old, Infinity);
    }
    return next.since >= this.#behindSince + MAX_LAG_MS && this.#catchUp();
  }

  #replaceLatest(next: Version): void {
    const old = this.#latest;
    next.isAppended = isProperPrefix(old.text, next.text);
    this.#latest = next;
    if (this.#behindSince === Infinity) {
      this.#behindSince = next.since;
      return;
    }
    this.#changingSince = Math.min(this.#changingSince, next.since);
    if (wasFinished(old, next)) this.#finished = { version: old, replacedAt: next.since };
  }

  /** Applies what is known to be whole of a file that keeps changing, or else warns. */
  #catchUp(): boolean {
    if (this.#finished) return this.#apply(this.#finished.version, this.#finished.replacedAt);

    const { stats, text = '', since, isAppended } = this.#latest;
    const allButLast = { stats, since, text: text.slice(0, text.lastIndexOf('\n---') + 1) };
    const hasNews = isAppended && allButLast.text !== this.#lastGood.text;
    if (hasNews && this.#debounceMs(allButLast) < DEBOUNCE_MS.lossy) {
      return this.#apply(allButLast, since);
    }

    if (since < this.#changingSince + MAX_LAG_MS || this.error !== undefined) return false;
    const cause = 'it keeps changing and is never seen whole; write another file, then rename it';
    this.error = printable(`${this.path}: ${cause}`);
    return true;
  }

  #apply(version: Version, behindSince: number): true {
    this.error = this.#parse(version).error;
    if (this.error === undefined) this.#lastGood = version;
    this.#behindSince = behindSince;
    this.#changingSince = Infinity;
    this.#finished = undefined;
    return true;
  }

  #debounceMs(version: Version): number {
    const { stats, text, content } = this.#parse(version);
    if (text === '') return DEBOUNCE_MS.empty;
    if (!content || isProperPrefix(text, this.#lastGood.text)) return DEBOUNCE_MS.lossy;
    const kept = new Set(content.entries.map(keyOf));
    if (this.content?.entries.some((entry) => !kept.has(keyOf(entry)))) return DEBOUNCE_MS.lossy;
    const before = this.#lastGood.stats;
    return before && before.ino !== stats?.ino ? DEBOUNCE_MS.renamed : DEBOUNCE_MS.written;
  }

  async #read(stats: Stats | undefined): Promise<Version> {
    const since = performance.now();
    try {
      return { stats, since, text: stats && (await readInputFile(this.path, MAX_FILE_MIB)) };
    } catch (error) {
      return { stats, since, error: messageOf(error) };
    }
  }

  /** Fills in `content` or `error`. It is put off because many versions are never applied. */
  #parse(version: Version): Version {
    if (version.text === undefined || version.error !== undefined) return version;
    try {
      version.content ??= parseManifest(this.path, version.text, this.#options, this.content);
    } catch (error) {
      version.error = messageOf(error);
    }
    return version;
  }
}
