const QUOTE_LIMIT = 80;

/** Spells out control and direction characters, so that text cannot add a line or an escape. */
export function printable(text: string): string {
  return text.replace(
    /[\p{Cc}\u2028\u2029\u202a-\u202e\u2066-\u2069]/gu,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}

/** A user's value as it appears in a message: quoted, short and on one line. */
export function quote(text: string): string {
  const short = text.length > QUOTE_LIMIT ? `${text.slice(0, QUOTE_LIMIT)}...` : text;
  return printable(JSON.stringify(short));
}

/** Orders by code unit, the same in every locale. */
export function compareText(a: string, b: string): number {
  return a < b ? -1 : Number(a > b);
}

/** A list for a message, as in `a, b, c, d and 7 more`. */
export function abbreviate(items: readonly string[], shown = 4): string {
  const more = items.length - shown;
  return `${items.slice(0, shown).join(', ')}${more > 0 ? ` and ${more} more` : ''}`;
}
