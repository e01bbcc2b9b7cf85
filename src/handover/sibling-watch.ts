import { realpathSync } from 'node:fs';
import { isDeepStrictEqual } from 'node:util';
import { describe } from '../findings/table.ts';
import type { Options } from '../model/options.ts';
import type { Finding } from '../model/report.ts';
import { type Description, type Sibling, Siblings } from './siblings.ts';

/** Tells apart the installs that share a node, by class and namespace. Empty for the default one. */
export function scopeOf({ loadBalancerClass, namespace }: Options): string {
  return loadBalancerClass || namespace ? `${loadBalancerClass ?? ''} ${namespace ?? ''}` : '';
}

/** Siblings have the same node name and scope. Without a node name, the state folder stands in. */
function siblingsOf(options: Options, describe: () => Description): Siblings | undefined {
  const { nodeName, stateDir } = options;
  const place = nodeName ?? (stateDir === undefined ? undefined : realpathSync(stateDir));
  return place === undefined ? undefined : new Siblings(`${place} ${scopeOf(options)}`, describe);
}

/** Checks once whether a sibling runs, without announcing this process. */
export async function findsSibling(options: Options): Promise<boolean> {
  const siblings = siblingsOf(options, () => ({ listeners: [], draining: true }));
  return siblings !== undefined && (await siblings.list()).length > 0;
}

/** The latest answers of the siblings: the old or the new pod of an update on this node. */
export class SiblingWatch {
  readonly #siblings: Siblings | undefined;
  readonly #onRefresh: () => void;
  #known: Sibling[] = [];
  #listeners: string[] = [];

  constructor(options: Options, describe: () => Description, onRefresh: () => void) {
    this.#siblings = siblingsOf(options, describe);
    this.#onRefresh = onRefresh;
  }

  get hasSibling(): boolean {
    return this.#known.length > 0;
  }

  /** The `socketKey`s that the siblings have bound. The same array for as long as they stay. */
  get listeners(): string[] {
    return this.#listeners;
  }

  /** The `socketKey`s of the siblings that are not draining, and so will go on serving them. */
  get served(): string[] {
    return this.#known.flatMap((sibling) => (sibling.draining ? [] : sibling.listeners));
  }

  /** The `socketKey`s that the siblings found busy, or that are in their hold-off. */
  get heldOff(): string[] {
    return this.#known.flatMap((sibling) => sibling.heldOff ?? []);
  }

  /** Whether a newer sibling serves this node. */
  get hasSuccessor(): boolean {
    return this.#known.some((sibling) => sibling.newer && !sibling.draining);
  }

  /** Whether a sibling that is not draining serves this node, and will go on after we stop. */
  get hasServingSibling(): boolean {
    return this.#known.some((sibling) => !sibling.draining);
  }

  /** Whether a successor waits for this admin port. */
  successorWantsAdminPort(port: number | undefined): boolean {
    return this.#known.some(({ draining, adminPort }) => !draining && adminPort === port);
  }

  findings(): Finding[] {
    return this.#known.flatMap(({ heldBack }) =>
      heldBack === undefined
        ? []
        : [describe({ kind: 'sibling-held-back', regression: heldBack }, {})],
    );
  }

  async refresh(): Promise<void> {
    this.#known = (await this.#siblings?.list()) ?? [];
    const listeners = this.#known.flatMap((sibling) => sibling.listeners);
    if (!isDeepStrictEqual(listeners, this.#listeners)) this.#listeners = listeners;
    this.#onRefresh();
  }

  async announce(): Promise<void> {
    await this.#siblings?.announce();
  }

  close(): void {
    this.#siblings?.close();
  }
}
