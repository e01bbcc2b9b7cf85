// Checks the JSON that svclb stored, in this release or another. What people type is read by
// sources/objects/field.ts, which forgives their spellings.
import { parseIp } from './address.ts';
import { isObject } from '../util/json.ts';
import { quote } from '../util/text.ts';

/** Returns the value with its type, or throws a `ShapeError`. */
export type Shape<T> = (value: unknown) => T;

/** Its message gives the place and the cause, as in `ports[0].name: missing`. */
export class ShapeError extends Error {
  override readonly name = 'ShapeError';
  readonly #problem: string;
  readonly #path: string;

  constructor(problem: string, path = '') {
    super(path === '' ? problem : `${path.replace(/^\./, '')}: ${problem}`);
    this.#problem = problem;
    this.#path = path;
  }

  /** The same error, as seen from the list or object that has the value under `key`. */
  under(key: string | number): ShapeError {
    return new ShapeError(this.#problem, stepTo(key) + this.#path);
  }
}

function stepTo(key: string | number): string {
  if (typeof key === 'number') return `[${key}]`;
  return /^[\w-]{1,64}$/.test(key) ? `.${key}` : `[${quote(key)}]`;
}

/** The path is built only on failure, because a hand-over checks every socket while clients wait. */
function readAt<T>(key: string | number, shape: Shape<T>, value: unknown): T {
  try {
    return shape(value);
  } catch (error) {
    throw error instanceof ShapeError ? error.under(key) : error;
  }
}

export function fail(problem: string): never {
  throw new ShapeError(problem);
}

function expected(what: string, value: unknown): never {
  return fail(value === undefined ? 'missing' : `expected ${what}`);
}

export const text: Shape<string> = (value) =>
  typeof value === 'string' ? value : expected('text', value);

export const boolean: Shape<boolean> = (value) =>
  typeof value === 'boolean' ? value : expected('true or false', value);

export function integer(min = -Infinity, max = Infinity): Shape<number> {
  return (value) => {
    if (typeof value !== 'number' || !Number.isSafeInteger(value)) {
      return expected('a whole number', value);
    }
    return value >= min && value <= max ? value : fail(`${value} is out of range`);
  };
}

export const count: Shape<number> = integer(0);

export const port: Shape<number> = integer(1, 65_535);

export const ip: Shape<string> = (value) => parseIp(text(value)) ?? fail('expected an IP address');

export function matching(pattern: RegExp, what: string): Shape<string> {
  return (value) =>
    typeof value === 'string' && pattern.test(value) ? value : expected(what, value);
}

export function oneOf<const T>(choices: readonly T[]): Shape<T> {
  return (value) =>
    choices.includes(value as T) ? (value as T) : expected(choices.join(' or '), value);
}

export function optional<T>(shape: Shape<T>): Shape<T | undefined> {
  return (value) => (value === undefined ? undefined : shape(value));
}

export function nullable<T>(shape: Shape<T>): Shape<T | null> {
  return (value) => (value === null ? null : shape(value));
}

/** A value that does not fit counts as absent. */
export function lenient<T>(shape: Shape<T>): Shape<T | undefined> {
  return (value) => {
    try {
      return shape(value);
    } catch (error) {
      if (error instanceof ShapeError) return undefined;
      throw error;
    }
  };
}

/** Passes the value on to `next`, which converts it or checks more, and may call `fail`. */
export function refine<T, U>(shape: Shape<T>, next: (value: T) => U): Shape<U> {
  return (value) => next(shape(value));
}

export function list<T>(shape: Shape<T>): Shape<T[]> {
  return (value) =>
    Array.isArray(value)
      ? value.map((item, index) => readAt(index, shape, item))
      : expected('a list', value);
}

/** An object with any keys. */
export function record<T>(shape: Shape<T>): Shape<Record<string, T>> {
  return (value) => {
    if (!isObject(value)) return expected('an object', value);
    return Object.fromEntries(
      Object.entries(value).map(([key, item]) => [key, readAt(key, shape, item)]),
    );
  };
}

/** A shape for every field of `T`, so that the compiler notices one that would be lost. */
export type Fields<T> = { [Key in keyof Required<T>]: Shape<T[Key]> };

/** Other fields are left out and are no error, so that a later release can add some. */
export function object<T>(fields: Fields<T>): Shape<T> {
  return (value) => {
    if (!isObject(value)) return expected('an object', value);
    const result: Partial<T> = {};
    for (const key in fields) {
      const field = readAt(key, fields[key], value[key]);
      if (field !== undefined) result[key] = field;
    }
    return result as T;
  };
}
