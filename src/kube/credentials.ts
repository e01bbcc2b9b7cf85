import { X509Certificate } from 'node:crypto';
import { validateHeaderValue } from 'node:http';
import type { RequestOptions } from 'node:https';
import { createSecureContext } from 'node:tls';
import { isDeepStrictEqual } from 'node:util';
import { InputError, messageOf } from '../util/errors.ts';
import type { JsonObject } from '../util/json.ts';
import { quote } from '../util/text.ts';
import { CredentialsError, oneLine } from './errors.ts';
import { type IssuedCredential, runPlugin } from './exec-plugin.ts';
import { readInputBytes, readInputFile } from './input-file.ts';
import type { Target } from './kubeconfig.ts';
import { readIdToken } from './oidc.ts';

/** How long the kubeconfig, and its token and certificate files, are cached. */
const REREAD_MS = 30_000;
const MAX_AUTHORITY_MIB = 16;

/** All that it takes to call the API server. Plain data, so it can be posted to another thread. */
export interface Credentials {
  /** With no trailing slash. It may have a path. */
  server: string;
  tls: {
    ca?: string;
    cert?: string;
    key?: string;
    servername?: string;
    rejectUnauthorized: boolean;
  };
  headers: Record<string, string | string[]>;
  /** From the kubeconfig's `proxy-url`, or else the environment. */
  proxyUrl?: string;
}

async function applyTarget(target: Target, issued?: IssuedCredential): Promise<Credentials> {
  // Loaded here so that serving manifests does not pay for it.
  const { KubeConfig } = await import('@kubernetes/client-node/dist/config.js');
  const { cluster, tokenFile, impersonation } = target;
  const fileToken = tokenFile && (await readInputFile(tokenFile, 1)).trim();
  const config = new KubeConfig();
  const token = fileToken || (target.user.token ?? issued?.token);
  // client-node also makes an agent, which we do not use. These settings keep that from failing.
  const direct = { ...cluster, proxyUrl: undefined, skipTLSVerify: true };
  config.loadFromClusterAndUser(direct, { ...target.user, token });
  const options: RequestOptions = { cert: issued?.cert, key: issued?.key };
  await config.applyToHTTPSOptions(options);

  const headers = { ...(options.headers as Credentials['headers']), ...impersonation };
  if (options.auth) headers.Authorization = `Basic ${Buffer.from(options.auth).toString('base64')}`;
  const [ca, cert, key] = [options.ca, options.cert, options.key].map((pem) =>
    (pem as Buffer | string | undefined)?.toString(),
  );
  const { server, proxyUrl, tlsServerName: servername } = cluster;
  const tls = { ca, cert, key, servername, rejectUnauthorized: !cluster.skipTLSVerify };
  return { server, tls, headers, proxyUrl };
}

function check(what: string, attempt: () => unknown): void {
  try {
    attempt();
  } catch (error) {
    throw new Error(`${what} cannot be used (${messageOf(error)})`, { cause: error });
  }
}

/** Finds now what would otherwise fail every request with an obscure message. */
function validate({ tls: { ca, cert, key }, headers }: Credentials): void {
  if (ca !== undefined) check('the certificate authority', () => new X509Certificate(ca));
  if ((cert === undefined) !== (key === undefined)) {
    throw new Error('a client certificate and its key must be given together');
  }
  if (cert !== undefined) {
    check('the client certificate or key', () => createSecureContext({ cert, key }));
  }
  for (const [name, value] of Object.entries(headers)) {
    const what = name === 'Authorization' ? 'the token' : `the value for ${name}`;
    check(what, () => validateHeaderValue(name, String(value)));
  }
}

async function credentialsOf(target: Target, issued?: IssuedCredential): Promise<Credentials> {
  try {
    const credentials = await applyTarget(target, issued);
    validate(credentials);
    return credentials;
  } catch (error) {
    const place = `${target.definedIn}: context ${quote(target.context)}`;
    throw new InputError(oneLine(`${place}: ${messageOf(error)}`));
  }
}

async function clusterInfoOf({ clusterInfo, cluster }: Target): Promise<JsonObject | undefined> {
  if (cluster.caFile === undefined) return clusterInfo;
  const pem = await readInputBytes(cluster.caFile, MAX_AUTHORITY_MIB);
  return { ...clusterInfo, 'certificate-authority-data': pem.toString('base64') };
}

/** Keeps the credentials current. While they do not change, `get` gives the same object. */
export class CredentialStore {
  /** The `exec` of the plugin that `get` is waiting for. */
  runningPlugin: JsonObject | undefined;
  readonly #readTarget: () => Promise<Target>;
  #target: Target;
  #credentials: Credentials;
  /** A copy, because client-node writes an auth-provider's renewed token into the user. */
  #user: Target['user'];
  #issued: IssuedCredential | undefined;
  #freshUntil = 0;
  #refreshing: Promise<Credentials> | undefined;

  private constructor(readTarget: () => Promise<Target>, target: Target, credentials: Credentials) {
    this.#readTarget = readTarget;
    this.#target = target;
    this.#credentials = credentials;
    this.#user = structuredClone(target.user);
  }

  /** Rejects with an `InputError` if the files are bad. Runs no plugin yet. */
  static async open(readTarget: () => Promise<Target>): Promise<CredentialStore> {
    const target = await readTarget();
    const user = { ...target.user, authProvider: undefined };
    return new CredentialStore(readTarget, target, await credentialsOf({ ...target, user }));
  }

  get target(): Target {
    return this.#target;
  }

  /** In PEM, as last read. */
  get certificateAuthority(): string | undefined {
    return this.#credentials.tls.ca;
  }

  get(): Promise<Credentials> {
    if (performance.now() < this.#freshUntil) return Promise.resolve(this.#credentials);
    this.#refreshing ??= this.#refresh()
      .catch((error: unknown) => {
        throw new CredentialsError(messageOf(error));
      })
      .finally(() => (this.#refreshing = undefined));
    return this.#refreshing;
  }

  /** Reads the files again before the next request. */
  invalidate(): void {
    this.#freshUntil = 0;
  }

  /** After a 401: reads the files again, and also runs the credential plugin again. */
  reject(credentials: Credentials): void {
    if (credentials !== this.#credentials) return;
    this.#issued = undefined;
    this.invalidate();
  }

  async #refresh(): Promise<Credentials> {
    // If the kubeconfig is being rewritten, or is gone, what it last said still holds.
    const target = await this.#readTarget().catch(() => this.#target);
    const changed = !isDeepStrictEqual(target, this.#target);
    if (changed || performance.now() >= (this.#issued?.expiresAt ?? 0)) this.#issued = undefined;
    if (changed) this.#user = structuredClone(target.user);
    this.#target = target;
    this.#issued ??= await this.#issue(target);

    const credentials = await credentialsOf({ ...target, user: this.#user }, this.#issued);
    if (!isDeepStrictEqual(credentials, this.#credentials)) this.#credentials = credentials;
    this.#freshUntil = Math.min(performance.now() + REREAD_MS, this.#issued?.expiresAt ?? Infinity);
    return this.#credentials;
  }

  /** As in kubectl, the plugin is not run if the kubeconfig itself has a credential. */
  async #issue(target: Target): Promise<IssuedCredential | undefined> {
    const { user, tokenFile, exec, oidc } = target;
    if (user.token ?? tokenFile ?? user.username) return undefined;
    if (oidc !== undefined) return readIdToken(oidc);
    if (exec === undefined || (user.certData ?? user.certFile)) return undefined;
    const cluster = exec.provideClusterInfo === true ? await clusterInfoOf(target) : undefined;
    this.runningPlugin = exec;
    return runPlugin(exec, cluster).finally(() => (this.runningPlugin = undefined));
  }
}
