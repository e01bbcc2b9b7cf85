import { connect } from 'node:net';
import { codeOf } from '../util/errors.ts';

const KUBELET_PORT = 10_250;
const TIMEOUT_MS = 1500;

/** Whether a node is reachable from this host. ECONNREFUSED counts, since its RST came back. */
export function nodeAnswers(address: string): Promise<boolean> {
  return new Promise((resolve) => {
    const socket = connect({ host: address, port: KUBELET_PORT, timeout: TIMEOUT_MS });
    const finish = (answered: boolean): void => {
      socket.destroy();
      resolve(answered);
    };
    socket.on('connect', () => finish(true));
    socket.on('timeout', () => finish(false));
    socket.on('error', (error) => finish(codeOf(error) === 'ECONNREFUSED'));
  });
}
