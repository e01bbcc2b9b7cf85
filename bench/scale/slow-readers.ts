import type { Socket } from 'node:net';
import { connectTcp, exec, freePort, MAIN, sleep, withCleanup } from '../../test/support/index.ts';
import { figure, KIB, table } from '../common/format.ts';
import { progress } from '../common/tool.ts';
import type { Peer } from '../compare/peer.ts';
import { PEERS, svclbPeer } from '../compare/peers.ts';
import { portsFrom } from '../traffic/protocol.ts';
import { startRig } from '../traffic/rig.ts';
import type { Section } from './section.ts';

const CLIENTS = 20;
const SLOW_BYTES_PER_MS = 128;
const READ_MS = 5000;
const SETTLING_MS = 1000;

/** How each client reads its endless download, until the memory is measured. */
const READERS: Record<string, (socket: Socket) => Promise<void>> = {
  async 'Reads 128 KB/s'(socket) {
    socket.resume().on('data', ({ length }: Buffer) => {
      socket.pause();
      setTimeout(() => socket.resume(), length / SLOW_BYTES_PER_MS).unref();
    });
    await sleep(READ_MS);
  },
  async 'Reads fast, then stops'(socket) {
    socket.resume();
    await sleep(READ_MS);
    socket.pause();
    await sleep(SETTLING_MS);
  },
};

/** The kernel's memory for the receive and send queues of the sockets that match an `ss` filter. */
async function queuedBytes(filter: string): Promise<number> {
  const sockets = await exec(['ss', '-tmn', 'state', 'established', filter]);
  const queues = [...sockets.matchAll(/skmem:\(r(\d+),.*?,w(\d+),/g)];
  return queues.reduce((sum, [, received, toSend]) => sum + Number(received) + Number(toSend), 0);
}

/** The MiB that each client pins in the relay's two sockets. */
async function measure(peer: Peer, read: (socket: Socket) => Promise<void>): Promise<number> {
  const rig = await startRig();
  const { ports } = await peer.start(rig, await portsFrom(freePort));
  const sockets = await Promise.all(Array.from({ length: CLIENTS }, () => connectTcp(ports.flood)));
  for (const socket of sockets) socket.write('.');
  await Promise.all(sockets.map(read));
  const bytes = await queuedBytes(`sport = :${ports.flood} or dport = :${rig.backendPorts.flood}`);
  return bytes / CLIENTS / KIB / KIB;
}

/** What slow readers make the kernel hold, under the machine's own sysctls. */
export async function slowReaderCosts(core: string): Promise<Section> {
  const peers = [
    svclbPeer('svclb', MAIN),
    ...PEERS.filter(({ name }) => name.startsWith('haproxy')),
  ];
  const rows = [];
  for (const [title, read] of Object.entries(READERS)) {
    progress(`Slow readers: ${title}`);
    const mebibytes = [];
    for (const peer of peers) mebibytes.push(await withCleanup(() => measure(peer, read)));
    rows.push({ title, mebibytes });
  }
  const targets = rows.map(({ title, mebibytes: [ours = NaN, haproxy = NaN] }) => ({
    what: `${title}: the kernel's memory ÷ HAProxy's`,
    measured: ours / haproxy,
    atMost: 1,
  }));
  return {
    title: "The kernel's memory for a slow reader",
    table: table(
      ['MiB for a client that', ...peers.map(({ title }) => title)],
      rows.map(({ title, mebibytes }) => [title, ...mebibytes.map((each) => figure(each))]),
    ),
    targets: core === 'splice' ? targets : [],
  };
}
