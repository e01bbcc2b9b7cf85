export type LogLevel = 'debug' | 'info' | 'warn' | 'error';

export type LogFields = Record<string, unknown>;

/** The part of pino that the program uses. */
export type Logger = Record<LogLevel, (fields: LogFields, message: string) => void>;
