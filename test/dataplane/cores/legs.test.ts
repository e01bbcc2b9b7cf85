import { once } from 'node:events';
import type { Socket } from 'node:net';
import { describe, expect, test } from 'vitest';
import { bufferedBytes } from '../../../src/dataplane/cores/read-buffer.ts';
import { type Leg, LegOwner, NO_OWNER } from '../../../src/dataplane/tcp/leg.ts';
import { onCleanup, startBackend } from '../../support/index.ts';
import { FAST_CORES, MIB, watch } from '../harness.ts';

describe.each(FAST_CORES)('the $name core', (core) => {
  async function dial(onConnection: (socket: any) => void, owner: Partial<LegOwner> = {}) {
    const backend = await startBackend({ onConnection });
    const leg = await new Promise<Leg>((onConnect) =>
      core.dial(backend, Object.assign(new LegOwner(), owner, { onConnect })),
    );
    onCleanup(() => leg.reset());
    return leg;
  }

  /** The chunks in which a download arrives. */
  async function download(): Promise<{ data: Buffer; length: number }[]> {
    const chunks: { data: Buffer; length: number }[] = [];
    const sink = { send: (data, length) => chunks.push({ data, length }) > 0 };
    let hasEnded = false;
    const leg = await dial((socket) => socket.end(Buffer.alloc(4 * MIB)), {
      onForwarded: () => void setImmediate(() => leg.forward(sink)),
      onEnd: () => (hasEnded = true),
    });
    leg.forward(sink);
    await expect.poll(() => hasEnded).toBe(true);
    return chunks;
  }

  const longestRead = async () => Math.max(...(await download()).map(({ length }) => length));

  test('downloads allocate no memory for their chunks', async () => {
    const chunks = [...(await download()), ...(await download())];
    expect(new Set(chunks.map(({ data }) => data.buffer)).size).toBe(1);
    expect(bufferedBytes()).toBe(0);
  });

  test('reads shrink while much is buffered for a stalled peer, and grow back', async () => {
    const stalled = await dial(() => {});
    expect(stalled.send(Buffer.alloc(48 * MIB), 48 * MIB)).toBe(false);
    const whileStalled = await longestRead();
    stalled.reset();
    await expect.poll(bufferedBytes).toBe(0);
    expect(await longestRead()).toBeGreaterThan(2 * whileStalled);
  });

  test('a half-close that meets a reset loses none of the stream that had ended before it', async () => {
    let server: Socket | undefined;
    const heard: string[] = [];
    const leg = await dial((socket) => (server = socket), {
      onForwarded: () => true,
      onEnd: () => heard.push('end'),
      onError: () => heard.push('error'),
    });
    await expect.poll(() => server).toBeDefined();
    await once(server!.end('whole'), 'finish');
    await once(server!.resetAndDestroy(), 'close');
    leg.shutdown();
    leg.forward({ send: (data, length) => heard.push(data.toString('latin1', 0, length)) > 0 });
    await expect.poll(() => heard).toEqual(['whole', 'end']);
  });

  test('a dial that is given up just as the kernel completes it resets the backend', async () => {
    let atBackend: ReturnType<typeof watch> | undefined;
    const backend = await startBackend({ onConnection: (socket) => (atBackend = watch(socket)) });
    const leg = core.dial(backend, NO_OWNER);
    // Blocks the thread, so that the handshake ends and the leg does not hear of it.
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 50);
    leg.reset();
    await expect.poll(() => atBackend?.end).toBe('reset');
  });

  test('an answer ahead of a reset is still read when a buffered write meets the reset', async () => {
    let server: Socket | undefined;
    const heard: string[] = [];
    const sink = { send: (data, length) => heard.push(data.toString('latin1', 0, length)) > 0 };
    const leg = await dial((socket) => (server = socket), {
      onWriteError(error) {
        heard.push(error.code);
        leg.forward(sink);
      },
    });
    await expect.poll(() => server).toBeDefined();
    // The server does not read, so most of the upload stays buffered. The leg is not being read
    // either, so only the write of that rest can meet the reset.
    const upload = Buffer.alloc(48 * MIB);
    expect(leg.send(upload, upload.length)).toBe(false);
    server!.write('413 too large', () => server!.resetAndDestroy());
    await expect.poll(() => heard).toEqual(['ECONNRESET', '413 too large']);
  });
});
