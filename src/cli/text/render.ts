import { printable } from '../../util/text.ts';
import type { Invocation } from '../args/parse.ts';
import { type Paint, paintFor } from './layout.ts';

/**
 * A copy with control characters escaped, so that no object's text can inject a line or an ANSI
 * sequence.
 */
export function withPrintableStrings<T>(value: T): T {
  return JSON.parse(JSON.stringify(value), (_key, field: unknown) =>
    typeof field === 'string' ? printable(field) : field,
  ) as T;
}

/** The subject in the format that `--output` asks for. */
export function render<T>(
  { values }: Invocation,
  subject: T,
  asText: (subject: T, paint: Paint) => string,
): string {
  if (values.output !== 'json')
    return asText(withPrintableStrings(subject), paintFor(process.stdout));
  return `${JSON.stringify(subject, undefined, 2).split('\n').map(printable).join('\n')}\n`;
}
