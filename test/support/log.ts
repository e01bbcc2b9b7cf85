import type { LogFields, Logger, LogLevel } from '../../src/util/log.ts';

export interface LogLine {
  level: LogLevel;
  fields: LogFields;
  message: string;
}

export const silentLog: Logger = { debug() {}, info() {}, warn() {}, error() {} };

export function recordingLog(): Logger & {
  lines: LogLine[];
  messages(level?: LogLevel): string[];
} {
  const lines: LogLine[] = [];
  const at = (level: LogLevel) => (fields: LogFields, message: string) => {
    lines.push({ level, fields, message });
  };
  return {
    lines,
    messages: (level) =>
      lines
        .filter((line) => level === undefined || line.level === level)
        .map((line) => line.message),
    debug: at('debug'),
    info: at('info'),
    warn: at('warn'),
    error: at('error'),
  };
}
