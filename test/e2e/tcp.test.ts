import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { expect, test } from 'vitest';
import {
  askTcp,
  atOnce,
  connectTcp,
  failureOf,
  freePorts,
  inTurn,
  onCleanup,
  openTcp,
  readAll,
  serviceWith,
  startBackend,
  tally,
} from '../support/index.ts';
import { serve, serveOne, socketsInCloseWait } from './serve.ts';

const MIB = 1024 * 1024;

test(
  '200 connections that the backend closes first leave no socket behind',
  { tags: 'slow' },
  async () => {
    const { svclb, port } = await serveOne({
      onConnection: (socket) => socket.resume().end('bye'),
    });
    const visit = async () => {
      const socket = await connectTcp(port);
      const { data, end } = await readAll(socket);
      socket.end();
      return `${data.toString()} ${end}`;
    };
    // The first connection may open descriptors that are kept for good.
    await visit();
    await expect.poll(() => svclb.metric('svclb_open_connections')).toBe(0);
    const atRest = svclb.descriptors();

    expect(tally(await atOnce(200, visit))).toEqual({ 'bye closed': 200 });
    await expect.poll(() => svclb.descriptors()).toBeLessThanOrEqual(atRest);
    await expect.poll(() => socketsInCloseWait(svclb.pid)).toBe(0);
  },
);

test(
  'a slow reader gets all 8 MiB that the backend wrote before it closed, then a clean end',
  { tags: 'slow' },
  async () => {
    const sent = randomBytes(8 * MIB);
    const { port } = await serveOne({
      onConnection: (socket) => socket.end(sent, () => socket.destroy()),
    });
    const socket = await connectTcp(port);
    socket.on('data', () => {
      socket.pause();
      setTimeout(() => socket.resume(), 5);
    });
    const { data, end } = await readAll(socket);
    expect({ intact: data.equals(sent), end }).toEqual({ intact: true, end: 'closed' });
  },
);

test('a client that has closed its side still gets the answer', { tags: 'slow' }, async () => {
  const { port } = await serveOne({
    onConnection: (socket) => void readAll(socket).then(({ data }) => socket.end(`${data.length}`)),
  });
  const socket = await connectTcp(port);
  socket.end(Buffer.alloc(MIB));
  expect(await readAll(socket)).toEqual({ data: Buffer.from(`${MIB}`), end: 'closed' });
});

test(
  'an upload fails by reset when the backend sends FIN and then resets, and leaves nothing to drain',
  { tags: 'slow' },
  async () => {
    const { svclb, backend, port } = await serveOne(
      { onConnection: (socket) => socket.resume().end() },
      {},
      ['--drain-timeout', '10m'],
    );
    const socket = await connectTcp(port);
    const failed = once(socket, 'error');
    const chunk = Buffer.alloc(256 * 1024);
    socket.on('drain', () => socket.write(chunk)).write(chunk);
    // A write that the kernel takes whole brings no 'drain'.
    const writer = setInterval(() => socket.writableNeedDrain || socket.write(chunk), 5);
    onCleanup(() => clearInterval(writer));

    await once(socket.resume(), 'end');
    for (const accepted of backend.open) accepted.resetAndDestroy();
    expect(failureOf((await failed)[0])).toBe('reset');
    expect(await svclb.stop()).toBe(0);
  },
);

test(
  'each of 200 clients sees a reset when the backend resets in the middle of a download',
  { tags: 'slow' },
  async () => {
    const { svclb, port } = await serveOne({
      onConnection(socket) {
        socket.write(Buffer.alloc(1000));
        socket.once('data', () => socket.resetAndDestroy());
      },
    });
    const download = async () => {
      const socket = await connectTcp(port);
      socket.once('data', () => socket.write('got some'));
      return (await readAll(socket)).end;
    };
    expect(tally(await inTurn(200, download))).toEqual({ reset: 200 });
    expect((await svclb.get('/healthz')).status).toBe(200);
  },
);

test("a client's reset reaches the backend as a reset", { tags: 'slow' }, async () => {
  const ends: ReturnType<typeof readAll>[] = [];
  const { port } = await serveOne({
    onConnection: (socket) => ends.push(readAll(socket.once('data', () => socket.write('ok')))),
  });
  const client = await openTcp(port);
  expect(await client.ask()).toBe('ok');
  client.socket.resetAndDestroy();
  expect(await Promise.all(ends)).toMatchObject([{ end: 'reset' }]);
});

test('an endpoint that is not ready means refused; ready with nothing listening, reset', async () => {
  const [port, dead] = await freePorts(2);
  const objects = (ready) => serviceWith('a', port, [{ address: '127.0.0.1', port: dead, ready }]);
  const { update } = await serve(objects(false));
  await expect(connectTcp(port)).rejects.toMatchObject({ code: 'ECONNREFUSED' });

  await update(objects(true));
  const sayNothing = () =>
    connectTcp(port).then(async (socket) => (await readAll(socket)).end, failureOf);
  expect(tally(await inTurn(20, sayNothing))).toEqual({ reset: 20 });
  expect(tally(await inTurn(20, () => askTcp(port)))).toEqual({ reset: 20 });
});

test('a refused dial moves to another backend with no byte lost', { tags: 'slow' }, async () => {
  const [port, ...dead] = await freePorts(3);
  const backends = [
    ...dead.map((each) => ({ address: '127.0.0.1', port: each })),
    await startBackend(),
  ];
  const { svclb } = await serve(serviceWith('a', port, backends));
  const intact = await atOnce(20, async () => {
    const [socket, sent] = [await connectTcp(port), randomBytes(300_000)];
    return (await readAll(socket.end(sent))).data.equals(sent);
  });
  expect(intact).not.toContain(false);
  expect(await svclb.metric('svclb_dial_failures_total')).toBeGreaterThan(0);
});
