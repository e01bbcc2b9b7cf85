// Nodes keep an image whose tag they already have, so a version that is reused never reaches them.
import { readdirSync, readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { version } from '../../src/util/version.ts';
import { RELEASE } from '../handover/release.ts';

const read = (path: string): string => readFileSync(path, 'utf8');

test('the lockfile and the chart have the version of package.json', () => {
  const lockfile = JSON.parse(read('package-lock.json'));
  expect(lockfile).toMatchObject({ version, packages: { '': { version } } });
  expect(read('image/chart/Chart.yaml')).toContain(
    `\nversion: ${version}\nappVersion: ${version}\n`,
  );
});

test('so has each image and chart that the manifest, the Dockerfile and the docs name', () => {
  const pages = readdirSync('docs').filter((name) => name !== 'changelog.md');
  const files = [
    'README.md',
    'image/Dockerfile',
    'image/svclb.yaml',
    ...pages.map((name) => `docs/${name}`),
  ];
  const named = files.flatMap((file) => read(file).match(/(?<=svclb[:-])\d+\.\d+\.\d+/g) ?? []);
  expect(new Set(named)).toEqual(new Set([version]));
});

test("the version is above the last release's, and heads the changelog", () => {
  expect(version.localeCompare(RELEASE.version, 'en', { numeric: true })).toBeGreaterThan(0);
  const headings = read('docs/changelog.md').match(/^## .*/gm);
  expect(headings?.slice(0, 2)).toEqual([`## ${version}`, `## ${RELEASE.version}`]);
});
