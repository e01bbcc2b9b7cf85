import { FAMILIES, familyOf, isUnicast, parseIp, parsePort } from '../model/address.ts';
import { parseCidr } from '../model/cidr.ts';
import { SERVICE_NAME_LABEL } from '../model/names.ts';
import type { Snapshot, Source } from '../model/snapshot.ts';
import { InputError } from '../util/errors.ts';
import { quote } from '../util/text.ts';
import { Field } from './objects/field.ts';
import { readService } from './objects/service.ts';
import { readSlice } from './objects/slice.ts';

const NAME = 'klipper';

type Environment = Record<string, string | undefined>;

function bad(variable: string, value: string, what: string): never {
  throw new InputError(
    value === ''
      ? `${variable}: not set; klipper mode needs ${what}`
      : `${variable}: ${quote(value)} is not ${what}`,
  );
}

function readPort(env: Environment, variable: string): number {
  const value = env[variable]?.trim() ?? '';
  return parsePort(value) ?? bad(variable, value, 'a port from 1 to 65535');
}

function readProtocol(env: Environment): string {
  const value = env.DEST_PROTO?.trim() ?? '';
  return /^(?:tcp|udp)$/i.test(value)
    ? value.toUpperCase()
    : bad('DEST_PROTO', value, 'TCP or UDP');
}

/** k3s joins lists with commas. Its older releases used spaces. */
function entriesOf(list = ''): string[] {
  return list.split(/[\s,]+/).filter(Boolean);
}

function readDestinations(env: Environment): string[] {
  const entries = entriesOf(env.DEST_IPS);
  if (entries.length === 0) bad('DEST_IPS', '', 'a list of IP addresses');
  return entries.map((entry) => {
    const address = parseIp(entry);
    return address && isUnicast(address) ? address : bad('DEST_IPS', entry, "a host's IP address");
  });
}

/** klipper-lb hands each entry to iptables, which also takes a bare address. */
function readRanges(env: Environment): string[] {
  return entriesOf(env.SRC_RANGES).map((entry) => {
    const address = parseIp(entry);
    if (address !== undefined) return `${address}/${familyOf(address) === 'IPv4' ? 32 : 128}`;
    return parseCidr(entry)?.text ?? bad('SRC_RANGES', entry, 'a CIDR');
  });
}

function readSnapshot(env: Environment): Snapshot {
  const port = readPort(env, 'SRC_PORT');
  const protocol = readProtocol(env);
  const targetPort = readPort(env, 'DEST_PORT');
  const destinations = readDestinations(env);
  const spec = {
    type: 'LoadBalancer',
    ipFamilies: FAMILIES,
    ports: [{ port, protocol }],
    loadBalancerSourceRanges: readRanges(env),
  };
  const slices = FAMILIES.map((family) => ({
    metadata: { name: `${NAME}-${family.toLowerCase()}`, labels: { [SERVICE_NAME_LABEL]: NAME } },
    ports: [{ port: targetPort, protocol }],
    endpoints: destinations
      .filter((address) => familyOf(address) === family)
      .map((address) => ({ addresses: [address] })),
  })).filter(({ endpoints }) => endpoints.length > 0);
  return {
    origin: 'klipper',
    services: [readService(new Field({ metadata: { name: NAME }, spec }))],
    slices: slices.flatMap((slice) => readSlice(new Field(slice)) ?? []),
    nodes: [],
    nodeLabelsInUse: false,
    addressOwners: {},
    warnings: [],
  };
}

/** One Service from klipper-lb's variables. Throws an `InputError` that names a bad one. */
export function klipperSource(env: Environment): Source {
  const snapshot = readSnapshot(env);
  return {
    description: "klipper-lb's variables",
    start(onChange) {
      onChange();
      return Promise.resolve();
    },
    snapshot: () => snapshot,
    health: () => ({ secondsSinceSync: 0 }),
    stop() {},
  };
}
