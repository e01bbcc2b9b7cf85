import { type SocketAddress, LOOPBACK, parseIp, parsePort } from './address.ts';
import { type Cidr, parseCidr } from './cidr.ts';
import { parseDuration } from './duration.ts';
import { InputError } from './errors.ts';
import { nearest } from './nearest.ts';
import { quote } from './text.ts';

// Parsers for the value of a flag or an annotation. Each throws an `InputError` that says what is
// wrong with the value, and the caller adds the name of the flag or annotation.

export type Parser<T> = (text: string) => T;

function reject(text: string, wanted: string): never {
  throw new InputError(`${quote(text)} is not ${wanted}`);
}

export function didYouMean(word: string, known: readonly string[], prefix = ''): string {
  const likely = nearest(word, known);
  return likely === undefined ? '' : `; did you mean ${prefix}${likely}?`;
}

export function oneOf<const T extends string>(...choices: T[]): Parser<T> {
  return (text) =>
    choices.find((choice) => choice.toLowerCase() === text.toLowerCase()) ??
    reject(text, `one of ${choices.join(', ')}${didYouMean(text, choices)}`);
}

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

export function readCount(text: string): number {
  const count = /^\d{1,9}$/.test(text) ? Number(text) : 0;
  return count > 0 ? count : reject(text, 'a whole number from 1 to 999999999');
}

export function readBit(text: string): number {
  return /^(?:[12]?\d|3[01])$/.test(text)
    ? Number(text)
    : reject(text, "a bit's number, from 0 to 31");
}

export function readDuration(text: string): number {
  const milliseconds = text === '0' ? 0 : parseDuration(text);
  return milliseconds ?? reject(text, 'a duration such as 500ms, 30s or 2m, of at most 24 days');
}

export function readTimeout(text: string): number {
  return readDuration(text) || reject(text, 'a timeout: it must be at least 1ms');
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
