import { existsSync } from 'node:fs';
import { homedir } from 'node:os';
import { delimiter, dirname, join, resolve } from 'node:path';
import type { Cluster, User } from '@kubernetes/client-node/dist/config_types.js';
import { CORE_SCHEMA, load, YAMLException } from 'js-yaml';
import { formatAddress, parsePort } from '../model/address.ts';
import { InputError, messageOf } from '../util/errors.ts';
import { isObject, type JsonObject, listOr, objectOr, textOr } from '../util/json.ts';
import { nearest } from '../util/nearest.ts';
import { printable, quote } from '../util/text.ts';
import { impersonationHeaders } from './impersonation.ts';
import { readInputFile } from './input-file.ts';
import { proxyFromEnvironment, readProxyUrl } from './proxy.ts';
import { hasTooManyLines, MAX_LINES_AND_ESCAPES } from './yaml-size.ts';

// client-node's own loader differs from kubectl's: it merges in the other order, fails on a
// missing file in KUBECONFIG, ignores `tokenFile` and falls back to localhost:8080.

export const SERVICE_ACCOUNT_DIR = '/var/run/secrets/kubernetes.io/serviceaccount';
const MAX_KUBECONFIG_MIB = 16;
const EXEC_EXTENSION = 'client.authentication.k8s.io/exec';

export interface ConfigChoice {
  kubeconfig?: string;
  context?: string;
  /** Default: the process's. */
  env?: NodeJS.ProcessEnv;
  serviceAccountDir?: string;
}

/** One context, with every path absolute. */
export interface Target {
  context: string;
  /** The context's, if it names one. */
  namespace?: string;
  /** The file or folder, for messages. */
  definedIn: string;
  cluster: Cluster;
  user: User;
  tokenFile?: string;
  exec?: JsonObject;
  /** What `provideClusterInfo` tells the plugin, apart from the content of a CA file. */
  clusterInfo?: JsonObject;
  /** The `config` of an `oidc` auth-provider. */
  oidc?: JsonObject;
  impersonation?: Record<string, string[]>;
}

interface ConfigFile {
  path: string;
  content: JsonObject;
}

function refuse(path: string, cause: string): never {
  throw new InputError(printable(`${path}: ${cause}`));
}

async function readConfigFile(path: string): Promise<ConfigFile> {
  const text = await readInputFile(path, MAX_KUBECONFIG_MIB);
  if (hasTooManyLines(text)) refuse(path, `has over ${MAX_LINES_AND_ESCAPES} lines and escapes`);
  let content: unknown;
  try {
    content = load(text, { schema: CORE_SCHEMA, json: true }) ?? {};
  } catch (error) {
    // The full message quotes the lines around the error, which may hold a private key.
    if (!(error instanceof YAMLException)) refuse(path, messageOf(error));
    refuse(error.mark ? `${path}:${error.mark.line + 1}` : path, error.reason);
  }
  if (!isObject(content) || (content.kind ?? 'Config') !== 'Config') {
    refuse(path, 'not a kubeconfig');
  }
  return { path, content };
}

function configPaths({ kubeconfig, env = process.env }: ConfigChoice): string[] {
  if (kubeconfig !== undefined) return [kubeconfig];
  const listed = (env.KUBECONFIG ?? '').split(delimiter).filter(Boolean);
  if (listed.length > 0) return listed.filter((path) => existsSync(path));
  return [join(env.HOME ?? homedir(), '.kube', 'config')].filter((path) => existsSync(path));
}

/** The first file that defines a name wins. */
function findEntry(files: ConfigFile[], kind: string, name: string): ConfigFile {
  const names: string[] = [];
  for (const { path, content } of files) {
    const entries = content[`${kind}s`] ?? [];
    if (!Array.isArray(entries)) refuse(path, `${kind}s must be a list`);
    for (const entry of entries.map(objectOr)) {
      if (entry.name === name) return { path, content: objectOr(entry[kind]) };
      names.push(textOr(entry.name) ?? '');
    }
  }
  const likely = nearest(name, names);
  const known = `it has ${names.slice(0, 8).map(quote).join(', ') || 'none'}`;
  const hint = likely === undefined ? known : `did you mean ${quote(likely)}?`;
  return refuse(pathList(files), `no ${kind} named ${quote(name)}; ${hint}`);
}

function pathList(files: ConfigFile[]): string {
  return files.map(({ path }) => path).join(delimiter);
}

function pathIn({ path, content }: ConfigFile, field: string): string | undefined {
  const value = textOr(content[field]);
  return value && resolve(dirname(path), value);
}

function readCluster(entry: ConfigFile, name: string): Cluster {
  const { path, content } = entry;
  const server = textOr(content.server) ?? refuse(path, `cluster ${quote(name)} has no server`);
  const url = server.includes('://') ? server : `https://${server}`;
  if (!/^https?:/.test(url) || !URL.canParse(url)) {
    refuse(path, `the server of cluster ${quote(name)} is not an HTTP(S) URL: ${quote(server)}`);
  }
  const proxy = textOr(content['proxy-url']);
  return {
    name,
    server: url.replace(/\/$/, ''),
    caData: textOr(content['certificate-authority-data']),
    caFile: pathIn(entry, 'certificate-authority'),
    skipTLSVerify: content['insecure-skip-tls-verify'] === true,
    tlsServerName: textOr(content['tls-server-name']),
    proxyUrl: proxy && readProxyUrl(proxy, printable(`${path}: proxy-url`)),
  };
}

/** As client-go writes it: a field that is not set is left out, except `config`. */
function readClusterInfo({ content }: ConfigFile): JsonObject {
  const extensions = listOr(content.extensions).map(objectOr);
  const fields = [
    'server',
    'tls-server-name',
    'insecure-skip-tls-verify',
    'certificate-authority-data',
    'proxy-url',
    'disable-compression',
  ].filter((field) => content[field]);
  return {
    ...Object.fromEntries(fields.map((field) => [field, content[field]])),
    config: extensions.find(({ name }) => name === EXEC_EXTENSION)?.extension ?? null,
  };
}

function readImpersonation({ path, content }: ConfigFile, name: string): Target['impersonation'] {
  try {
    return impersonationHeaders(content);
  } catch (error) {
    return refuse(path, `user ${quote(name)}: ${messageOf(error)}`);
  }
}

function readExec({ path, content }: ConfigFile): JsonObject | undefined {
  if (!isObject(content.exec)) return undefined;
  const command = textOr(content.exec.command) ?? refuse(path, "the user's exec has no command");
  return {
    ...content.exec,
    command: /[/\\]/.test(command) ? resolve(dirname(path), command) : command,
  };
}

function readUser(
  entry: ConfigFile,
  name: string,
): Omit<Target, 'context' | 'definedIn' | 'cluster'> {
  const { content } = entry;
  const provider = objectOr(content['auth-provider']);
  const isOidc = provider.name === 'oidc';
  return {
    user: {
      name,
      authProvider: isOidc ? undefined : content['auth-provider'],
      certData: textOr(content['client-certificate-data']),
      certFile: pathIn(entry, 'client-certificate'),
      keyData: textOr(content['client-key-data']),
      keyFile: pathIn(entry, 'client-key'),
      token: textOr(content.token)?.trim(),
      username: textOr(content.username),
      password: textOr(content.password),
    },
    tokenFile: pathIn(entry, 'tokenFile'),
    exec: readExec(entry),
    oidc: isOidc ? objectOr(provider.config) : undefined,
    impersonation: readImpersonation(entry, name),
  };
}

function kubeconfigTarget(files: ConfigFile[], context: string): Target {
  const { path, content } = findEntry(files, 'context', context);
  const cluster = textOr(content.cluster) ?? refuse(path, `${quote(context)} names no cluster`);
  const user = textOr(content.user);
  const clusterEntry = findEntry(files, 'cluster', cluster);
  return {
    context,
    namespace: textOr(content.namespace) || undefined,
    definedIn: path,
    cluster: readCluster(clusterEntry, cluster),
    clusterInfo: readClusterInfo(clusterEntry),
    ...(user === undefined
      ? { user: { name: '' } }
      : readUser(findEntry(files, 'user', user), user)),
  };
}

function inClusterTarget(choice: ConfigChoice): Target | undefined {
  const { env = process.env, serviceAccountDir = SERVICE_ACCOUNT_DIR } = choice;
  const address = env.KUBERNETES_SERVICE_HOST;
  if (!address) return undefined;
  const port =
    parsePort(env.KUBERNETES_SERVICE_PORT ?? '') ??
    refuse('KUBERNETES_SERVICE_PORT', 'must be a port, since KUBERNETES_SERVICE_HOST is set');
  const server = `https://${formatAddress({ address, port })}`;
  if (!URL.canParse(server)) refuse('KUBERNETES_SERVICE_HOST', `${quote(address)} is not a host`);
  const name = 'in-cluster';
  return {
    context: name,
    definedIn: serviceAccountDir,
    cluster: { name, server, caFile: join(serviceAccountDir, 'ca.crt'), skipTLSVerify: false },
    user: { name },
    tokenFile: join(serviceAccountDir, 'token'),
  };
}

function withProxy(target: Target, { env = process.env }: ConfigChoice): Target {
  const { server, proxyUrl = proxyFromEnvironment(server, env) } = target.cluster;
  return { ...target, cluster: { ...target.cluster, proxyUrl } };
}

function currentContextIn(files: ConfigFile[]): string | undefined {
  return files.map(({ content }) => textOr(content['current-context'])).find(Boolean);
}

/** The context that the same flags would choose now. Undefined if there is none, or on an error. */
export async function currentContext(choice: ConfigChoice): Promise<string | undefined> {
  if (choice.context !== undefined) return choice.context;
  return Promise.all(configPaths(choice).map(readConfigFile)).then(
    currentContextIn,
    () => undefined,
  );
}

/**
 * Chooses the cluster as kubectl does, but never guesses an address. The function that is returned
 * reads the same context afresh, so `kubectl config use-context` does not move a running svclb.
 */
export async function chooseTarget(choice: ConfigChoice): Promise<() => Promise<Target>> {
  const paths = configPaths(choice);
  const readFiles = (): Promise<ConfigFile[]> => Promise.all(paths.map(readConfigFile));
  const files = await readFiles();
  const context = choice.context ?? currentContextIn(files);
  if (context !== undefined && files.length > 0) {
    return async () => withProxy(kubeconfigTarget(await readFiles(), context), choice);
  }
  const named = choice.kubeconfig !== undefined || choice.context !== undefined;
  const pod = named ? undefined : inClusterTarget(choice);
  if (pod !== undefined) return async () => withProxy(pod, choice);
  if (files.length > 0) refuse(pathList(files), 'no current-context; choose one with --context');
  const listed = (choice.env ?? process.env).KUBECONFIG;
  const missing = listed ? `KUBECONFIG (${listed}) names no file that exists` : 'no ~/.kube/config';
  return refuse(
    'no cluster to follow',
    `${missing}; give --kubeconfig PATH, or -f PATH for manifests, or try "svclb demo"`,
  );
}
