import { existsSync, readdirSync } from 'node:fs';
import { resolve } from 'node:path';
import type { Finding, Report, ServiceReport } from '../../src/model/report.ts';
import { nameOf } from '../../src/model/object-name.ts';
import { type Core, CORE_SETTINGS, PROJECT_CORE } from './cores.ts';
import { type HttpAnswer, httpGet } from './http.ts';
import type { Network } from './network.ts';
import { freePort } from './ports.ts';
import { Program, type ProgramOptions, type Result, run } from './programs.ts';

/** npm runs every script from the package's root. */
export const MAIN = resolve('dist/main.js');

export interface SvclbOptions extends ProgramOptions {
  /** Another build to run than dist/main.js. */
  main?: string;
  /** Node's own flags, such as `--require`. */
  nodeArgs?: string[];
  /** A command that execs svclb, such as `setpriv`. */
  wrapper?: string[];
  /** By default, that of the vitest project. */
  core?: Core;
}

function settingsOf({ core = PROJECT_CORE }: SvclbOptions): SvclbOptions {
  return core === undefined ? {} : CORE_SETTINGS[core];
}

function commandOf(args: string[], options: SvclbOptions): string[] {
  if (!existsSync(MAIN)) throw new Error(`${MAIN} is missing. To get it: npm run build`);
  const { wrapper = [], nodeArgs = [], main = MAIN } = options;
  const { nodeArgs: coreArgs = [] } = settingsOf(options);
  return [...wrapper, process.execPath, ...coreArgs, ...nodeArgs, main, ...args];
}

/** Keeps the developer's own settings and cluster away from the command. */
function isolated(options: SvclbOptions): SvclbOptions {
  const inherited = Object.keys(process.env).filter((name) => /^(SVCLB_|KUBERNETES_)/.test(name));
  const unset = Object.fromEntries(inherited.map((name) => [name, undefined]));
  const nowhere = { HOME: '/nonexistent', KUBECONFIG: undefined, NODE_EXTRA_CA_CERTS: undefined };
  return { ...options, env: { ...unset, ...nowhere, ...settingsOf(options).env, ...options.env } };
}

/** Runs the built command to its end. */
export function runSvclb(args: string[], options: SvclbOptions = {}): Promise<Result> {
  return run(commandOf(args, options), isolated(options));
}

/** Starts the built command with exactly these arguments, and waits for nothing. */
export function spawnSvclb(args: string[], options: SvclbOptions = {}): Program {
  return new Program(commandOf(args, options), isolated(options));
}

/** A running `svclb run`. */
export class Svclb extends Program {
  readonly adminPort: number;
  /** The value of `--admin`. */
  readonly admin: string;
  readonly #on?: Network;
  readonly #core?: Core;

  constructor(flags: string[], adminPort: number, options: SvclbOptions) {
    const admin = `127.0.0.1:${adminPort}`;
    super(commandOf(['run', '--admin', admin, ...flags], options), isolated(options));
    this.adminPort = adminPort;
    this.admin = admin;
    this.#on = options.on;
    this.#core = options.core ?? PROJECT_CORE;
  }

  /** Rejects if another core runs than the one that was asked for. */
  async ready(): Promise<void> {
    const isReady = async (): Promise<boolean> => (await this.get('/readyz')).status === 200;
    await this.waitFor('svclb to be ready', isReady, 60_000);
    const core = this.#core;
    if (core !== undefined && (await this.metric('svclb_build_info', { core })) !== 1) {
      throw new Error(`svclb does not run the ${core} core\n${this.output.slice(-4000)}`);
    }
  }

  get(path: string): Promise<HttpAnswer> {
    return httpGet(this.adminPort, path, this.#on);
  }

  async report(): Promise<Report> {
    return JSON.parse((await this.get('/status')).body);
  }

  /** `name` is `namespace/name`, or a name in `default`. */
  async service(name: string): Promise<ServiceReport | undefined> {
    const wanted = name.includes('/') ? name : `default/${name}`;
    return (await this.report()).services.find((service) => nameOf(service) === wanted);
  }

  /** The findings of a Service and of its ports. */
  async findings(name: string): Promise<Finding[]> {
    const service = await this.service(name);
    return service ? [service, ...service.ports].flatMap((part) => part.findings) : [];
  }

  /** The message of the Service's finding with this code, or an empty text if it has none. */
  async reason(name: string, code: string): Promise<string> {
    return (await this.findings(name)).find((finding) => finding.code === code)?.message ?? '';
  }

  /** The sum of the metric's series that have these labels. */
  async metric(name: string, labels: Record<string, string | number> = {}): Promise<number> {
    const pairs = Object.entries(labels).map(([label, value]) => `${label}="${value}"`);
    return (await this.get('/metrics')).body
      .split('\n')
      .filter((line) => line.split(/[{ ]/, 1)[0] === name)
      .filter((line) => pairs.every((pair) => line.includes(pair)))
      .reduce((sum, line) => sum + Number(line.slice(line.lastIndexOf(' '))), 0);
  }

  /** The JSON log lines so far. */
  logs(): Record<string, any>[] {
    const lines = this.output.split('\n').filter((line) => /^\{.*\}$/.test(line));
    return lines.map((line) => JSON.parse(line));
  }

  /** Open descriptors. Needs Linux. */
  descriptors(): number {
    return readdirSync(`/proc/${this.pid}/fd`).length;
  }
}

/** Starts `svclb run` with a free admin port and, unless `ready` is false, waits for `/readyz`. */
export async function startSvclb(
  flags: string[],
  options: SvclbOptions & { ready?: boolean } = {},
): Promise<Svclb> {
  const svclb = new Svclb(flags, await freePort(), options);
  if (options.ready !== false) await svclb.ready();
  return svclb;
}
