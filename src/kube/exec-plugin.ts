import { spawn } from 'node:child_process';
import { isatty } from 'node:tty';
import { DeadlineError, withDeadline } from '../timing/deadline.ts';
import { codeOf, messageOf } from '../util/errors.ts';
import { type JsonObject, listOr, objectOr, parseJson, textOr } from '../util/json.ts';
import { quote } from '../util/text.ts';
import { CredentialsError, oneLine } from './errors.ts';

// client-node runs a plugin with no time limit and without KUBERNETES_EXEC_INFO, which some need.

/** Long enough for a login in a browser. */
const PLUGIN_TIMEOUT_MS = 120_000;
/** A browser that the plugin started may hold its pipes open after it has exited. */
const LAST_OUTPUT_MS = 250;
const MAX_OUTPUT_CHARACTERS = 2 ** 20;
const QUOTED_CHARACTERS = 300;

export interface IssuedCredential {
  token?: string;
  cert?: string;
  key?: string;
  /** On the monotonic clock. */
  expiresAt: number;
}

export function pluginError(exec: JsonObject, cause: string): CredentialsError {
  return new CredentialsError(`the credential plugin ${quote(String(exec.command))} ${cause}`);
}

function environmentOf(exec: JsonObject, spec: JsonObject): NodeJS.ProcessEnv {
  const env = { ...process.env };
  for (const { name, value } of listOr(exec.env).map(objectOr)) env[String(name)] = String(value);
  const { apiVersion } = exec;
  env.KUBERNETES_EXEC_INFO = JSON.stringify({ apiVersion, kind: 'ExecCredential', spec });
  return env;
}

function readCredential(output: string): IssuedCredential | undefined {
  const status = objectOr(objectOr(parseJson(output)).status);
  const lifetime = Date.parse(textOr(status.expirationTimestamp) ?? '') - Date.now();
  const credential = {
    token: textOr(status.token),
    cert: textOr(status.clientCertificateData),
    key: textOr(status.clientKeyData),
    expiresAt: Number.isNaN(lifetime) ? Infinity : performance.now() + lifetime,
  };
  return (credential.token ?? credential.cert) ? credential : undefined;
}

function forwardToStderr(text: string): void {
  // Without a listener, EPIPE on a closed stderr would end the process.
  if (process.stderr.listenerCount('error') === 0) process.stderr.on('error', () => {});
  process.stderr.write(text);
}

function spawnPlugin(
  exec: JsonObject,
  cluster: JsonObject | undefined,
  signal: AbortSignal,
): Promise<IssuedCredential> {
  const interactive = exec.interactiveMode !== 'Never' && isatty(0);
  if (exec.interactiveMode === 'Always' && !interactive) {
    return Promise.reject(pluginError(exec, 'needs a terminal on stdin (interactiveMode: Always)'));
  }
  return new Promise((resolve, reject) => {
    const child = spawn(String(exec.command), listOr(exec.args).map(String), {
      env: environmentOf(exec, { interactive, cluster }),
      stdio: [interactive ? 'inherit' : 'ignore', 'pipe', 'pipe'],
    });
    let [stdout, stderr] = ['', ''];
    child.stdout.setEncoding('utf8').on('data', (text: string) => {
      if (stdout.length < MAX_OUTPUT_CHARACTERS) stdout += text;
    });
    child.stderr.setEncoding('utf8').on('data', (text: string) => {
      if (stderr.length >= MAX_OUTPUT_CHARACTERS) return;
      stderr += text;
      forwardToStderr(text);
    });

    const kill = (): void => void child.kill('SIGKILL');
    const finish = (result: IssuedCredential | string): void => {
      process.off('exit', kill);
      if (typeof result === 'string') reject(pluginError(exec, result));
      else resolve(result);
    };
    const ended = (): void => {
      const credential = child.exitCode === 0 ? readCredential(stdout) : undefined;
      const stderrTail = oneLine(stderr.trimEnd().slice(-QUOTED_CHARACTERS)) || 'no message';
      finish(credential ?? `gave no credential: ${stderrTail}; try it with kubectl`);
    };
    signal.addEventListener('abort', kill);
    process.once('exit', kill);
    child.once('close', ended).once('exit', () => setTimeout(ended, LAST_OUTPUT_MS));
    child.on('error', (error) =>
      finish(
        codeOf(error) === 'ENOENT'
          ? `was not found; ${oneLine(textOr(exec.installHint) ?? 'install it on PATH')}`
          : `cannot be run: ${oneLine(messageOf(error))}`,
      ),
    );
  });
}

/**
 * Runs the kubeconfig's credential plugin. As under kubectl, the user sees its stderr, where it
 * asks for a login, and it may read the terminal. `cluster` is for `provideClusterInfo`.
 */
export async function runPlugin(
  exec: JsonObject,
  cluster?: JsonObject,
  timeoutMs = PLUGIN_TIMEOUT_MS,
): Promise<IssuedCredential> {
  try {
    return await withDeadline((signal) => spawnPlugin(exec, cluster, signal), { timeoutMs });
  } catch (error) {
    if (!(error instanceof DeadlineError)) throw error;
    throw pluginError(exec, `did not finish in ${timeoutMs / 1000} s; log in with kubectl first`);
  }
}
