// Policy routing for the return rules: an `ip rule` that matches our fwmark, and a `local` route
// that delivers those packets to this host, whatever their destination. Other releases read this
// format too: see docs/formats.md before any change.
import { readdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { Family } from '../model/address.ts';
import { markOf } from './mark-rule.ts';
import { findProgram, isAnswer, run, type ExecOptions } from './program.ts';

/** The `protocol` that tags our rules and routes. No routing daemon is known to use this number. */
const PROTOCOL = 83;
/** Each mark bit has its own table, from this one up. */
const FIRST_TABLE = 8300;
/** Ahead of the rules of VPNs and pod networks, which would send the packet on to the client. */
const PRIORITY = 83;
const MAIN_TABLE = 254;

/** What `ip -json -Numeric` prints of a rule or a route, as far as ours use it. */
interface IpJson {
  priority?: number;
  fwmark?: string;
  fwmask?: string;
  iif?: string;
  table?: string;
  protocol?: string;
}

// An entry is a rule or a route, written as the arguments of `ip` without `add` or `delete`.

function routeEntry(table: number): string {
  return `route local default dev lo table ${table} protocol ${PROTOCOL}`;
}

function ruleEntry(priority: number, mark: string, table: number, iif?: string): string {
  const selector = `${iif === undefined ? '' : `iif ${iif} `}fwmark ${mark}`;
  return `rule priority ${priority} ${selector} lookup ${table} protocol ${PROTOCOL}`;
}

/** In the order to add them. */
function entriesFor(bit: number, validatesMark: boolean): string[] {
  const table = FIRST_TABLE + bit;
  // With src_valid_mark=1, the kernel's reverse path check looks up the pod's address with our
  // fwmark. Our table would call that address local, and the packet would be dropped as a martian.
  // That lookup has `iif lo`, which a real reply never has, so this rule sends it to the main
  // table.
  const exemption = ruleEntry(PRIORITY - 1, markOf(bit), MAIN_TABLE, 'lo');
  return [
    routeEntry(table),
    ...(validatesMark ? [exemption] : []),
    ruleEntry(PRIORITY, markOf(bit), table),
  ];
}

/** Whether src_valid_mark is set for any interface, as Tailscale and wg-quick do for all. */
async function validatesMarks(): Promise<boolean> {
  const folder = '/proc/sys/net/ipv4/conf';
  for (const name of await readdir(folder)) {
    // An interface may be deleted after it was listed.
    const value = await readFile(join(folder, name, 'src_valid_mark'), 'utf8').catch(() => '0');
    if (Number(value) !== 0) return true;
  }
  return false;
}

/** Reads and changes one IP family's entries. Instances with the same fwmark bit share theirs. */
export class Routing {
  readonly #execOptions: ExecOptions;
  readonly #family: Family;
  readonly #path: string;
  #present: string[] = [];

  private constructor(execOptions: ExecOptions, family: Family, path: string) {
    this.#execOptions = execOptions;
    this.#family = family;
    this.#path = path;
  }

  /** Undefined if `ip` is not installed. */
  static async read(execOptions: ExecOptions, family: Family): Promise<Routing | undefined> {
    const path = findProgram(execOptions, 'ip');
    if (path === undefined) return undefined;
    const routing = new Routing(execOptions, family, path);
    const rules = await routing.#list('rule show');
    const routes = await routing.#list(`route show table all type local protocol ${PROTOCOL}`);
    routing.#present = [
      ...routes.map(({ table }) => routeEntry(Number(table))),
      ...rules
        .filter(({ protocol }) => Number(protocol) === PROTOCOL)
        .map(({ priority = 0, fwmark, fwmask, table, iif }) =>
          ruleEntry(priority, `${fwmark}/${fwmask}`, Number(table), iif),
        ),
    ];
    return routing;
  }

  /** How many entries there were when it was read. */
  get size(): number {
    return this.#present.length;
  }

  /** The entries that these mark bits need. */
  async entriesFor(bits: number[]): Promise<string[]> {
    const validates = this.#family === 'IPv4' && bits.length > 0 && (await validatesMarks());
    return [...new Set(bits)].flatMap((bit) => entriesFor(bit, validates));
  }

  /** Adds those that are missing, and returns whether there were any. */
  add(wanted: string[]): Promise<boolean> {
    const missing = wanted.filter((entry) => !this.#present.includes(entry));
    return this.#change('add', missing);
  }

  /** Deletes all our other entries, and returns whether there were any. */
  keepOnly(wanted: string[]): Promise<boolean> {
    const surplus = this.#present.filter((entry) => !wanted.includes(entry));
    return this.#change('delete', surplus.toReversed());
  }

  async #change(verb: string, entries: string[]): Promise<boolean> {
    for (const entry of entries) {
      await this.#ip(entry.replace(' ', ` ${verb} `)).catch((error: unknown) => {
        // EEXIST, ENOENT or ESRCH: another instance has just made the same change.
        if (!isAnswer(error, /File exists|No such (?:file|process)/)) throw error;
      });
    }
    return entries.length > 0;
  }

  async #list(command: string): Promise<IpJson[]> {
    return JSON.parse((await this.#ip(`-json -Numeric ${command}`)) || '[]') as IpJson[];
  }

  #ip(command: string): Promise<string> {
    const family = this.#family === 'IPv4' ? '-4' : '-6';
    return run(this.#execOptions, this.#path, [family, ...command.split(' ')]);
  }
}
