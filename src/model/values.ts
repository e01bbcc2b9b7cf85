import { parseDuration } from '../util/duration.ts';
import { InputError } from '../util/errors.ts';
import { nearest } from '../util/nearest.ts';
import { quote } from '../util/text.ts';

// Parsers for the value of a flag or an annotation. Each throws an `InputError` that says what is
// wrong with the value, and the caller adds the name of the flag or annotation.

export type Parser<T> = (text: string) => T;

export function reject(text: string, wanted: string): never {
  throw new InputError(`${quote(text)} is not ${wanted}`);
}

export function didYouMean(word: string, known: readonly string[], prefix = ''): string {
  const likely = nearest(word, known);
  return likely === undefined ? '' : `; did you mean ${prefix}${likely}?`;
}

export function oneOf<const T extends string>(...choices: T[]): Parser<T> {
  return (text) =>
    choices.find((choice) => choice.toLowerCase() === text.toLowerCase()) ??
    reject(text, `one of ${choices.join(', ')}${didYouMean(text, choices)}`);
}

export function readCount(text: string): number {
  const count = /^\d{1,9}$/.test(text) ? Number(text) : 0;
  return count > 0 ? count : reject(text, 'a whole number from 1 to 999999999');
}

export function readDuration(text: string): number {
  const milliseconds = text === '0' ? 0 : parseDuration(text);
  return milliseconds ?? reject(text, 'a duration such as 500ms, 30s or 2m, of at most 24 days');
}

export function readTimeout(text: string): number {
  return readDuration(text) || reject(text, 'a timeout: it must be at least 1ms');
}
