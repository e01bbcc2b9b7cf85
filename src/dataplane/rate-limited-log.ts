import type { Logger, LogLevel } from '../model/log.ts';

const WINDOW_MS = 10_000;
const LINES_PER_MESSAGE = 3;
const MESSAGES_PER_WINDOW = 20;

/** Passes on the first few lines with the same message in each window, and then their count. */
function limited(log: Logger, level: LogLevel): Logger[LogLevel] {
  const counts = new Map<string, number>();

  function endWindow(): void {
    for (const [message, count] of counts) {
      if (count > LINES_PER_MESSAGE) log[level]({ repeats: count - LINES_PER_MESSAGE }, message);
    }
    counts.clear();
  }

  return (fields, message) => {
    if (counts.size === 0) setTimeout(endWindow, WINDOW_MS).unref();
    const count = (counts.get(message) ?? 0) + 1;
    if (count === 1 && counts.size === MESSAGES_PER_WINDOW) return;
    counts.set(message, count);
    if (count <= LINES_PER_MESSAGE) log[level](fields, message);
  };
}

/**
 * Keeps a flood of clients from flooding the log. Each level has its own quota, so that lines which
 * the log's level hides cannot crowd out a warning.
 */
export function rateLimitedLog(log: Logger): Logger {
  return {
    debug: limited(log, 'debug'),
    info: limited(log, 'info'),
    warn: limited(log, 'warn'),
    error: limited(log, 'error'),
  };
}
