// Lists and deletes UDP conntrack entries. The kernel consults the nat table only for a flow's
// first packet, so a client that keeps sending ignores any change to the DNAT rules until its entry
// goes.
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { familyOf, formatAddress, parseIp, type SocketAddress } from '../model/address.ts';
import { findProgram, isAnswer, run, type ExecOptions } from './program.ts';

/** Each deletion walks the whole table, and each run of conntrack has a time limit. */
const DELETIONS_PER_RUN = 50;
/** Writable even in a container whose root is read-only. */
const TEMP_FOLDER = '/dev/shm';

/** A flow's original destination, and where DNAT sends it. */
export interface DnatMapping {
  from: SocketAddress;
  to: SocketAddress;
}

function findConntrack(execOptions: ExecOptions): string {
  const path = findProgram(execOptions, 'conntrack');
  if (path === undefined) throw new Error('conntrack is not installed');
  return path;
}

/** Deletes every UDP entry with this original destination. */
export async function deleteUdpEntries(
  execOptions: ExecOptions,
  originalDestination: SocketAddress,
): Promise<void> {
  const path = findConntrack(execOptions);
  const kind = ['-f', familyOf(originalDestination.address).toLowerCase(), '-p', 'udp'];
  const destination = [
    '--orig-dst',
    originalDestination.address,
    '--orig-port-dst',
    String(originalDestination.port),
  ];
  try {
    await run(execOptions, path, ['-D', ...kind, ...destination]);
  } catch (error) {
    // conntrack exits 1 when nothing matched.
    if (!isAnswer(error, / 0 flow entries/)) throw error;
  }
}

/** The distinct DNAT mappings among the UDP flows whose original destination has this address. */
export async function listDnatMappings(
  execOptions: ExecOptions,
  address: string,
): Promise<DnatMapping[]> {
  const args = ['-L', '-p', 'udp', '--dst-nat', '--orig-dst', address];
  const listing = await run(execOptions, findConntrack(execOptions), args);
  // The original direction is printed first. The reply direction's source is the DNAT target.
  const entries = listing.matchAll(/ dport=(\d+) .*?src=(\S+) dst=\S+ sport=(\d+) /g);
  const mappings = new Map<string, DnatMapping>();
  for (const [, port, toAddress = '', toPort] of entries) {
    const to = { address: parseIp(toAddress) ?? toAddress, port: Number(toPort) };
    mappings.set(`${port} ${formatAddress(to)}`, { from: { address, port: Number(port) }, to });
  }
  return [...mappings.values()];
}

export async function deleteDnatEntries(
  execOptions: ExecOptions,
  stale: DnatMapping[],
): Promise<void> {
  const commands = stale.map(
    ({ from, to }) =>
      `-D -p udp --orig-dst ${from.address} --orig-port-dst ${from.port} ` +
      `--reply-src ${to.address} --reply-port-src ${to.port}\n`,
  );
  // The commands go in a file, because conntrack reads stdin by opening /dev/stdin, which fails on
  // the Unix socket that Node gives a child.
  const folder = await mkdtemp(join(TEMP_FOLDER, 'svclb-'));
  const file = join(folder, 'deletions');
  try {
    while (commands.length > 0) {
      await writeFile(file, commands.splice(0, DELETIONS_PER_RUN).join(''));
      await run(execOptions, findConntrack(execOptions), ['--load-file', file]);
    }
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}
