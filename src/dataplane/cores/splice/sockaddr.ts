import { fromGroups, type SocketAddress, toGroups } from '../../../model/address.ts';
import type { Key } from '../../policy/idle-table.ts';
import { AF_INET, AF_INET6, sockaddr_in, sockaddr_in6 } from './abi.ts';

// Converts between `struct sockaddr` and text. The zone of a link-local address is written as its
// interface's index.

function isIpv4(sockaddr: Buffer): boolean {
  return sockaddr[sockaddr_in.sin_family] === AF_INET;
}

function groupsAt(sockaddr: Buffer, start: number, length: number): number[] {
  return Array.from({ length }, (_, index) => sockaddr.readUInt16BE(start + 2 * index));
}

export function decodeAddress(sockaddr: Buffer): SocketAddress {
  const port = sockaddr.readUInt16BE(sockaddr_in.sin_port);
  if (isIpv4(sockaddr)) {
    const at = sockaddr_in.sin_addr;
    return {
      address: `${sockaddr[at]}.${sockaddr[at + 1]}.${sockaddr[at + 2]}.${sockaddr[at + 3]}`,
      port,
    };
  }
  const address = fromGroups(groupsAt(sockaddr, sockaddr_in6.sin6_addr, 8));
  const zone = sockaddr.readUInt32LE(sockaddr_in6.sin6_scope_id);
  return { address: zone === 0 ? address : `${address}%${zone}`, port };
}

export function encodeAddress({ address, port }: SocketAddress): Buffer {
  const [host = '', zone = '0'] = address.split('%');
  const groups = toGroups(host) ?? [];
  const isIpv6 = groups.length > 2;
  const sockaddr = Buffer.alloc(isIpv6 ? sockaddr_in6.size : sockaddr_in.size);
  const start = isIpv6 ? sockaddr_in6.sin6_addr : sockaddr_in.sin_addr;
  sockaddr.writeUInt16LE(isIpv6 ? AF_INET6 : AF_INET, sockaddr_in.sin_family);
  sockaddr.writeUInt16BE(port, sockaddr_in.sin_port);
  groups.forEach((group, index) => sockaddr.writeUInt16BE(group, start + 2 * index));
  if (isIpv6) sockaddr.writeUInt32LE(Number(zone), sockaddr_in6.sin6_scope_id);
  return sockaddr;
}

/** Equal for equal addresses and ports. For IPv4 it is a number, which costs no string to build. */
export function keyOf(sockaddr: Buffer): Key {
  const port = sockaddr.readUInt16BE(sockaddr_in.sin_port);
  if (isIpv4(sockaddr)) return sockaddr.readUInt32BE(sockaddr_in.sin_addr) * 0x10000 + port;
  return sockaddr.toString('latin1', sockaddr_in6.sin6_addr, sockaddr_in6.size) + port;
}
