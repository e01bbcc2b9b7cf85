import { InputError } from '../util/errors.ts';
import { quote } from '../util/text.ts';

// Label selectors as `kubectl -l` takes them.

export type Requirement = { key: string } & (
  | { operator: 'exists' | 'absent' }
  | { operator: 'in' | 'notin'; values: string[] }
  | { operator: '>' | '<'; bound: string }
);

export interface LabelSelector {
  text: string;
  /** All must hold. */
  requirements: Requirement[];
}

const LONGEST_SELECTOR = 4096;
const NAME = /^[a-z\d](?:[\w.-]{0,61}[a-z\d])?$/i;
const DNS_SUBDOMAIN = /^[a-z\d](?:[a-z\d-]*[a-z\d])?(?:\.[a-z\d](?:[a-z\d-]*[a-z\d])?)*$/;
const NAME_RULE = 'use up to 63 letters, digits and inner "-", "_" or "."';

function checkKey(key: string): string {
  const slash = key.indexOf('/');
  const hasGoodPrefix = slash < 0 || (slash <= 253 && DNS_SUBDOMAIN.test(key.slice(0, slash)));
  if (hasGoodPrefix && NAME.test(key.slice(slash + 1))) return key;
  throw new InputError(
    `${quote(key)} is not a label's key: ${NAME_RULE}, after any prefix such as example.com/`,
  );
}

function checkValue(value: string): string {
  if (value === '' || NAME.test(value)) return value;
  throw new InputError(`${quote(value)} is not a label's value: ${NAME_RULE}`);
}

function parseRequirement(text: string): Requirement {
  const [, not, key, rest = ''] = /^(!?)\s*([^\s!=<>(),]+)\s*(.*)$/s.exec(text) ?? [];
  const [, sign, value = ''] = /^(==?|!=|[<>])\s*(.*)$/s.exec(rest) ?? [];
  const [, word, list = ''] = /^(in|notin)\s*\(([^()]*)\)$/.exec(rest) ?? [];
  if (key === undefined || (rest !== '' && (not || (sign ?? word) === undefined))) {
    throw new InputError(
      `${quote(text)} is not a requirement such as app=db, app!=db, app, !app or "app in (db,web)"`,
    );
  }
  checkKey(key);
  if (rest === '') return { key, operator: not ? 'absent' : 'exists' };
  if (sign === '>' || sign === '<') {
    if (/^\d{1,19}$/.test(value)) return { key, operator: sign, bound: value };
    throw new InputError(`${quote(text)} needs a whole number after ${sign}`);
  }
  const values = (word ? list.split(',') : [value]).map((each) => checkValue(each.trim()));
  return { key, operator: sign === '!=' || word === 'notin' ? 'notin' : 'in', values };
}

/** Throws an `InputError` with the cause; the caller adds the place. */
export function parseLabelSelector(text: string): LabelSelector {
  // To kubectl it means everything, but it is more likely a shell variable that is not set.
  if (text.trim() === '') throw new InputError('the selector is empty');
  if (text.length > LONGEST_SELECTOR) {
    throw new InputError(`the selector is longer than the limit of ${LONGEST_SELECTOR} characters`);
  }
  const parts = text.split(/,(?![^(]*\))/);
  return { text, requirements: parts.map((part) => parseRequirement(part.trim())) };
}

function holds(requirement: Requirement, value: string | undefined): boolean {
  if (value === undefined) return ['absent', 'notin'].includes(requirement.operator);
  switch (requirement.operator) {
    case 'exists':
      return true;
    case 'absent':
      return false;
    case 'in':
      return requirement.values.includes(value);
    case 'notin':
      return !requirement.values.includes(value);
    case '>':
      return /^\d+$/.test(value) && BigInt(value) > BigInt(requirement.bound);
    case '<':
      return /^\d+$/.test(value) && BigInt(value) < BigInt(requirement.bound);
  }
}

export function matchesLabels(
  { requirements }: Pick<LabelSelector, 'requirements'>,
  labelOf: (key: string) => string | undefined,
): boolean {
  return requirements.every((requirement) => holds(requirement, labelOf(requirement.key)));
}
