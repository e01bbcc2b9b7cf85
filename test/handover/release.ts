import { spawnSync } from 'node:child_process';
import { symlinkSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { exec, type SvclbOptions, tempDir } from '../support/index.ts';

/** The last release. Only an update from it is promised to cut nothing. */
export const RELEASE = { version: '0.1.0', commit: '7bc56d9ef30267f371f2217501108c99f857ae95' };

/** False in a shallow clone, and outside git. */
export const HAS_RELEASE = spawnSync('git', ['cat-file', '-e', RELEASE.commit]).status === 0;

/** Builds it with this checkout's packages, and returns its folder. */
export async function checkOutRelease(): Promise<string> {
  const folder = tempDir();
  const archive = join(folder, 'release.tar');
  await exec(['git', 'archive', '--output', archive, RELEASE.commit]);
  await exec(['tar', '-xf', archive], { cwd: folder });
  symlinkSync(resolve('node_modules'), join(folder, 'node_modules'));
  await exec([process.execPath, '.config/build.js'], { cwd: folder });
  return folder;
}

/** The options that start the release in place of our build. */
export async function buildRelease(): Promise<SvclbOptions> {
  return { main: join(await checkOutRelease(), 'dist/main.js') };
}
