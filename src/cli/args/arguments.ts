import { parseArgs } from 'node:util';
import { didYouMean } from '../../model/values.ts';
import { InputError } from '../../util/errors.ts';
import { quote } from '../../util/text.ts';
import { FLAG_NAMES, type FlagName, flagOf } from './flags.ts';

// Splits a command line into positional arguments and flags. `parseArgs` is not strict here, since
// its strict mode refuses `--publish=false` and `--reserved-ports -22`, and suggests no spelling.

/** One occurrence of a flag or of its variable, with its value not yet parsed. */
export interface Setting {
  name: FlagName;
  /** As the user spelt it, for messages: `-f`, `--file` or `SVCLB_FILE`. */
  spelling: string;
  text: string;
}

/** Node's types do not export this one. */
interface OptionToken {
  name: string;
  rawName: string;
  value?: string;
  inlineValue?: boolean;
}

const OPTIONS = Object.fromEntries(
  FLAG_NAMES.map((name) => {
    const { short, value } = flagOf(name);
    return [name, { type: value ? 'string' : 'boolean', ...(short && { short }) } as const];
  }),
);

function unknownFlag(spelling: string, word: string): InputError {
  const meant = didYouMean(word, [...FLAG_NAMES, 'help'], '--');
  return new InputError(`unknown flag ${quote(spelling)}${meant || '; see svclb --help'}`);
}

/** `argument` is the whole word that the token comes from. */
function settingOf(token: OptionToken, argument: string): Setting {
  const { rawName: spelling, value, inlineValue } = token;
  const isShort = !spelling.startsWith('--');
  const word = argument.replace(/^-+|=.*/gs, '');
  // `-node-name` lacks a dash. `parseArgs` would read it as `-n ode-name`.
  if (isShort && FLAG_NAMES.some((name) => name === word)) throw unknownFlag(`-${word}`, word);

  const negated = FLAG_NAMES.find((name) => token.name === `no-${name}` && !flagOf(name).value);
  if (negated !== undefined) {
    if (value !== undefined) throw new InputError(`${spelling} takes no value`);
    return { name: negated, spelling, text: 'false' };
  }

  const name = FLAG_NAMES.find((each) => each === token.name);
  if (name === undefined) throw unknownFlag(spelling, word);
  const placeholder = flagOf(name).value;
  if (placeholder === undefined) return { name, spelling, text: value ?? 'true' };
  // In `--context --via pod` the value was forgotten. But `-` and `-22` are values.
  if (value === undefined || (!inlineValue && /^-\D/.test(value))) {
    throw new InputError(`${spelling} needs a value: ${spelling} ${placeholder}`);
  }
  // kubectl accepts `-o=json`, where `parseArgs` keeps the `=` in the value.
  return { name, spelling, text: isShort && inlineValue ? value.replace(/^=(?=.)/s, '') : value };
}

export function splitArguments(args: readonly string[]): {
  positionals: string[];
  flags: Setting[];
} {
  const { positionals, tokens } = parseArgs({
    args: [...args],
    options: OPTIONS,
    strict: false,
    tokens: true,
  });
  const flags = tokens
    .filter((token) => token.kind === 'option')
    .map((token) => settingOf(token, args[token.index] ?? ''));
  return { positionals, flags };
}
