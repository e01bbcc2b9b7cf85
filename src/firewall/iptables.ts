import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { Family } from '../model/address.ts';
import { codeOf } from '../util/errors.ts';
import { isAnswer, isProgram, run, type ExecOptions } from './program.ts';

/**
 * iptables-nft and iptables-legacy each have rules of their own, and the kernel applies both sets.
 */
export type Variant = 'nft' | 'legacy';
type Table = 'nat' | 'mangle' | 'filter';

/** In order of preference. */
const VARIANTS: readonly Variant[] = ['nft', 'legacy'];
const WAIT_FOR_LOCK = ['-w', '5'];

export const COMMAND: Record<Family, string> = { IPv4: 'iptables', IPv6: 'ip6tables' };
const LEGACY_TABLES: Record<Family, string> = { IPv4: 'ip_tables_names', IPv6: 'ip6_tables_names' };

/** Runs one variant of iptables or ip6tables, and its iptables-restore. */
export class Iptables {
  readonly variant: Variant;
  readonly #family: Family;
  readonly #path: string;
  readonly #execOptions: ExecOptions;

  constructor(execOptions: ExecOptions, family: Family, variant: Variant, path: string) {
    this.variant = variant;
    this.#family = family;
    this.#path = path;
    this.#execOptions = execOptions;
  }

  /** The rules of a table or of one chain, as `iptables -S` prints them. Creates nothing. */
  async list(table: Table, chain?: string): Promise<string> {
    if (this.variant === 'legacy' && !(await this.#isLoaded(table))) return '';
    const args = [...WAIT_FOR_LOCK, '-t', table, '-S', ...(chain === undefined ? [] : [chain])];
    return run(this.#execOptions, this.#path, args);
  }

  /** Like `list`, for a chain that need not exist. */
  async listIfPresent(table: Table, chain: string): Promise<string> {
    try {
      return await this.list(table, chain);
    } catch (error) {
      if (isAnswer(error, /No chain|does not exist/)) return '';
      if (
        isAnswer(error, /v1\.8\.[0-9] .*is incompatible/) &&
        (await this.#isMissing(table, chain))
      )
        return '';
      throw error;
    }
  }

  async restore(input: string, ...flags: string[]): Promise<void> {
    const args = [...WAIT_FOR_LOCK, '--noflush', ...flags];
    await run(this.#execOptions, `${this.#path}-restore`, args, input);
  }

  /**
   * Up to 1.8.9, iptables-nft calls a chain incompatible both when it is missing and when it has a
   * rule that only a newer release can read. Looking for a rule in it tells the two apart.
   */
  #isMissing(table: Table, chain: string): Promise<boolean> {
    return run(this.#execOptions, this.#path, ['-t', table, '-C', chain]).then(
      () => false,
      (error: unknown) => isAnswer(error, /Bad rule|No chain/),
    );
  }

  /** iptables-legacy loads a table's kernel module just by listing it, so check /proc/net first. */
  async #isLoaded(table: Table): Promise<boolean> {
    try {
      const names = await readFile(
        join(this.#execOptions.procNet, LEGACY_TABLES[this.#family]),
        'utf8',
      );
      return names.split('\n').includes(table);
    } catch (error) {
      if (codeOf(error) === 'ENOENT') return false;
      throw error;
    }
  }
}

/**
 * The variants in the first folder that has any, so that two releases of iptables are never mixed.
 */
export async function findIptables(execOptions: ExecOptions, family: Family): Promise<Iptables[]> {
  for (const folder of execOptions.folders) {
    const plain = join(folder, COMMAND[family]);
    const paths = new Map<Variant, string>();
    for (const variant of VARIANTS) {
      if (isProgram(`${plain}-${variant}`)) paths.set(variant, `${plain}-${variant}`);
    }
    if (paths.size < VARIANTS.length && isProgram(plain)) {
      const version = await run(execOptions, plain, ['--version']);
      const variant = version.includes('nf_tables') ? 'nft' : 'legacy';
      paths.set(variant, paths.get(variant) ?? plain);
    }
    if (paths.size === 0) continue;
    return VARIANTS.flatMap((variant) => {
      const path = paths.get(variant);
      return path === undefined ? [] : [new Iptables(execOptions, family, variant, path)];
    });
  }
  return [];
}
