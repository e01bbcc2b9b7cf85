// Turns a failure of iptables, nft, ip or conntrack into a message that says what to do about it.
import { messageOf } from '../model/errors.ts';

/** The first pattern that matches a failure gives its next step. */
const ADVICE: [RegExp, string][] = [
  [/xtables\.lock/, "run as root, with the host's /run/xtables.lock mounted and writable"],
  [/permission denied|not permitted|must be root/i, 'run as root with NET_ADMIN and NET_RAW'],
  [/^conntrack is not installed/, 'install the conntrack package'],
  [/^ip is not installed/, 'install the iproute2 package'],
  [/is not installed/, 'install the iptables package and load the NAT modules'],
  [/^nft /, `use an nft at least as new as the host's, and check that "nft list ruleset" works`],
  [/^conntrack /, 'check that "conntrack -L" works on the host'],
  [/did not finish|xtables lock/, 'look for a stuck iptables process on the host'],
  [/is incompatible|Parsing nftables rule failed/, "use an iptables at least as new as the host's"],
  [/Extension (?:socket|MARK)|match `socket/, 'load xt_socket and xt_mark'],
  [/^ip (?:failed|was killed)/, 'check that "ip rule" works on the host'],
  [/missing kernel module|not supported|load (?:match|target)/, 'load xt_nat and xt_comment'],
];

/** A failure's cause and what to do about it, in one line. */
export function withAdvice(error: unknown): string {
  const cause = messageOf(error).replace(/\.$/, '');
  const advice = ADVICE.find(([pattern]) => pattern.test(cause))?.[1];
  return `${cause}; ${advice ?? 'check that "iptables -t nat -S" works on the host'}`;
}
