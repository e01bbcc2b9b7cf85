import { constants } from 'node:os';
import { parseDuration } from '../../src/util/duration.ts';
import { codeOf, InputError, messageOf } from '../../src/util/errors.ts';
import { quote } from '../../src/util/text.ts';
import { cleanUp } from '../../test/support/index.ts';

/** Progress goes to stderr, so that stdout holds the result alone. */
export function progress(message: string): void {
  console.error(message);
}

export function durationFlag(flag: string, text: string): number {
  const ms = parseDuration(text);
  if (!ms) throw new InputError(`--${flag}: ${quote(text)} is not a duration such as 30s or 2m`);
  return ms;
}

export function countFlag(flag: string, text: string): number {
  if (/^[1-9]\d{0,8}$/.test(text)) return Number(text);
  throw new InputError(`--${flag}: ${quote(text)} is not a whole number above 0`);
}

/** Reads a comma list of names. With no flag, all are chosen. */
export function choiceFlag<Name extends string>(
  flag: string,
  text: string | undefined,
  names: readonly Name[],
): Name[] {
  const chosen = text?.split(',') ?? names;
  const unknown = chosen.find((entry) => !names.some((name) => name === entry));
  if (unknown === undefined) return names.filter((name) => chosen.includes(name));
  throw new InputError(`--${flag}: ${quote(unknown)} is not one of ${names.join(', ')}`);
}

async function exit(code: number): Promise<never> {
  await cleanUp();
  await new Promise((resolve) => process.stdout.write('', resolve));
  process.exit(code);
}

/** Runs a tool and leaves no process behind. Exits 1 if it fails, and 2 on bad usage. */
export async function runTool(usage: string, main: () => Promise<void>): Promise<never> {
  let exiting: Promise<never> | undefined;
  const fail = (error: unknown): Promise<never> => {
    // Cleaning up breaks whatever still runs, which is no news.
    if (exiting === undefined) console.error(`error: ${messageOf(error)}`);
    const badUsage = error instanceof InputError || codeOf(error)?.startsWith('ERR_PARSE_ARGS');
    return (exiting ??= exit(badUsage ? 2 : 1));
  };
  process.on('uncaughtException', (error) => void fail(error));
  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP'] as const) {
    process.on(signal, () => void (exiting ??= exit(128 + constants.signals[signal])));
  }
  if (process.argv.includes('--help')) console.log(usage);
  else await main().catch(fail);
  return (exiting ??= exit(0));
}
