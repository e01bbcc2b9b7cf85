import type { Finding } from '../../model/report.ts';
import { groupBy } from '../../util/collections.ts';
import { findingLines } from './findings.ts';
import { count, type Paint } from './layout.ts';

const MAX_SUBJECTS_NAMED = 4;
const SEVERITIES: Finding['severity'][] = ['error', 'warning', 'note'];

export interface FindingAbout {
  finding: Finding;
  subject?: string;
}

export function about(findings: Finding[], subject?: string): FindingAbout[] {
  return findings.map((finding) => ({ finding, subject }));
}

export function subjectText(subjects: string[]): string | undefined {
  const named = subjects.slice(0, MAX_SUBJECTS_NAMED).join(', ');
  const others = subjects.length - MAX_SUBJECTS_NAMED;
  return others > 0 ? `${named} and ${count(others, 'other')}` : named || undefined;
}

/**
 * The lines of each finding, errors first. A finding that several subjects share is printed once.
 */
export function findingGroups(all: FindingAbout[], paint: Paint): string[][] {
  const groups = [...groupBy(all, ({ finding }) => JSON.stringify(finding)).values()];
  return SEVERITIES.flatMap((severity) =>
    groups
      .filter(([{ finding }]) => finding.severity === severity)
      .map((group) => {
        const subject = subjectText(group.flatMap((each) => each.subject ?? []));
        return findingLines(group[0].finding, { subject }, paint);
      }),
  );
}
