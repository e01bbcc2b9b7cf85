import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import net from 'node:net';
import { messageOf } from '../../src/util/errors.ts';
import { unlessHung } from '../common/patience.ts';
import { PATTERN } from '../common/pattern.ts';
import { LOCALHOST } from '../common/sockets.ts';
import type { Scenario } from './scenarios.ts';
import { Side } from './side.ts';

const ID_BYTES = 12;

export interface Connection {
  client: Side;
  backend: Side;
}

/** Plays both ends of each connection, so that it knows what either should see. */
export class TcpTraffic {
  /** Sent, received and found right. */
  bytes = 0;
  private readonly port: number;
  private readonly patienceMs: number;
  private readonly expected = new Map<string, (socket: net.Socket) => void>();
  private lastId = 0;

  constructor(port: number, patienceMs: number) {
    this.port = port;
    this.patienceMs = patienceMs;
  }

  /** A backend's server. The first bytes of a connection say which client it belongs to. */
  createServer(): net.Server {
    return net.createServer({ allowHalfOpen: true }, (socket) => {
      const identify = (): void => {
        const id = socket.read(ID_BYTES) as Buffer | null;
        if (id === null) return;
        socket.off('readable', identify);
        // A stranger is left alone. If it is a client whose first bytes were damaged, that hangs.
        this.expected.get(id.toString())?.(socket);
      };
      socket.on('error', () => {}).on('readable', identify);
    });
  }

  async connect(): Promise<Connection> {
    const id = String(++this.lastId).padStart(ID_BYTES);
    const socket = net.connect({ host: LOCALHOST, port: this.port, allowHalfOpen: true });
    socket.write(id);
    const arrival = new Promise<net.Socket>((resolve, reject) => {
      this.expected.set(id, resolve);
      once(socket, 'end').then(() => reject(new Error('closed')), reject);
    });
    try {
      const accepted = await unlessHung(arrival, this.patienceMs);
      const [up, down] = [randomInt(PATTERN.length), randomInt(PATTERN.length)];
      return {
        client: new Side('client', socket, up, down),
        backend: new Side('backend', accepted, down, up),
      };
    } catch (error) {
      throw new Error(`a new connection did not reach a backend: ${messageOf(error)}`);
    } finally {
      this.expected.delete(id);
    }
  }

  /** Rejects on a wrong or missing byte, the wrong kind of ending, or a hang. */
  async play(name: string, scenario: Scenario, { client, backend }: Connection): Promise<void> {
    const [a, b] = Math.random() < 0.5 ? [client, backend] : [backend, client];
    const received = (): number => a.checker.received + b.checker.received;
    try {
      const outcome = Promise.race([a.corrupted, b.corrupted, scenario(a, b)]);
      await unlessHung(outcome, this.patienceMs, received);
      this.bytes += received();
    } catch (error) {
      throw new Error(`TCP, "${name}" led by the ${a.name}: ${messageOf(error)}`);
    } finally {
      a.socket.destroy();
      b.socket.destroy();
    }
  }
}
