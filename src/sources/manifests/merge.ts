import { isDeepStrictEqual } from 'node:util';
import type { ObjectName } from '../../model/object-name.ts';
import type { Snapshot, SourceWarning } from '../../model/snapshot.ts';
import { printable } from '../../util/text.ts';
import type { Choice } from '../choice.ts';
import { type Entry, keyOf } from './objects.ts';
import type { ParsedFile } from './parse.ts';

export interface Manifest {
  path: string;
  content: ParsedFile | undefined;
  error?: string;
}

/** Joins the files' objects into a snapshot. An object that has not changed keeps its identity. */
export class Merger {
  readonly #choice: Choice;
  readonly #description: string;
  #previous = new Map<string, Entry>();

  constructor(choice: Choice, description: string) {
    this.#choice = choice;
    this.#description = description;
  }

  merge(files: Manifest[]): Snapshot {
    const { namespaces, names } = this.#choice;
    const isWanted = (object?: ObjectName): boolean =>
      !object || !namespaces || namespaces.includes(object.namespace);
    const warnings = files.flatMap(({ content }) => content?.warnings ?? []);

    // Of two definitions the later wins, as with `kubectl apply`.
    const latest = new Map<string, Entry>();
    const paths = new Map<string, string>();
    const replaced = new Map<string, SourceWarning>();
    for (const { path, content } of files) {
      for (const entry of content?.entries.filter(isWanted) ?? []) {
        const key = keyOf(entry);
        if (latest.has(key) && !isDeepStrictEqual(latest.get(key), entry)) {
          const where = paths.get(key) === path ? 'earlier in the file' : `in ${paths.get(key)}`;
          replaced.set(key, {
            message: printable(`${path}: ${key} replaces another of that name ${where}`),
            service: entry.service && { namespace: entry.namespace, name: entry.name },
          });
        }
        const previous = this.#previous.get(key);
        latest.set(key, previous && isDeepStrictEqual(previous, entry) ? previous : entry);
        paths.set(key, path);
      }
    }
    this.#previous = latest;

    const entries = [...latest.values()];
    const services = entries.flatMap(({ service }) => service ?? []);
    if (services.length + names.length === 0) {
      const scope = namespaces === undefined ? '' : ` of namespace ${namespaces.join(' or ')}`;
      warnings.push({ message: `no Service${scope} in ${this.#description}` });
    }
    // A dump of a cluster holds each backend twice, and the slices say more about it.
    const superseded = new Set(entries.map(({ supersedes }) => supersedes));
    const inAnyNamespace = files.flatMap(({ content }) => content?.entries ?? []);
    return {
      origin: 'manifests',
      services,
      slices: [...latest].flatMap(([key, { slices }]) => (superseded.has(key) ? [] : slices)),
      nodes: [],
      nodeLabelsInUse: false,
      addressOwners: {},
      unmatched: this.#choice.unmatched(inAnyNamespace.filter(({ kind }) => kind === 'Service')),
      warnings: [...warnings.filter(({ service }) => isWanted(service)), ...replaced.values()],
    };
  }
}
