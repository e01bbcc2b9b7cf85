import type { Logger, LogLevel } from '../util/log.ts';

/** Bounds the lines, and the memory, when the keys all differ. */
const MAX_KEYS = 20;

interface Quota {
  /** How many lines one key gets in a window. */
  lines: number;
  /** A key's window opens with its first line. */
  windowMs: number;
}

/** For what clients cause. */
const TRAFFIC_QUOTA: Quota = { lines: 3, windowMs: 10_000 };
export const ONCE_A_MINUTE: Quota = { lines: 1, windowMs: 60_000 };
export const ONCE_AN_HOUR: Quota = { lines: 1, windowMs: 3_600_000 };

/** Decides which lines of a repeating kind are logged. A key names the kind. */
export class LogLimiter {
  readonly #quota: Quota;
  readonly #onSkipped: ((key: string, lines: number) => void) | undefined;
  readonly #counts = new Map<string, number>();

  /** `onSkipped` is called at the end of a window in which lines were refused. */
  constructor(quota: Quota, onSkipped?: (key: string, lines: number) => void) {
    this.#quota = quota;
    this.#onSkipped = onSkipped;
  }

  /** Counts a line, and returns whether to log it. */
  allows(key: string): boolean {
    const before = this.#counts.get(key) ?? 0;
    if (before === 0) {
      if (this.#counts.size === MAX_KEYS) return false;
      setTimeout(() => this.#endWindow(key), this.#quota.windowMs).unref();
    }
    this.#counts.set(key, before + 1);
    return before < this.#quota.lines;
  }

  #endWindow(key: string): void {
    const skipped = (this.#counts.get(key) ?? 0) - this.#quota.lines;
    this.#counts.delete(key);
    if (skipped > 0) this.#onSkipped?.(key, skipped);
  }
}

/**
 * Keeps a flood of clients from flooding the log: a message gets a few lines, and then their count.
 * Each level has its own quota, so that lines which the log's level hides cannot crowd out a warning.
 */
export function rateLimitedLog(log: Logger): Logger {
  const limited = (level: LogLevel): Logger[LogLevel] => {
    const limiter = new LogLimiter(TRAFFIC_QUOTA, (message, repeats) =>
      log[level]({ repeats }, message),
    );
    return (fields, message) => {
      if (limiter.allows(message)) log[level](fields, message);
    };
  };
  return {
    debug: limited('debug'),
    info: limited('info'),
    warn: limited('warn'),
    error: limited('error'),
  };
}
