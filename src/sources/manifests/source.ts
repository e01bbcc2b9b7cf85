import { type FSWatcher, watch } from 'node:fs';
import { isDeepStrictEqual } from 'node:util';
import { enforcesPolicies, type Options } from '../../model/options.ts';
import type { Snapshot, Source, SourceHealth } from '../../model/snapshot.ts';
import { Loop } from '../../timing/loop.ts';
import { messageOf } from '../../util/errors.ts';
import type { Logger } from '../../util/log.ts';
import { printable } from '../../util/text.ts';
import { Choice, type ChoiceOptions } from '../choice.ts';
import { DEFAULT_NAMESPACE } from '../objects/common.ts';
import { type Manifest, Merger } from './merge.ts';
import { parseManifest } from './parse.ts';
import { ManifestPath } from './path.ts';
import { STDIN } from './standard-input.ts';

/** For changes that raise no event: network file systems, a container's mounts, far symlinks. */
const POLL_MS = 1000;
/** The least time between scans in a busy folder. */
const EVENT_GAP_MS = 10;

type ManifestOptions = ChoiceOptions &
  Pick<Options, 'files'> &
  Partial<Pick<Options, 'nodeName' | 'networkPolicy'>>;

/** Follows manifest files and folders. */
export class ManifestSource implements Source {
  readonly description: string;
  readonly #log: Logger;
  /** One for each `--file`. Standard input never changes, so it has only its content. */
  readonly #inputs: { files: Manifest[]; error?: string }[];
  readonly #paths: ManifestPath[];
  readonly #merger: Merger;
  readonly #loop = new Loop(() => this.#scan(), {
    onError: (error) => this.#log.error({}, `cannot follow the manifests: ${messageOf(error)}`),
  });
  #watchers: FSWatcher[] = [];
  #onChange = (): void => {};
  #snapshot: Snapshot | undefined;
  #errors: string[] = [];
  #syncedAt: number | undefined;
  #scannedAt = 0;
  #stopped = false;

  /** `piped` is the text of `-f -`. */
  constructor(options: ManifestOptions, log: Logger, piped = '') {
    const { files, namespace = DEFAULT_NAMESPACE } = options;
    const names = files.map((path) => (path === STDIN.path ? STDIN.name : path));
    this.description = printable(names.join(', '));
    this.#log = log;
    const choice = new Choice(options, DEFAULT_NAMESPACE);
    const read = { namespace, choice, warnOfPolicies: enforcesPolicies(options) };
    this.#merger = new Merger(choice, this.description);
    this.#inputs = files.map((path) =>
      path === STDIN.path
        ? { files: [{ path: STDIN.name, content: parseManifest(STDIN.name, piped, read) }] }
        : new ManifestPath(path, read),
    );
    this.#paths = this.#inputs.filter((input) => input instanceof ManifestPath);
  }

  async start(onChange: () => void): Promise<void> {
    this.#onChange = onChange;
    for (const path of this.#paths) await path.load();
    this.#loop.wake(this.#finishScan(true));
  }

  snapshot(): Snapshot | undefined {
    return this.#snapshot;
  }

  health(): SourceHealth {
    if (this.#syncedAt === undefined) return {};
    const secondsSinceSync = (performance.now() - this.#syncedAt) / 1000;
    return { secondsSinceSync, error: this.#errors[0] };
  }

  stop(): void {
    this.#stopped = true;
    this.#loop.stop();
    this.#watch([]);
  }

  async #scan(): Promise<number> {
    this.#scannedAt = performance.now();
    let changed = false;
    for (const path of this.#paths) if (await path.scan()) changed = true;
    return this.#finishScan(changed);
  }

  /** Returns the time until the next scan. */
  #finishScan(changed: boolean): number {
    if (this.#stopped) return Infinity;
    this.#watch(this.#paths.flatMap(({ folders }) => folders));
    const before = this.#snapshot;
    if (changed) this.#rebuild();
    if (this.#errors.length === 0) this.#syncedAt = performance.now();
    if (this.#snapshot !== before) this.#onChange();
    return Math.min(POLL_MS, ...this.#paths.map(({ recheckMs }) => recheckMs));
  }

  /** The watchers are renewed at each scan, since one does not follow a folder that is made again. */
  #watch(folders: string[]): void {
    const wake = (): void => this.#loop.wake(this.#scannedAt + EVENT_GAP_MS - performance.now());
    const old = this.#watchers;
    this.#watchers = [...new Set(folders)].flatMap((folder) => {
      try {
        return watch(folder, wake).on('error', wake);
      } catch {
        // The folder is gone, or the host is out of inotify watches. Polling finds every change.
        return [];
      }
    });
    for (const watcher of old) watcher.close();
  }

  #rebuild(): void {
    const files = this.#inputs.flatMap((input) => input.files);
    const hadErrors = this.#errors.length > 0;
    this.#errors = [...this.#inputs, ...files].flatMap(({ error }) =>
      error === undefined ? [] : `${error} (its last good content is kept until this is fixed)`,
    );
    if (hadErrors && this.#errors.length === 0) this.#log.info({}, 'the manifests are good again');
    const snapshot = this.#merger.merge(files);
    snapshot.warnings.unshift(...this.#errors.map((message) => ({ message })));
    if (!isDeepStrictEqual(snapshot, this.#snapshot)) this.#snapshot = snapshot;
  }
}
