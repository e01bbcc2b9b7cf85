import { LOOPBACK, type SocketAddress } from '../../model/address.ts';
import { withDeadline } from '../../timing/deadline.ts';
import { type Leg, LegOwner, type Sink } from '../tcp/leg.ts';
import { bindUdp, type DatagramOwner } from '../udp/sockets.ts';
import type { Core } from './core.ts';

// The fast cores rely on parts of Node that are undocumented or experimental. So each is tested
// over loopback at start, before it is trusted with traffic.

const TIMEOUT_MS = 10_000;
const ANY_PORT: SocketAddress = { address: LOOPBACK.IPv4, port: 0 };
const DATAGRAM = Buffer.from('svclb self-test');

/** Long enough for a core to treat it as a bulk transfer. */
const STREAM = Buffer.alloc(256 * 1024, DATAGRAM);

interface TestRun {
  pass(): void;
  fail: (error: unknown) => void;
  onCleanup(cleanup: () => void): void;
}

/** Fails the test on any error of its leg. */
class TestPeer extends LegOwner {
  protected readonly run: TestRun;

  constructor(run: TestRun) {
    super();
    this.run = run;
  }

  override onWriteError(error: unknown): void {
    this.run.fail(error);
  }

  override onError(_leg: Leg, error: unknown): void {
    this.run.fail(error);
  }
}

/** Sends back what a leg receives. It pauses after each chunk, to exercise back-pressure. */
class EchoServer extends TestPeer {
  readonly #leg: Leg;

  constructor(leg: Leg, run: TestRun) {
    super(run);
    this.#leg = leg;
  }

  override onForwarded(_length: number, isSent: boolean): boolean {
    if (isSent) this.onDrain();
    return false;
  }

  override onDrain(): void {
    setImmediate(() => this.#leg.forward(this.#leg));
  }

  override onEnd(): void {
    this.#leg.shutdown();
  }
}

/** Sends the stream, half-closes, and expects the same bytes and a clean end. */
class EchoClient extends TestPeer {
  readonly #received: Buffer[] = [];
  #leg: Leg | undefined;

  override onConnect(leg: Leg): void {
    const sink: Sink = {
      send: (data, length) => this.#received.push(Buffer.from(data.subarray(0, length))) > 0,
    };
    this.#leg = leg;
    if (leg.send(STREAM, STREAM.length)) leg.shutdown();
    leg.forward(sink);
  }

  override onForwarded(): boolean {
    return true;
  }

  override onDrain(): void {
    this.#leg?.shutdown();
  }

  override onEnd(): void {
    if (STREAM.equals(Buffer.concat(this.#received))) this.run.pass();
    else this.run.fail(new Error('the echo differs'));
  }
}

async function echoStream(core: Core, run: TestRun): Promise<void> {
  const onClient = (leg: Leg): void => {
    run.onCleanup(() => leg.reset());
    leg.owner = new EchoServer(leg, run);
    if (leg.remoteAddress()?.address === LOOPBACK.IPv4) leg.forward(leg);
    else run.fail(new Error("the client's address is wrong"));
  };
  const listening = await core.listen(ANY_PORT, {
    onClient,
    mayAcceptMore: () => true,
    onShed: () => run.fail(new Error('no descriptor is free')),
    onError: run.fail,
  });
  run.onCleanup(() => listening.close());
  const leg = core.dial({ ...ANY_PORT, port: listening.port }, new EchoClient(run));
  run.onCleanup(() => leg.reset());
}

async function echoDatagram(core: Core, run: TestRun): Promise<void> {
  const ownerWith = (onDatagram: DatagramOwner['onDatagram']): DatagramOwner => ({
    onDatagram,
    onError: run.fail,
    onDrops: () => run.fail(new Error('the datagram was not sent')),
  });
  const bound = await bindUdp(ANY_PORT);
  const address = bound.address();
  const listener = core.adoptListener(
    bound,
    ownerWith((data, length) => listener.replyPath(listener.sender()).send(data, length)),
  );
  run.onCleanup(() => listener.close());
  const flow = await core.openFlow(
    address,
    ownerWith((data, length) => {
      if (DATAGRAM.equals(data.subarray(0, length))) run.pass();
      else run.fail(new Error('the datagram differs'));
    }),
  );
  run.onCleanup(() => flow.close());
  flow.send(DATAGRAM, DATAGRAM.length);
}

async function runEcho(core: Core, echo: typeof echoStream): Promise<void> {
  const cleanups: (() => void)[] = [];
  const start = (): Promise<void> =>
    new Promise((resolve, reject) => {
      // The splice core's loop yields to Node for an Immediate, but not for a resolved promise.
      const run: TestRun = {
        pass: () => setImmediate(resolve),
        fail: (error) => setImmediate(reject, error),
        onCleanup: (cleanup) => cleanups.push(cleanup),
      };
      echo(core, run).catch(reject);
    });
  try {
    await withDeadline(start, { timeoutMs: TIMEOUT_MS, message: 'no echo came' });
  } finally {
    for (const cleanup of cleanups) cleanup();
  }
}

/** Rejects unless the core can echo a stream and a datagram over loopback. */
export async function selfTest(core: Core): Promise<void> {
  await runEcho(core, echoStream);
  await runEcho(core, echoDatagram);
}
