import { parseIp, parsePort } from '../../model/address.ts';
import { isObject } from '../../util/json.ts';
import { nearest } from '../../util/nearest.ts';
import { printable, quote } from '../../util/text.ts';

const YES = /^(?:true|yes|y|on)$/i;
const NO = /^(?:false|no|n|off)$/i;
/** The API's limit on all of an object's annotations, which are the longest texts that we read. */
const MAX_TEXT_KIB = 256;

export class FieldError extends Error {
  override readonly name = 'FieldError';
  readonly field: Field;

  constructor(field: Field, cause: string) {
    super(field.describe(cause));
    this.field = field;
  }
}

export function suggestion(typed: string, names: Iterable<string>): string {
  const likely = nearest(typed, names);
  return likely === undefined ? '' : `; did you mean ${quote(likely)}?`;
}

/**
 * A value in a parsed object, with the path to it. Each reader gives undefined for a missing or null value, takes the
 * spellings that people type, and throws a `FieldError` for the rest.
 */
export class Field {
  readonly value: unknown;
  readonly parent: Field | undefined;
  readonly key: string | number;

  constructor(value: unknown, parent?: Field, key: string | number = '') {
    this.value = value ?? undefined;
    this.parent = parent;
    this.key = key;
  }

  /** As in `spec.ports[0].port`. */
  get path(): string {
    const { parent, key } = this;
    if (parent === undefined) return '';
    if (typeof key === 'number') return `${parent.path}[${key}]`;
    if (!/^[\w-]{1,64}$/.test(key)) return `${parent.path}[${quote(key)}]`;
    return parent.parent === undefined ? key : `${parent.path}.${key}`;
  }

  describe(cause: string): string {
    return printable(this.parent === undefined ? cause : `${this.path}: ${cause}`);
  }

  fail(cause: string): never {
    throw new FieldError(this, cause);
  }

  /** Fails for a field that must be present. */
  missing(): never {
    const key = String(this.key);
    const typed = this.parent?.keys().find((other) => other !== key && nearest(other, [key]));
    return this.fail(typed === undefined ? 'missing' : `missing; is ${quote(typed)} meant for it?`);
  }

  get(key: string): Field {
    const mapping = this.#mapping();
    return new Field(Object.hasOwn(mapping, key) ? mapping[key] : undefined, this, key);
  }

  keys(): string[] {
    return Object.keys(this.#mapping());
  }

  items(): Field[] {
    if (this.value === undefined) return [];
    if (!Array.isArray(this.value)) this.#expected('a list, with "- " before each entry');
    return this.value.map((item, index) => new Field(item, this, index));
  }

  text(): string | undefined {
    const { value } = this;
    if (typeof value === 'string' && value.length > MAX_TEXT_KIB * 1024) {
      this.fail(`longer than the limit of ${MAX_TEXT_KIB} KiB`);
    }
    if (value === undefined || typeof value === 'string') return value;
    if (typeof value === 'number' || typeof value === 'boolean') return String(value);
    return this.#expected('text');
  }

  /** Trimmed text. The API takes an empty value for a missing one. */
  word(): string | undefined {
    return this.text()?.trim() || undefined;
  }

  boolean(): boolean | undefined {
    return this.#parse(
      'true or false',
      (word) => YES.test(word) || (NO.test(word) ? false : undefined),
    );
  }

  integer(): number | undefined {
    return this.#parse('a whole number', (word) =>
      /^-?\d{1,15}$/.test(word) ? Number(word) : undefined,
    );
  }

  port(): number | undefined {
    // kubectl reads 0100 as octal, so the same file would mean another port in a cluster.
    if (/^0\d/.test(this.word() ?? '')) this.#expected('a port with no leading zero');
    return this.#parse('a port from 1 to 65535', (word) => parsePort(word.replace(/\.0$/, '')));
  }

  ip(): string | undefined {
    return this.#parse('an IP address', parseIp);
  }

  /** RFC 3339 in UTC. */
  time(): string | undefined {
    return this.#parse('a time such as 2025-01-31T12:00:00Z', (word) => {
      const zoned = /^\d{4}-\d\d-\d\d(?:[T ][\d:.]+(?:Z|[+-]\d\d:\d\d))?$/i.test(word);
      const time = new Date(zoned ? word : Number.NaN);
      return Number.isNaN(time.getTime()) ? undefined : `${time.toISOString().slice(0, 19)}Z`;
    });
  }

  /** In any case. */
  choice<const T extends string>(choices: readonly T[]): T | undefined {
    const word = this.word();
    if (word === undefined) return undefined;
    return (
      choices.find((choice) => choice === word || choice.toLowerCase() === word.toLowerCase()) ??
      this.fail(`${quote(word)} is not one of ${choices.join(', ')}${suggestion(word, choices)}`)
    );
  }

  #parse<T>(what: string, parse: (word: string) => T | undefined): T | undefined {
    if (typeof this.value === 'object') this.#expected(what);
    const word = this.word();
    return word === undefined ? undefined : (parse(word) ?? this.#expected(what));
  }

  #mapping(): Record<string, unknown> {
    const value = this.value ?? {};
    return isObject(value) ? value : this.#expected('a mapping of "name: value" lines');
  }

  #expected(what: string): never {
    const shape = Array.isArray(this.value) ? 'a list' : 'a mapping';
    const found = typeof this.value === 'object' ? shape : quote(this.text() ?? '');
    return this.fail(`expected ${what}, found ${found}`);
  }
}
