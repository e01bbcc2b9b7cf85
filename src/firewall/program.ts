// Finds and runs the host's iptables, ip, nft and conntrack programs.
import { spawn } from 'node:child_process';
import { accessSync, constants } from 'node:fs';
import { basename, delimiter, isAbsolute, join } from 'node:path';
import { DeadlineError, withDeadline } from '../timing/deadline.ts';
import { printable } from '../util/text.ts';

const SBIN = ['/usr/local/sbin', '/usr/sbin', '/sbin'];
const TIMEOUT_MS = 10_000;
const OUTPUT_LIMIT = 32 * 1024 * 1024;
const ERROR_TEXT_LIMIT = 300;

/** Where the firewall's programs are, and how long they may run. */
export interface ExecOptions {
  folders: string[];
  /** Where the kernel lists the legacy tables that are loaded. */
  procNet: string;
  timeoutMs: number;
  signal?: AbortSignal;
}

export function hostExecOptions(): ExecOptions {
  const path = (process.env.PATH ?? '').split(delimiter).filter((folder) => isAbsolute(folder));
  return { folders: [...path, ...SBIN], procNet: '/proc/net', timeoutMs: TIMEOUT_MS };
}

export function isProgram(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return true;
  } catch {
    return false;
  }
}

export function findProgram(execOptions: ExecOptions, name: string): string | undefined {
  return execOptions.folders.map((folder) => join(folder, name)).find(isProgram);
}

/** Why a program gave no result. `exited`: it ran to its end, and reported a failure. */
export class ProgramError extends Error {
  readonly program: string;
  readonly kind: 'missing' | 'timed-out' | 'exited' | 'other';
  /** Empty unless it `exited`. Nothing else tells such failures apart. */
  readonly stderr: string;

  /** `what` follows the program's name in the message. */
  constructor(program: string, kind: ProgramError['kind'], what: string, stderr = '') {
    super(`${program} ${what}`);
    this.program = program;
    this.kind = kind;
    this.stderr = stderr;
  }
}

export function notInstalled(program: string): ProgramError {
  return new ProgramError(program, 'missing', 'is not installed');
}

function exitError(program: string, status: number, output: string): ProgramError {
  const stderr = output
    .split('\n')
    .filter((line) => !/^(?:# Warning|Try `|\s*$)/.test(line))
    .join(' ')
    .slice(0, ERROR_TEXT_LIMIT);
  const cause = stderr === '' ? `exit status ${status}` : printable(stderr);
  return new ProgramError(program, 'exited', `failed: ${cause}`, stderr);
}

/**
 * Whether the program itself gave this answer. Any other failure, such as a crash or a time-out,
 * says nothing about the host's rules.
 */
export function isAnswer(error: unknown, answer: RegExp): boolean {
  return error instanceof ProgramError && answer.test(error.stderr);
}

/** The answers of iptables and nft on a kernel that lacks their backend or the IP family. */
export const NOT_IN_KERNEL =
  /(?:protocol|operation|family) not supported|(?:generation id|initialization failed): Invalid argument|table does not exist/i;

/** Runs a program with no shell, and resolves with its stdout. */
export async function run(
  execOptions: ExecOptions,
  path: string,
  args: string[],
  input = '',
): Promise<string> {
  const { signal, timeoutMs } = execOptions;
  const name = basename(path);
  signal?.throwIfAborted();
  try {
    return await withDeadline((abort) => runUntilAborted(path, args, input, abort), {
      timeoutMs,
      signal,
    });
  } catch (error) {
    if (signal?.aborted && error === signal.reason) {
      throw new ProgramError(name, 'other', 'was stopped before it finished');
    }
    if (!(error instanceof DeadlineError)) throw error;
    throw new ProgramError(name, 'timed-out', `did not finish in ${timeoutMs / 1000}s`);
  }
}

/** On abort it sends SIGKILL, and does not wait: the program may be stuck in the kernel. */
function runUntilAborted(
  path: string,
  args: string[],
  input: string,
  signal: AbortSignal,
): Promise<string> {
  const name = basename(path);
  return new Promise((resolve, reject) => {
    // `detached` makes a process group, so that a wrapper script's children can be killed with it,
    // and the terminal's SIGINT does not reach it.
    const child = spawn(path, args, { detached: true, env: { ...process.env, LC_ALL: 'C' } });
    const output = { stdout: '', stderr: '' };

    const kill = (error: unknown): void => {
      killGroup(child.pid);
      for (const stream of child.stdio ?? []) stream?.destroy();
      child.unref();
      reject(error);
    };
    const giveUp = (why: string): void => kill(new ProgramError(name, 'other', why));
    signal.addEventListener('abort', () => kill(signal.reason));

    child.on('error', (error) => giveUp(`could not be started: ${error.message}`));
    // A child that could not be started may have no streams.
    if (child.pid === undefined) return;
    child.on('close', (status, killedBy) => {
      if (status === 0) resolve(output.stdout);
      else if (status === null)
        reject(new ProgramError(name, 'other', `was killed by ${killedBy}`));
      else reject(exitError(name, status, output.stderr));
    });
    for (const stream of ['stdout', 'stderr'] as const) {
      child[stream].setEncoding('utf8').on('data', (text: string) => {
        output[stream] += text;
        if (output[stream].length > OUTPUT_LIMIT) giveUp('printed too much');
      });
    }
    // Ignore EPIPE: if it exits without reading its input, its exit status says why.
    child.stdin.on('error', () => {}).end(input);
  });
}

function killGroup(pid: number | undefined): void {
  try {
    if (pid !== undefined) process.kill(-pid, 'SIGKILL');
  } catch {
    // ESRCH: it has already exited.
  }
}
