import type { Socket } from 'node:dgram';
import type { OnDrop, Send } from '../dgram.ts';
import { udpHandleOf } from '../node-handles.ts';
import { requireTestedNode } from './tested-nodes.ts';

// Access to the undocumented native handle (UDPWrap) inside a dgram.Socket. For each datagram,
// `socket.send` builds a native request, closures and a tick, though the kernel nearly always takes
// the datagram at once. Calling the handle directly avoids that.

interface Request {
  /** Keeps a datagram alive while it waits. */
  list: Buffer[];
  oncomplete(status: number): void;
}

interface Handle {
  readonly fd: number;
  recvStart(): number;
  recvStop(): number;
  /**
   * `rest` is the port and address, unless connected, and then whether to call `oncomplete`.
   * Returns more than 0 if the datagram has gone, 0 if it waits, or a negative errno.
   */
  send(request: Request, list: Buffer[], count: number, ...rest: unknown[]): number;
}

function handleOf(socket: Socket): Handle {
  return udpHandleOf(socket) as Handle;
}

/** node:dgram has no way to pause. The socket must be open. */
export function setReceiving(socket: Socket, isOn: boolean): void {
  if (isOn) handleOf(socket).recvStart();
  else handleOf(socket).recvStop();
}

/** Finds Node's SendWrap class, by a send with the handle stubbed out so that nothing is sent. */
function findRequestClass(sample: Socket, handle: Handle): new () => Request {
  let seen: Request | undefined;
  const send: unknown = Reflect.get(handle, 'send');
  handle.send = (request) => {
    seen = request;
    return 1;
  };
  const { address, port } = sample.address();
  sample.send('', port, address);
  Reflect.set(handle, 'send', send);
  if (seen === undefined) throw new Error('node:dgram does not use its handles as expected');
  return seen.constructor as new () => Request;
}

function dropReporter(onDrop: OnDrop): Request['oncomplete'] {
  return (status) => {
    if (status < 0) onDrop(status);
  };
}

/** `sample` is a bound socket that is not connected. */
export function sendThroughHandles(sample: Socket): Send {
  requireTestedNode();
  const SendRequest = findRequestClass(sample, handleOf(sample));
  // One request is reused until a datagram has to wait in libuv, which then keeps the request.
  let request = new SendRequest();

  return (socket, datagram, to, onDrop) => {
    const list = [datagram];
    const result = to
      ? handleOf(socket).send(request, list, 1, to.port, to.address, true)
      : handleOf(socket).send(request, list, 1, true);
    if (result > 0) return;
    request.list = list;
    request.oncomplete = dropReporter(onDrop);
    request = new SendRequest();
    if (result < 0) onDrop(result);
  };
}
