import { createHash, randomInt } from 'node:crypto';
import type dgram from 'node:dgram';
import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../../src/util/errors.ts';
import { unlessHung } from '../common/patience.ts';
import { PATTERN, patternBytes } from '../common/pattern.ts';
import { connectUdp, local, udpSocket } from '../common/sockets.ts';

/** macOS sends no more than 9,216 bytes by default. */
const LARGEST_DATAGRAM = process.platform === 'linux' ? 65_507 : 9216;
const RESEND_MS = 1000;
const PAUSE_MS = 10;

function checksum(datagram: Buffer): string {
  return createHash('sha256').update(datagram).digest('base64');
}

/** Plays the clients and the echoing backends of UDP flows. */
export class UdpTraffic {
  flows = 0;
  answered = 0;
  /** A reply may be lost when its flow's endpoint is removed, so this is no fault. */
  resent = 0;
  private readonly port: number;
  private readonly patienceMs: number;

  constructor(port: number, patienceMs: number) {
    this.port = port;
    this.patienceMs = patienceMs;
  }

  createBackend(): dgram.Socket {
    const socket = udpSocket();
    return socket.on('message', (datagram, from) => socket.send(datagram, from.port, from.address));
  }

  /** Rejects on a reply that was never sent, or on a datagram that is never answered. */
  async runFlow(datagrams: number): Promise<void> {
    const socket = await connectUdp(local(this.port));
    const onReply = new Map<string, () => void>();
    const broken = new Promise<never>((_, reject) => {
      socket.on('error', reject).on('message', (reply) => {
        const answer = onReply.get(checksum(reply));
        if (answer) answer();
        else reject(new Error(`a reply of ${reply.length} bytes matches nothing that was sent`));
      });
    });
    let resending: NodeJS.Timeout | undefined;
    try {
      for (let sent = 0; sent < datagrams; sent++) {
        const length = Math.round((LARGEST_DATAGRAM + 1) ** Math.random()) - 1;
        const datagram = patternBytes(randomInt(PATTERN.length), length);
        const reply = new Promise<void>((resolve) => onReply.set(checksum(datagram), resolve));
        socket.send(datagram);
        resending = setInterval(() => {
          this.resent++;
          socket.send(datagram);
        }, RESEND_MS);
        await unlessHung(Promise.race([broken, reply]), this.patienceMs);
        clearInterval(resending);
        this.answered++;
        await sleep(PAUSE_MS);
      }
      this.flows++;
    } catch (error) {
      throw new Error(`UDP: ${messageOf(error)}`);
    } finally {
      clearInterval(resending);
      socket.close();
    }
  }
}
