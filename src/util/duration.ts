const UNIT_MS: Record<string, number> = { ms: 1, s: 1000, m: 60_000, h: 3_600_000 };

/** Node's timers overflow after 24.8 days. */
const LONGEST_MS = 24 * 24 * 3_600_000;

/** Reads `500ms`, `30s`, `2m`, `1.5h` or `1m30s` as whole milliseconds, up to 24 days. */
export function parseDuration(text: string): number | undefined {
  const trimmed = text.trim();
  if (!/^(?:\d{1,10}(?:\.\d{1,9})?(?:ms|s|m|h)){1,4}$/.test(trimmed)) return undefined;
  let total = 0;
  for (const [, amount, unit = ''] of trimmed.matchAll(/([\d.]+)([a-z]+)/g)) {
    total += Number(amount) * (UNIT_MS[unit] ?? 0);
  }
  return total <= LONGEST_MS ? Math.round(total) : undefined;
}
