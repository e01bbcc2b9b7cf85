import { constants } from 'node:os';
import { familyOf, type SocketAddress } from '../../../model/address.ts';
import * as C from './abi.ts';
import { lastError, setOption } from './descriptor.ts';
import { errno, libc, pointerTo } from './libc.ts';
import { encodeAddress } from './sockaddr.ts';

// Transparent sockets, which are bound to a client's address with IP_TRANSPARENT. That option must
// be set between socket(2) and bind(2), which Node cannot do, so they are made here.

const { EINPROGRESS, EPERM } = constants.errno;

const BY_FAMILY = {
  IPv4: { domain: C.AF_INET, level: C.IPPROTO_IP, option: C.IP_TRANSPARENT },
  IPv6: { domain: C.AF_INET6, level: C.IPPROTO_IPV6, option: C.IPV6_TRANSPARENT },
};

const sockaddr = Buffer.alloc(C.sockaddr_in6.size);
const sockaddrPointer = pointerTo(sockaddr);

function callWith(call: typeof libc.bind, fd: number, address: SocketAddress): number {
  return call(fd, sockaddrPointer, encodeAddress(address).copy(sockaddr));
}

/** IP_TRANSPARENT needs CAP_NET_ADMIN or CAP_NET_RAW, and fails with EPERM otherwise. */
export function hasTransparentCapability(): boolean {
  const fd = libc.socket(C.AF_INET, C.SOCK_DGRAM | C.SOCK_CLOEXEC, 0);
  const isDenied = setOption(fd, C.IPPROTO_IP, C.IP_TRANSPARENT, 1) < 0 && errno() === EPERM;
  libc.close(fd);
  return !isDenied;
}

/** The descriptor of a socket from the client's address. For TCP, its connect(2) is under way. */
export function connectFrom(client: SocketAddress, backend: SocketAddress, type: number): number {
  const { domain, level, option } = BY_FAMILY[familyOf(client.address)];
  const fd = libc.socket(domain, type | C.SOCK_NONBLOCK | C.SOCK_CLOEXEC, 0);
  if (fd < 0) throw lastError('socket');
  try {
    if (setOption(fd, level, option, 1) < 0) throw lastError('setsockopt');
    // Leaves the port to connect(2), which needs it free only for this client and backend.
    setOption(fd, C.IPPROTO_IP, C.IP_BIND_ADDRESS_NO_PORT, 1);
    if (callWith(libc.bind, fd, { ...client, port: 0 }) < 0) throw lastError('bind');
    if (callWith(libc.connect, fd, backend) < 0 && errno() !== EINPROGRESS) {
      throw lastError('connect');
    }
    return fd;
  } catch (error) {
    libc.close(fd);
    throw error;
  }
}
