export interface StopSignals {
  /** The first SIGTERM, SIGINT or SIGHUP starts a drain. */
  first: Promise<NodeJS.Signals>;
  /** The second resets the open connections and exits. */
  second: Promise<NodeJS.Signals>;
}

/** A third signal ends the process at once. */
export function stopSignals(): StopSignals {
  const waiting: ((signal: NodeJS.Signals) => void)[] = [];
  const next = (): Promise<NodeJS.Signals> => new Promise((resolve) => waiting.push(resolve));
  for (const signal of ['SIGTERM', 'SIGINT', 'SIGHUP'] as const) {
    process.on(signal, () => (waiting.shift() ?? process.exit(0))(signal));
  }
  return { first: next(), second: next() };
}
