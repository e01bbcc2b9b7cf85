import { createServer } from 'node:net';
import { constants } from 'node:os';
import type { SocketAddress } from '../../../model/address.ts';
import type { Task } from '../../policy/scheduler.ts';
import type { TransferableSocket } from '../../saved.ts';
import { type Acceptor, NO_OWNER, type TcpListenerSocket } from '../../tcp/leg.ts';
import { listenOn } from '../listen.ts';
import { tcpHandleOf } from '../node-handles.ts';
import { systemError } from '../system-error.ts';
import * as C from './abi.ts';
import { addressOf, EAGAIN, setNoDelay, setTcpOptions, takeDescriptor } from './descriptor.ts';
import { SpliceLeg } from './leg.ts';
import { errno, libc, pointerTo } from './libc.ts';
import type { Pipes } from './pipes.ts';
import { forgetBeforeClose, unwatch, watch, type Watcher } from './poller.ts';
import { decodeAddress } from './sockaddr.ts';

const { ECONNABORTED, EMFILE, ENFILE } = constants.errno;

/** How long a listener rests after an error that would otherwise repeat at once. */
const RETRY_MS = 50;

const peer = Buffer.alloc(C.sockaddr_in6.size);
const peerPointer = pointerTo(peer);
const peerLength = new Int32Array(new ArrayBuffer(4));
const peerLengthPointer = pointerTo(peerLength);

function setClientOptions(fd: number): void {
  setTcpOptions(fd);
  setNoDelay(fd);
}

function openSpare(): number {
  return libc.socket(C.AF_INET, C.SOCK_DGRAM | C.SOCK_CLOEXEC, 0);
}

/** Closed at EMFILE, so that a client can be accepted and reset instead of being left to wait. */
let spareFd = openSpare();

/** The splice core's listening TCP socket, which can be handed over. */
export class SpliceListener implements TcpListenerSocket, TransferableSocket, Watcher, Task {
  /** -1 after the close, so that a late call cannot hit a reused descriptor. */
  #fd: number;
  readonly #acceptor: Acceptor;
  readonly #pipes: Pipes;
  /** Set while we own the socket and a sibling may hold a duplicate of it. */
  #mustEndExplicitly = false;
  /** Set while it waits in a run queue, or for a retry. */
  #isPaused = false;
  /**
   * A client inherits its listener's options, but some may have connected before those were set.
   * They are gone once the queue has been empty.
   */
  #mayLackOptions = true;

  /** If it throws, it has closed the descriptor. */
  constructor(fd: number, acceptor: Acceptor, pipes: Pipes) {
    this.#fd = fd;
    this.#acceptor = acceptor;
    this.#pipes = pipes;
    setClientOptions(fd);
    try {
      watch(fd, C.EPOLLIN, this);
    } catch (error) {
      libc.close(fd);
      throw error;
    }
  }

  get port(): number {
    return addressOf(this.#fd, 'local')?.port ?? 0;
  }

  get transferable(): this {
    return this;
  }

  share(): number {
    this.#mustEndExplicitly = true;
    return this.#fd;
  }

  detach(): void {
    this.#mustEndExplicitly = false;
    unwatch(this.#fd);
  }

  close(): void {
    // A hung sibling may still hold a duplicate. After close(2) alone, the kernel would go on
    // queueing clients that nobody accepts. shutdown(2) stops the listening for every process.
    if (this.#mustEndExplicitly) libc.shutdown(this.#fd, C.SHUT_RD);
    forgetBeforeClose(this.#fd);
    libc.close(this.#fd);
    this.#fd = -1;
  }

  onEvents(): void {
    if (!this.#isPaused) this.run();
  }

  /** Accepts until no client is left, or the Service has had its share of this turn. */
  run(): void {
    this.#isPaused = false;
    while (this.#fd >= 0 && !this.#isPaused) {
      const fd = this.#accept();
      if (fd >= 0) {
        // Another thread may have taken the spare's number while it was closed.
        if (spareFd < 0) spareFd = openSpare();
        if (this.#mayLackOptions) setClientOptions(fd);
        this.#acceptor.onClient(
          new SpliceLeg(NO_OWNER, this.#pipes).adopt(fd, decodeAddress(peer)),
        );
      } else {
        const code = errno() === EMFILE || errno() === ENFILE ? this.#shed() : errno();
        if (code === EAGAIN) return void (this.#mayLackOptions = false);
        if (code !== 0 && code !== ECONNABORTED) return this.#retryLater(code);
      }
      this.#isPaused = !this.#acceptor.mayAcceptMore(this);
    }
  }

  #accept(): number {
    peerLength[0] = peer.length;
    return libc.accept4(this.#fd, peerPointer, peerLengthPointer, C.SOCK_NONBLOCK | C.SOCK_CLOEXEC);
  }

  /** Resets the next client, with the help of the spare descriptor. Returns 0 or an errno. */
  #shed(): number {
    libc.close(spareFd);
    const fd = this.#accept();
    const code = fd < 0 ? errno() : 0;
    if (fd >= 0) {
      setTcpOptions(fd);
      libc.close(fd);
    }
    spareFd = openSpare();
    if (fd >= 0) this.#acceptor.onShed(decodeAddress(peer));
    return code;
  }

  #retryLater(code: number): void {
    this.#isPaused = true;
    this.#acceptor.onError(systemError('accept', -code));
    setTimeout(() => this.run(), RETRY_MS).unref();
  }
}

/** node:net binds and listens. We take the socket before libuv has polled it. */
export async function listen(
  address: SocketAddress,
  acceptor: Acceptor,
  pipes: Pipes,
): Promise<SpliceListener> {
  const server = createServer();
  await listenOn(server, address, acceptor);
  return new SpliceListener(takeDescriptor(tcpHandleOf(server).fd, server), acceptor, pipes);
}
