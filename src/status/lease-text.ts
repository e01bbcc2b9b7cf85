// How a finding's code and words are stored in a node's Lease, on writing and on reading.
import type { Finding } from '../model/report.ts';
import { matching, type Shape } from '../model/shape.ts';
import { printable } from '../util/text.ts';

const MAX_MESSAGE_LENGTH = 600;

export const REASON_CODE = /^[A-Z][A-Za-z\d]{0,62}$/;

export const reasonCode: Shape<string> = matching(REASON_CODE, 'a CamelCase code');

/** Version 1 does not store whether a next step is a command, so its reader goes by the program. */
const COMMAND = /^(?:svclb|kubectl|sudo|ip|echo|ulimit) /;

/**
 * Makes a message printable and short. The cut may leave a lone surrogate, which the API server
 * would store as U+FFFD. We replace it first, or our own write would look like someone's overwrite.
 */
export function sanitizeMessage(message: string): string {
  return printable(message)
    .slice(0, MAX_MESSAGE_LENGTH)
    .replace(/\p{Cs}/gu, '\ufffd');
}

export function readNextStep(next: string | undefined): Pick<Finding, 'next' | 'nextKind'> {
  if (next === undefined) return {};
  return { next, nextKind: COMMAND.test(next) ? 'command' : 'prose' };
}

/** A stored reason has one text, which a condition or an Event shows as it is. */
export function joinWords({ message, next }: Finding): string {
  const text = next === undefined ? message : `${message.replace(/\.$/, '')}. Next: ${next}`;
  return sanitizeMessage(text);
}

export function splitWords(text: string): Pick<Finding, 'message' | 'next' | 'nextKind'> {
  const [, message = text, next] = /^(.*?\.) Next: (.*)$/.exec(text) ?? [];
  return { message, ...readNextStep(next) };
}

/** A list that stores equal items once. The Lease refers to them by index. */
export class SharedList<Item> {
  readonly items: Item[] = [];
  readonly #indexes = new Map<string, number>();

  indexFor(item: Item): number {
    const key = JSON.stringify(item);
    const index = this.#indexes.get(key) ?? this.items.push(item) - 1;
    this.#indexes.set(key, index);
    return index;
  }
}
