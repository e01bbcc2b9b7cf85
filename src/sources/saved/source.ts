import type { Snapshot, Source, SourceHealth } from '../../model/snapshot.ts';
import { Loop } from '../../timing/loop.ts';
import { messageOf } from '../../util/errors.ts';
import type { Logger } from '../../util/log.ts';
import { printable } from '../../util/text.ts';
import type { SnapshotFile } from './file.ts';
import type { SavedSnapshot } from './format.ts';

/** Each write costs as much as the whole snapshot, so all changes within this time share one. */
const WRITE_GAP_MS = 1000;

/** Saves another source's snapshots. Until that source syncs, it offers the last one, as stale. */
export class SavingSource implements Source {
  readonly #live: Source;
  readonly #file: SnapshotFile;
  readonly #log: Logger;
  readonly #loop: Loop;
  /** Dropped at the first sync. */
  #restored: SavedSnapshot | undefined;
  #failing = false;

  constructor(live: Source, file: SnapshotFile, log: Logger) {
    this.#live = live;
    this.#file = file;
    this.#log = log;
    const onError = (error: unknown): void => this.#writeFailed(error);
    this.#loop = new Loop(() => this.#save(), { gapMs: WRITE_GAP_MS, onError });
  }

  get description(): string {
    return this.#live.description;
  }

  async start(onChange: () => void): Promise<void> {
    await this.#restore();
    // This only saves space, and a folder that refuses it is reported by the first write.
    await this.#file.removeAbandoned().catch(() => {});
    await this.#live.start(() => {
      if (this.#restored !== undefined && this.#live.snapshot() !== undefined) {
        this.#restored = undefined;
        this.#log.info({}, 'synced, so the stale snapshot is dropped');
      }
      onChange();
      this.#loop.wake();
    });
  }

  snapshot(): Snapshot | undefined {
    return this.#restored?.snapshot ?? this.#live.snapshot();
  }

  health(): SourceHealth {
    const health = this.#live.health();
    if (this.#restored === undefined) return health;
    const cause = health.error === undefined ? '' : `: ${health.error}`;
    return {
      stale: true,
      secondsSinceSync: Math.max(0, Date.now() - this.#restored.savedAt.getTime()) / 1000,
      error: this.#staleMessage() + cause,
    };
  }

  stop(): void {
    this.#loop.stop();
    this.#live.stop();
  }

  #staleMessage(): string {
    return printable(
      `only the stale snapshot from ${this.#file.path} is known until the first sync`,
    );
  }

  async #restore(): Promise<void> {
    try {
      const saved = await this.#file.read();
      if (saved === undefined) return;
      this.#restored = { ...saved, snapshot: { ...saved.snapshot, stale: true } };
      this.#log.warn({ savedAt: saved.savedAt.toISOString() }, this.#staleMessage());
    } catch (error) {
      const message = `ignoring the saved snapshot ${this.#file.path}: ${messageOf(error)}`;
      this.#log.warn({}, printable(message));
    }
  }

  async #save(): Promise<number> {
    const snapshot = this.#live.snapshot();
    if (snapshot === undefined) return Infinity;
    await this.#file.write(snapshot);
    if (this.#failing) this.#log.info({}, 'the snapshot is saved again');
    this.#failing = false;
    return Infinity;
  }

  /** The loop tries again by itself. */
  #writeFailed(error: unknown): void {
    if (this.#failing) return;
    this.#failing = true;
    const message = `cannot save the snapshot to ${this.#file.path}, so a restart may serve an older one or wait for the API server: ${messageOf(error)}`;
    this.#log.warn({}, printable(message));
  }
}
