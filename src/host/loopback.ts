import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { familyOf } from '../model/address.ts';
import { codeOf } from '../util/errors.ts';

/**
 * Tests for EADDRNOTAVAIL with a bind. The interface list cannot tell: macOS shows loopback as a
 * /8, and yet allows only 127.0.0.1.
 */
export async function lacksAddress(address: string): Promise<boolean> {
  const socket = createSocket(familyOf(address) === 'IPv4' ? 'udp4' : 'udp6').bind(0, address);
  try {
    await once(socket, 'listening');
    return false;
  } catch (error) {
    return codeOf(error) === 'EADDRNOTAVAIL';
  } finally {
    socket.close();
  }
}
