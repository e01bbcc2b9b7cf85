import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { expect, test } from 'vitest';
import {
  askUdp,
  freePort,
  freePorts,
  here,
  inTurn,
  keepAsking,
  onCleanup,
  openUdp,
  service,
  serviceWith,
  sleep,
  slice,
} from '../support/index.ts';
import { namedBackends, serve, serveOne } from './serve.ts';

test('a sender with a fixed source port reaches the first endpoint that appears', async () => {
  const [a] = await namedBackends('a');
  const [port, fromPort] = await freePorts(2);
  const { update } = await serve(serviceWith('a', port, []));
  const sender = await openUdp(port, { fromPort });
  expect(await sender.ask()).toBe('refused');

  const stopSending = keepAsking(() => sender.ask(), 100);
  await update(serviceWith('a', port, [a]));
  await stopSending();
  expect(await sender.ask()).toBe('a');
});

test('a flow stays on its backend when another joins, and moves when its own is removed', async () => {
  const [a, b] = await namedBackends('a', 'b');
  const port = await freePort();
  const { update } = await serve(serviceWith('s', port, [a]));
  const sender = await openUdp(port);
  expect(await sender.ask()).toBe('a');

  await update(serviceWith('s', port, [b, a]));
  expect(await sender.ask()).toBe('a');
  await update(serviceWith('s', port, [b]));
  expect(await sender.ask()).toBe('b');
});

test(
  'a flow stays on a terminating endpoint until that stops serving',
  { tags: 'slow' },
  async () => {
    const [a, b] = await namedBackends('a', 'b');
    const port = await freePort();
    const terminating = (serving) => ({ ...a, ready: false, serving, terminating: true });
    const { update } = await serve(serviceWith('s', port, [a]));
    const sender = await openUdp(port);
    expect(await sender.ask()).toBe('a');

    await update(serviceWith('s', port, [terminating(true), b]));
    expect([await sender.ask(), await askUdp(port)]).toEqual(['a', 'b']);
    await update(serviceWith('s', port, [terminating(false), b]));
    expect(await sender.ask()).toBe('b');
  },
);

test('each reply comes from the address that was asked', { tags: 'slow' }, async () => {
  const addresses = ['127.0.0.1', '127.0.0.2'];
  const { port } = await serveOne({}, {}, ['--bind', addresses.join(',')]);
  const socket = await here.bindUdp({ address: '127.0.0.1', port: 0 });
  onCleanup(() => socket.close());
  for (const address of [...addresses, ...addresses]) {
    socket.send('ping', port, address);
    expect((await once(socket, 'message'))[1]).toMatchObject({ address, port });
  }
});

test(
  "a new flow's datagrams of 65,507, 0, 1,473 and 10 bytes all come back whole",
  { tags: 'slow' },
  async () => {
    const { port } = await serveOne();
    const { socket } = await openUdp(port);
    const sent = [65_507, 0, 1473, 10].map((size) => randomBytes(size));
    const received = [];
    socket.on('message', (datagram) => received.push(datagram.toString('base64')));
    for (const datagram of sent) socket.send(datagram);
    await expect.poll(() => received.length).toBe(4);
    expect(received).toEqual(sent.map((datagram) => datagram.toString('base64')));
  },
);

test('traffic from the backend alone keeps a flow alive', { tags: 'slow' }, async () => {
  const backend = await here.bindUdp({ address: '127.0.0.1', port: await freePort() });
  onCleanup(() => backend.close());
  const port = await freePort();
  const { svclb } = await serve(serviceWith('a', port, [backend.address()]), [
    '--udp-idle-timeout',
    '5s',
  ]);
  const { socket } = await openUdp(port);
  socket.send('subscribe');
  const [, flow] = await once(backend, 'message');

  let received = 0;
  socket.on('message', () => received++);
  await inTurn(100, () => sleep(100).then(() => backend.send('news', flow.port, flow.address)));
  await expect.poll(() => received).toBe(100);
  await expect.poll(() => svclb.metric('svclb_open_udp_flows')).toBe(0);
});

test(
  'an endpoint that is removed and restored 100 times under new flows leaks no socket',
  { tags: 'slow', timeout: 180_000 },
  async () => {
    const { svclb, backend, port, update } = await serveOne({ name: 'a' });
    const closeAll = () =>
      update(service('a', port), slice('a', backend.port, [], { name: 'a-0' }));
    await closeAll();
    const atRest = svclb.descriptors();

    const stopSending = keepAsking(() => askUdp(port, { timeoutMs: 20 }), 1);
    await inTurn(100, async () => {
      await update(serviceWith('a', port, [backend]));
      await closeAll();
    });
    expect(await stopSending()).toContain('a');
    await expect.poll(() => svclb.descriptors()).toBeLessThanOrEqual(atRest);

    await update(serviceWith('a', port, [backend]));
    expect(await askUdp(port)).toBe('a');
  },
);
