import { LOOPBACK, parseIp, parsePort, type SocketAddress } from '../../model/address.ts';
import { type Cidr, parseCidr } from '../../model/cidr.ts';
import { type Parser, reject } from '../../model/values.ts';
import { InputError } from '../../util/errors.ts';

// Parsers for the values that only flags take. model/values.ts has those that annotations take too.

export function listOf<T>(read: Parser<T>): Parser<T[]> {
  return (text) => text.split(',').map((entry) => read(entry.trim()));
}

export function readText(text: string): string {
  if (text === '') throw new InputError('the value is empty');
  return text;
}

export function readBoolean(text: string): boolean {
  if (/^(?:true|on|yes|1)$/i.test(text)) return true;
  return /^(?:false|off|no|0)$/i.test(text) ? false : reject(text, 'true or false');
}

export function readNamespace(text: string): string {
  const valid = /^[a-z\d](?:[a-z\d-]{0,61}[a-z\d])?$/.test(text);
  return valid ? text : reject(text, 'a namespace: use lower-case letters, digits and "-"');
}

export function readNodeName(text: string): string {
  const valid = /^[a-z\d](?:[a-z\d.-]{0,251}[a-z\d])?$/.test(text);
  return valid ? text : reject(text, 'a Node name: use lower-case letters, digits, "-" and "."');
}

export function readBit(text: string): number {
  return /^(?:[12]?\d|3[01])$/.test(text)
    ? Number(text)
    : reject(text, "a bit's number, from 0 to 31");
}

export function readIp(text: string): string {
  return parseIp(text) ?? reject(text, 'an IP address');
}

export function readCidr(text: string): Cidr {
  return parseCidr(text) ?? reject(text, 'a CIDR such as 192.0.2.0/24 or 192.0.2.7/32');
}

/** `service` is as typed, and absent if the pair is for every Service. */
export function readPortPair(text: string): { service?: string; from: number; to: number } {
  const [, service, ...digits] = /^(?:([^\s:=]+):)?(\d+)=(\d+)$/.exec(text) ?? [];
  const [from, to] = digits.map(parsePort);
  if (from !== undefined && to !== undefined) return { service, from, to };
  const examples = 'as in 80=8080 or NAMESPACE/NAME:80=8081';
  return reject(text, `a Service's port and the port to listen on, ${examples}`);
}

function adminHost(host: string | undefined): string | undefined {
  if (host === undefined || host === 'localhost') return LOOPBACK.IPv4;
  return host === '' ? '0.0.0.0' : parseIp(host.replace(/^\[(.*)\]$/, '$1'));
}

/** A port alone is on loopback, and `:PORT` on every IPv4 address. Port 0 picks a free one. */
export function readAdmin(text: string): SocketAddress | 'off' {
  if (text.toLowerCase() === 'off') return 'off';
  const [, host, digits = ''] = /^(?:(\[.*\]|[^:]*):)?(\d+)$/.exec(text) ?? [];
  const address = adminHost(host);
  const port = digits === '0' ? 0 : parsePort(digits);
  if (address !== undefined && port !== undefined) return { address, port };
  return reject(text, 'off, or an IP address and a port, as in 127.0.0.1:9470 or [::1]:9470');
}
