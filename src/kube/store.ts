import { isDeepStrictEqual } from 'node:util';
import { messageOf } from '../util/errors.ts';
import { type JsonObject, objectOr, textOr } from '../util/json.ts';
import { oneLine } from './errors.ts';

/**
 * Reduces an API object to the fields in use. Returning undefined leaves the object out. So does
 * throwing, and the error is then kept in `problems`.
 */
export type ObjectParser<T> = (object: JsonObject) => T | undefined;

function keyOf(object: JsonObject): string {
  const { namespace, name } = objectOr(object.metadata);
  return [textOr(namespace), textOr(name)].filter(Boolean).join('/');
}

/** Returns whether the map changed. */
function assign<V>(map: Map<string, V>, key: string, value: V | undefined): boolean {
  if (map.get(key) === value) return false;
  if (value === undefined) map.delete(key);
  else map.set(key, value);
  return true;
}

function sameEntries<V>(a: Map<string, V>, b: Map<string, V>): boolean {
  return a.size === b.size && [...a].every(([key, value]) => b.get(key) === value);
}

/** The cache of one collection, by `namespace/name`, or by name for objects with no namespace. */
export class Store<T> {
  readonly items = new Map<string, T>();
  /** Why each object that could not be read is left out. */
  readonly problems = new Map<string, string>();
  readonly #read: ObjectParser<T>;

  constructor(read: ObjectParser<T>) {
    this.#read = read;
  }

  /** Returns whether anything changed. An item equal to the one in `known` keeps that identity. */
  put(object: JsonObject, known: Store<T> = this): boolean {
    const key = keyOf(object);
    let item: T | undefined;
    let problem: string | undefined;
    try {
      item = this.#read(object);
    } catch (error) {
      problem = oneLine(messageOf(error));
    }
    const previous = known.items.get(key);
    return this.#set(key, isDeepStrictEqual(item, previous) ? previous : item, problem);
  }

  remove(object: JsonObject): boolean {
    return this.#set(keyOf(object));
  }

  equals(other: Store<T>): boolean {
    return sameEntries(this.items, other.items) && sameEntries(this.problems, other.problems);
  }

  #set(key: string, item?: T, problem?: string): boolean {
    const itemChanged = assign(this.items, key, item);
    return assign(this.problems, key, problem) || itemChanged;
  }
}
