import { isLoopback } from '../../model/address.ts';
import { nameOf } from '../../model/object-name.ts';
import type { Service } from '../../model/snapshot.ts';
import { compareText } from '../../util/text.ts';
import { hash } from '../hash.ts';

// `--own-addresses`: a loopback address for each Service, derived from its name.

/**
 * From 127.16.0.1 to 127.239.255.254. That leaves out the addresses that systems and tools use,
 * such as 127.0.0.53 (systemd-resolved) and 127.0.1.1 (Debian's host name), and those that people
 * type.
 */
const FIRST_NETWORK = 16;
const NETWORKS = 224;
const HOSTS = 254;

function addressFor(text: string): string {
  const value = hash(text);
  const subnet = Math.floor(value / HOSTS) % (NETWORKS * 256);
  return `127.${FIRST_NETWORK + (subnet >> 8)}.${subnet & 255}.${1 + (value % HOSTS)}`;
}

function namedAddresses({ loadBalancerIP = '', externalIPs, annotations }: Service): string[] {
  const bind = annotations['svclb/bind']?.split(',').map((entry) => entry.trim()) ?? [];
  return [loadBalancerIP, ...externalIPs, ...bind].filter(isLoopback);
}

/**
 * Returns each Service's address, by `namespace/name`. A Service keeps the address that it is
 * `serving` on. On a hash collision the older Service wins, even if it is not served, so that
 * naming other Services on the command line changes no address.
 */
export function deriveAddresses(
  services: Service[],
  serving: ReadonlyMap<string, string>,
): Map<string, string> {
  const addresses = new Map(serving);
  const taken = new Set([...serving.values(), ...services.flatMap(namedAddresses)]);
  for (const service of services.toSorted((a, b) => compareText(a.createdAt, b.createdAt))) {
    const name = nameOf(service);
    if (addresses.has(name)) continue;
    let address = addressFor(name);
    for (let attempt = 1; taken.has(address); attempt++) address = addressFor(`${attempt} ${name}`);
    taken.add(address);
    addresses.set(name, address);
  }
  return addresses;
}
