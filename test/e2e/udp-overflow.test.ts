// @module-tag slow
import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import {
  freePort,
  here,
  onCleanup,
  openUdp,
  PROJECT_CORE,
  serviceWith,
  waitFor,
} from '../support/index.ts';
import { serve } from './serve.ts';

/** The kernel's own count for the UDP socket on this port of 127.0.0.1. */
function kernelDrops(port) {
  const local = `0100007F:${port.toString(16).toUpperCase().padStart(4, '0')}`;
  const sockets = readFileSync('/proc/net/udp', 'utf8')
    .split('\n')
    .map((line) => line.trim().split(/\s+/));
  return Number(sockets.find((fields) => fields[1] === local)?.at(-1));
}

// Node does not pass on the kernel's count, so only the splice core can read it.
test.runIf(PROJECT_CORE === 'splice')(
  "datagrams that overflow a listener's receive queue are counted as drops",
  async () => {
    // It never answers, so no datagram is lost on the way back.
    const backend = await here.bindUdp({ address: '127.0.0.1', port: await freePort() });
    onCleanup(() => backend.close());
    const port = await freePort();
    const { svclb } = await serve(serviceWith('a', port, [backend.address()]));
    const { socket } = await openUdp(port);
    const drops = () => svclb.metric('svclb_udp_datagram_drops_total', { service: 'a' });
    expect(await drops()).toBe(0);

    await svclb.freeze();
    const datagram = Buffer.alloc(60_000);
    await waitFor('the queue to overflow', async () => {
      for (let sent = 0; sent < 100; sent++)
        await new Promise((done) => socket.send(datagram, done));
      return kernelDrops(port) > 0;
    });
    svclb.signal('SIGCONT');
    await expect.poll(drops).toBe(kernelDrops(port));
  },
);
