import { readDnsLabel } from '../objects/common.ts';
import type { Field } from '../objects/field.ts';
import type { ObjectName } from '../../model/snapshot.ts';

// Readers for the fields that a saved snapshot must have.

export function text(field: Field): string {
  return field.text() ?? field.missing();
}

export function boolean(field: Field): boolean {
  return field.boolean() ?? field.missing();
}

export function ip(field: Field): string {
  return field.ip() ?? field.missing();
}

export function dnsLabel(field: Field): string {
  return readDnsLabel(field) ?? field.missing();
}

export function choice<const T extends string>(field: Field, choices: readonly T[]): T {
  return field.choice(choices) ?? field.missing();
}

/** A list that is missing must not pass for an empty one: no source ranges admit everyone. */
export function present(field: Field): Field {
  return field.value === undefined ? field.missing() : field;
}

export function list<T>(field: Field, read: (item: Field) => T): T[] {
  return present(field).items().map(read);
}

export function optionalList<T>(field: Field, read: (item: Field) => T): T[] | undefined {
  return field.value === undefined ? undefined : list(field, read);
}

export function record<T>(field: Field, read: (value: Field) => T): Record<string, T> {
  return Object.fromEntries(
    present(field)
      .keys()
      .map((key) => [key, read(field.get(key))]),
  );
}

export function readObjectName(object: Field): ObjectName {
  return { namespace: dnsLabel(object.get('namespace')), name: dnsLabel(object.get('name')) };
}
