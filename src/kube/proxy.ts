import { isLoopback, isUnicast, parseIp } from '../model/address.ts';
import { inRanges, parseCidr } from '../model/cidr.ts';
import { InputError } from '../util/errors.ts';

const SCHEMES = /^(?:https?|socks5h?):\/\//;

export function withoutBrackets(host: string): string {
  return host.replace(/^\[(.*)\]$/, '$1');
}

/** A bare `host:port` is an HTTP proxy. The error leaves out the text, which may hold a password. */
export function readProxyUrl(text: string, place: string): string {
  const url = text.includes('://') ? text : `http://${text}`;
  // kubectl lets a SOCKS proxy resolve the server's name, which our agent does only for socks5h.
  if (SCHEMES.test(url) && URL.canParse(url)) return url.replace(/^socks5:/, 'socks5h:');
  throw new InputError(`${place}: not the URL of an http, https or socks5 proxy`);
}

/** One entry of NO_PROXY: `*`, a CIDR, or an address or a domain with an optional port. */
function matchesNoProxy(entry: string, host: string, port: string): boolean {
  if (entry === '*') return true;
  const range = parseCidr(entry);
  if (range !== undefined) return inRanges([range], host);
  const [, name = entry, onlyPort = port] = /^(\[.*\]|[^:]*):(\d+)$/.exec(entry) ?? [];
  if (onlyPort !== port) return false;
  const address = parseIp(host);
  if (address !== undefined) return address === parseIp(withoutBrackets(name));
  // With a leading dot, it stands for the subdomains alone.
  return host === name || host.endsWith(`.${name.replace(/^\*?\./, '')}`);
}

function isThisHost(host: string): boolean {
  const address = parseIp(host);
  // k3d writes 0.0.0.0 into its kubeconfig.
  return address === undefined ? host === 'localhost' : isLoopback(address) || !isUnicast(address);
}

/** The proxy that HTTPS_PROXY, HTTP_PROXY and NO_PROXY give for a server, as they do for kubectl. */
export function proxyFromEnvironment(server: string, env: NodeJS.ProcessEnv): string | undefined {
  const { protocol, hostname, port } = new URL(server);
  const [upper, defaultPort] =
    protocol === 'https:' ? ['HTTPS_PROXY', '443'] : ['HTTP_PROXY', '80'];
  const variable = env[upper] ? upper : upper.toLowerCase();
  const proxy = env[variable];
  const host = withoutBrackets(hostname);
  if (!proxy || isThisHost(host)) return undefined;
  const entries = (env.NO_PROXY || env.no_proxy || '').toLowerCase().match(/[^\s,]+/g) ?? [];
  const isExempt = entries.some((entry) => matchesNoProxy(entry, host, port || defaultPort));
  return isExempt ? undefined : readProxyUrl(proxy, variable);
}
