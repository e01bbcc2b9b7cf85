import * as C from './abi.ts';
import { lastError } from './descriptor.ts';
import { ARCH, libc, libuv, pointerTo } from './libc.ts';

// The splice core's own event loop: edge-triggered epoll, run from an Immediate on Node's thread.
//
// libuv's epoll descriptor is in our set, so one epoll_wait(2) sleeps for both loops. We return to
// libuv when that descriptor is ready, or when uv_backend_timeout says that a timer is due or other
// work is waiting. libuv knows nothing of promises and nextTick callbacks, so a watcher that may
// have queued one must call `yieldSoon`.

export interface Watcher {
  onEvents(events: number): void;
}

const MAX_EVENTS = 256;

/**
 * The size of a `struct epoll_event` and the offsets of its fields, in 32-bit words. Its data field
 * holds the descriptor and then its generation.
 */
const STRIDE = C.epoll_event[ARCH].size / 4;
const EVENTS = C.epoll_event[ARCH].events / 4;
const FD = C.epoll_event[ARCH].data / 4;
const GENERATION = FD + 1;

const ready = new Int32Array(new ArrayBuffer(MAX_EVENTS * STRIDE * 4));
const readyPointer = pointerTo(ready);
const change = new Int32Array(new ArrayBuffer(STRIDE * 4));
const changePointer = pointerTo(change);

const epollFd = libc.epoll_create1(C.EPOLL_CLOEXEC);
if (epollFd < 0) throw lastError('epoll_create1');

/** By descriptor. */
const watchers: (Watcher | undefined)[] = [];
/**
 * A closed descriptor goes on raising events while a duplicate exists, as in a child process
 * between fork and exec. Each use of a descriptor number gets a new generation, so that such events
 * do not reach the next socket with that number.
 */
const generations: number[] = [];
let watched = 0;
let isRunning = false;
let mustYield = false;
let callbacks: (() => void)[] = [];
let afterBatch: (() => void) | undefined;

function epollControl(operation: number, fd: number, events: number): void {
  change[EVENTS] = events;
  change[FD] = fd;
  change[GENERATION] = generations[fd] ?? 0;
  if (libc.epoll_ctl(epollFd, operation, fd, changePointer) < 0) throw lastError('epoll_ctl');
}

const libuvFd = libuv.backendFd(libuv.loop);
epollControl(C.EPOLL_CTL_ADD, libuvFd, C.EPOLLIN);

function dispatch(count: number): void {
  for (let at = 0; at < count * STRIDE; at += STRIDE) {
    const fd = ready[at + FD] ?? libuvFd;
    if (fd === libuvFd) mustYield = true;
    else if (ready[at + GENERATION] === generations[fd]) {
      watchers[fd]?.onEvents(ready[at + EVENTS] ?? 0);
    }
  }
}

function runCallbacks(): void {
  const due = callbacks;
  callbacks = [];
  for (const callback of due) callback();
}

/** How long we may sleep before libuv needs to run: 0 if it has work now, and -1 for no limit. */
function libuvTimeoutMs(): number {
  libuv.updateTime(libuv.loop);
  return libuv.backendTimeout(libuv.loop);
}

/** Handles batches of events until libuv needs to run, and comes back in the next Immediate. */
function run(): void {
  isRunning = watched > 0 || callbacks.length > 0;
  if (!isRunning) return;
  // While a ref'd Immediate is pending, uv_backend_timeout returns 0 and we could never sleep. So
  // the next run is scheduled unref'd, and is ref'd only when we return.
  const nextRun = setImmediate(run).unref();
  mustYield = false;
  let maxWaitMs = libuvTimeoutMs();
  do {
    const timeoutMs = callbacks.length > 0 ? 0 : maxWaitMs;
    dispatch(libc.epoll_wait(epollFd, readyPointer, MAX_EVENTS, timeoutMs));
    if (callbacks.length > 0) runCallbacks();
    afterBatch?.();
  } while (!mustYield && (maxWaitMs = libuvTimeoutMs()) !== 0);
  nextRun.ref();
}

function start(): void {
  if (!isRunning) setImmediate(run);
  isRunning = true;
}

/** Implements `Core.afterPoll`. Unlike an Immediate, it does not need libuv's loop to run. */
export function afterPoll(callback: () => void): void {
  callbacks.push(callback);
  start();
}

/** Starts watching a descriptor, or changes its events. Throws if the kernel has no room for it. */
export function watch(fd: number, events: number, watcher: Watcher): void {
  if (watchers[fd] === watcher) return epollControl(C.EPOLL_CTL_MOD, fd, events | C.EPOLLET);
  // Filled with no gaps, or V8 would turn the arrays into dictionaries.
  while (watchers.length <= fd) {
    watchers.push(undefined);
    generations.push(0);
  }
  generations[fd] = ((generations[fd] ?? 0) + 1) | 0;
  epollControl(C.EPOLL_CTL_ADD, fd, events | C.EPOLLET);
  watchers[fd] = watcher;
  watched++;
  start();
}

/** Stops dispatching to a descriptor. The close that follows takes it out of the epoll set. */
export function forgetBeforeClose(fd: number): void {
  if (watchers[fd] === undefined) return;
  watchers[fd] = undefined;
  watched--;
}

/**
 * Stops watching a socket that stays open in a successor. close(2) would then leave it in our epoll
 * set, so it takes EPOLL_CTL_DEL.
 */
export function unwatch(fd: number): void {
  if (watchers[fd] !== undefined) epollControl(C.EPOLL_CTL_DEL, fd, 0);
  forgetBeforeClose(fd);
}

/** Gives Node's loop a turn after this batch of events. */
export function yieldSoon(): void {
  mustYield = true;
}

/** Sets what to do after each batch of events. */
export function onBatchEnd(callback: () => void): void {
  afterBatch = callback;
}
