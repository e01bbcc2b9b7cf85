// Turns a failure of iptables, nft, ip or conntrack into a message that says what to do about it.
import { messageOf } from '../util/errors.ts';
import { ProgramError } from './program.ts';

const CHECK_IPTABLES = 'check that "iptables -t nat -S" works on the host';
const FIND_STUCK = 'look for a stuck iptables process on the host';

const IF_MISSING: Record<string, string> = {
  conntrack: 'install the conntrack package',
  ip: 'install the iproute2 package',
};

/** For the programs other than iptables, which goes by several names. */
const BY_PROGRAM: Record<string, string> = {
  nft: `use an nft at least as new as the host's, and check that "nft list ruleset" works`,
  conntrack: 'check that "conntrack -L" works on the host',
  ip: 'check that "ip rule" works on the host',
};

// These programs have no exit status for each cause, so their stderr is matched. The first wins.
const NEEDS_ROOT: [RegExp, string][] = [
  [/xtables\.lock/, "run as root, with the host's /run/xtables.lock mounted and writable"],
  [/permission denied|not permitted|must be root/i, 'run as root with NET_ADMIN and NET_RAW'],
];
const OF_IPTABLES: [RegExp, string][] = [
  [/xtables lock/, FIND_STUCK],
  [/is incompatible|Parsing nftables rule failed/, "use an iptables at least as new as the host's"],
  [/Extension (?:socket|MARK)|match `socket/, 'load xt_socket and xt_mark'],
  [/missing kernel module|not supported|load (?:match|target)/, 'load xt_nat and xt_comment'],
];

function adviceFor({ program, kind, stderr }: ProgramError): string {
  if (kind === 'missing') {
    return IF_MISSING[program] ?? 'install the iptables package and load the NAT modules';
  }
  const matching = (table: [RegExp, string][]): string | undefined =>
    table.find(([pattern]) => pattern.test(stderr))?.[1];
  const otherwise = kind === 'timed-out' ? FIND_STUCK : CHECK_IPTABLES;
  return matching(NEEDS_ROOT) ?? BY_PROGRAM[program] ?? matching(OF_IPTABLES) ?? otherwise;
}

/** A failure's cause and what to do about it, in one line. */
export function withAdvice(error: unknown): string {
  const advice = error instanceof ProgramError ? adviceFor(error) : CHECK_IPTABLES;
  return `${messageOf(error).replace(/\.$/, '')}; ${advice}`;
}
