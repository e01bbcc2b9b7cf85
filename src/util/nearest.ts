/** Longer than any name in Kubernetes. Folding a huge text would take seconds. */
const LONGEST_TYPO = 512;

/** The fewest insertions, deletions, substitutions and swaps of neighbours that turn `a` into `b`. */
function editDistance(a: string, b: string): number {
  let older: number[] = [];
  let above = Array.from({ length: b.length + 1 }, (_, column) => column);
  for (let i = 1; i <= a.length; i++) {
    const row = [i];
    for (let j = 1; j <= b.length; j++) {
      const swapped = a[i - 1] === b[j - 2] && a[i - 2] === b[j - 1];
      row[j] = Math.min(
        (above[j] ?? Infinity) + 1,
        (row[j - 1] ?? Infinity) + 1,
        (above[j - 1] ?? Infinity) + Number(a[i - 1] !== b[j - 1]),
        swapped ? (older[j - 2] ?? Infinity) + 1 : Infinity,
      );
    }
    [older, above] = [above, row];
  }
  return above[b.length] ?? Infinity;
}

function fold(name: string): string {
  return name
    .normalize('NFKC')
    .toLowerCase()
    .replace(/[-_\s]/g, '');
}

/** The name that was probably meant, if one is close. Case, dashes and underscores do not count. */
export function nearest(typed: string, names: Iterable<string>): string | undefined {
  if (typed.length > LONGEST_TYPO) return undefined;
  const folded = fold(typed);
  let best: string | undefined;
  let bound = Math.min(3, Math.max(1, Math.floor(folded.length / 4))) + 1;
  for (const name of names) {
    const candidate = fold(name);
    if (Math.abs(candidate.length - folded.length) >= bound) continue;
    const distance = editDistance(folded, candidate);
    if (distance < bound) [best, bound] = [name, distance];
  }
  return best;
}
