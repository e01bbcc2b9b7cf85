// Finds which UDP ports other programs' DNAT rules intercept before a socket could see the traffic.
import { type Family, parseIp, type SocketAddress } from '../model/address.ts';
import { findIptables } from './iptables.ts';
import { findProgram, isAnswer, NOT_IN_KERNEL, run, type ExecOptions } from './program.ts';

/**
 * The nat chains of kube-proxy, and of the CNI portmap plugin, which implements klipper's
 * hostPorts.
 */
const CHAINS = ['KUBE-SERVICES', 'KUBE-NODEPORTS', 'CNI-HOSTPORT-DNAT'];
/** kube-proxy's verdict maps, in its nftables mode. */
const MAPS = ['service-ips', 'service-nodeports'];

/** The destination that a rule matches. With no address, that is the port on any of the host's. */
interface Match {
  address?: string;
  port: number;
}

function parseIptablesChain(listing: string): Match[] {
  const rules = listing.matchAll(/^-A \S+ (?:-d (\S+)\/\d+ )?-p udp .*--dports? ([\d,]+)/gm);
  return [...rules].flatMap(([, address = '', ports = '']) =>
    ports.split(',').map((port) => ({ address: parseIp(address), port: Number(port) })),
  );
}

function parseNftMap(listing: string): Match[] {
  return [...listing.matchAll(/(?:(\S+) \. )?udp \. (\d+)/g)].map(([, address = '', port]) => ({
    address: parseIp(address),
    port: Number(port),
  }));
}

async function readMatches(execOptions: ExecOptions, family: Family): Promise<Match[]> {
  const found: Match[][] = [];
  for (const iptables of await findIptables(execOptions, family)) {
    for (const chain of CHAINS)
      found.push(
        parseIptablesChain(await iptables.listIfPresent('nat', chain).catch(emptyIfMissing)),
      );
  }
  const nft = findProgram(execOptions, 'nft');
  for (const map of MAPS) {
    const args = ['list', 'map', family === 'IPv4' ? 'ip' : 'ip6', 'kube-proxy', map];
    if (nft !== undefined)
      found.push(parseNftMap(await run(execOptions, nft, args).catch(emptyIfMissing)));
  }
  return found.flat();
}

/** Most hosts lack kube-proxy's maps, and some lack a whole backend. */
function emptyIfMissing(error: unknown): string {
  if (isAnswer(error, /Error: No such file/) || isAnswer(error, NOT_IN_KERNEL)) return '';
  throw error;
}

/**
 * Reads the rules once, and returns a predicate: does one of them match UDP to this destination?
 * Rejects if any of them cannot be read.
 */
export async function readDnatRules(
  execOptions: ExecOptions,
  family: Family,
): Promise<(destination: SocketAddress) => boolean> {
  const matches = await readMatches(execOptions, family);
  const keys = new Set(matches.map(({ address = '', port }) => `${address} ${port}`));
  return ({ address, port }) => keys.has(`${address} ${port}`) || keys.has(` ${port}`);
}
