import { pino } from 'pino';
import type { Options } from '../../model/options.ts';
import type { NextKind } from '../../model/report.ts';
import { messageOf } from '../../util/errors.ts';
import type { Logger, LogLevel } from '../../util/log.ts';
import { printable } from '../../util/text.ts';
import { nextLines } from '../text/findings.ts';
import { type Paint, type Style, wrapAfter, paintFor, widthOf } from '../text/layout.ts';
import type { LogSink } from './sink.ts';

interface Entry extends Record<string, unknown> {
  time: string;
  level: LogLevel;
  msg: string;
  nextKind?: NextKind;
}

const LEVEL_STYLES: Record<LogLevel, Style> = {
  debug: 'dim',
  info: 'cyan',
  warn: 'yellow',
  error: 'red',
};

export function clockTime(time: Date): string {
  return time.toTimeString().slice(0, 8);
}

function fieldText(value: unknown): string {
  return typeof value === 'string' && /^[^\s"=]+$/.test(value) ? value : JSON.stringify(value);
}

/**
 * Formats one entry. On a terminal it is wrapped, and indented so that no line looks like a new
 * entry.
 */
function textOf(entry: Entry, onTerminal: boolean, paint: Paint): string {
  const { time, level, msg, service, next, nextKind, ...fields } = entry;
  const clock = paint('dim', clockTime(new Date(time)));
  const lead = `${clock} ${paint(LEVEL_STYLES[level], level.toUpperCase().padEnd(5))} `;
  const body = [
    ...(service === undefined ? [] : [paint('bold', `${printable(fieldText(service))}:`)]),
    printable(msg),
    ...Object.entries(fields).map(([key, value]) =>
      paint('dim', printable(`${key}=${fieldText(value)}`)),
    ),
  ].join(' ');
  // The next step comes last and unquoted, so that it can be pasted into a shell.
  const step = typeof next === 'string' ? printable(next) : undefined;
  if (!onTerminal) return `${lead}${body}${step === undefined ? '' : ` next: ${step}`}`;
  const stepLines = nextLines({ next: step, nextKind }, ' '.repeat(widthOf(lead)), paint);
  return [...wrapAfter(lead, body), ...stepLines].join('\n');
}

export function createLogger(
  { logLevel, logFormat }: Pick<Options, 'logLevel' | 'logFormat'>,
  sink: LogSink,
): Logger {
  const paint = paintFor(sink);
  // JSON escapes newlines, but not every control character that a terminal acts on.
  const format = (json: string): string =>
    logFormat === 'json' ? printable(json) : textOf(JSON.parse(json) as Entry, sink.isTTY, paint);
  const log = pino(
    {
      level: logLevel,
      base: null,
      timestamp: pino.stdTimeFunctions.isoTime,
      formatters: { level: (level) => ({ level }) },
      serializers: { err: messageOf, error: messageOf },
    },
    { write: (line) => sink.write(`${format(line.trimEnd())}\n`) },
  );
  sink.onDropped = (lines) => log.warn({ lines }, 'dropped log lines that nobody was reading');
  return log;
}
