// @module-tag slow
import { beforeAll, describe, expect, test } from 'vitest';
import {
  askBoth,
  askTcp,
  askUdp,
  connectTcp,
  freePort,
  freePorts,
  inTurn,
  openTcp,
  readAll,
  serviceWith,
  startBackend,
} from '../support/index.ts';
import { namedBackends, serve, serveOne } from './serve.ts';

const annotated = (name, value) => ({ annotations: { [`svclb/${name}`]: value } });

/** What the backend receives from a client that sends `hello` and closes. */
async function receivedThrough(version) {
  const { port } = await serveOne({}, annotated('proxy-protocol', version));
  const socket = await connectTcp(port, { from: '127.0.0.9' });
  const clientPort = socket.localPort;
  return { port, clientPort, received: (await readAll(socket.end('hello'))).data };
}

test("svclb/proxy-protocol v1 puts the client's address before its first byte", async () => {
  const { port, clientPort, received } = await receivedThrough('v1');
  expect(received.toString()).toBe(`PROXY TCP4 127.0.0.9 127.0.0.1 ${clientPort} ${port}\r\nhello`);
});

test("svclb/proxy-protocol v2 puts the client's address before its first byte", async () => {
  const { port, clientPort, received } = await receivedThrough('v2');
  const ports = [clientPort, port].map((each) => each.toString(16).padStart(4, '0'));
  const header = ['0d0a0d0a000d0a515549540a', '21', '11', '000c', '7f000009', '7f000001', ...ports];
  expect(received.toString('hex')).toBe(header.join('') + Buffer.from('hello').toString('hex'));
});

test('the PROXY header does not wait for a silent client, and UDP gets none', async () => {
  const { port } = await serveOne({}, annotated('proxy-protocol', 'v1'));
  expect(await askTcp(port, { send: '' })).toMatch(/^PROXY TCP4 .*\r\n$/);
  expect(await askUdp(port)).toBe('ping');
});

test('svclb/bind lets two Services have one port on different loopback addresses', async () => {
  const [a, b] = await namedBackends('a', 'b');
  const port = await freePort();
  await serve([
    ...serviceWith('a', port, [a]),
    ...serviceWith('b', port, [b], annotated('bind', '127.0.0.2')),
  ]);
  expect(await askBoth(port)).toEqual(['a', 'a']);
  expect(await askBoth({ address: '127.0.0.2', port })).toEqual(['b', 'b']);
});

test('neither svclb/bind nor an external IP widens --bind', async () => {
  const options = { ...annotated('bind', '127.0.0.2'), spec: { externalIPs: ['127.0.0.3'] } };
  const { svclb, port } = await serveOne({}, options, ['--bind', '127.0.0.1']);
  expect(await askBoth({ address: '127.0.0.2', port })).toEqual(['refused', 'refused']);
  expect(await askBoth({ address: '127.0.0.3', port })).toEqual(['refused', 'refused']);
  expect(await svclb.reason('a', 'OutsideBind')).toContain('127.0.0.2');
  expect(await svclb.reason('a', 'ExternalIPRefused')).toContain('127.0.0.3');
});

test('svclb/max-connections resets and counts the excess, and admits again when there is room', async () => {
  const { svclb, port } = await serveOne({ name: 'a' }, annotated('max-connections', '2'));
  const [first, second] = await inTurn(2, () => openTcp(port));
  expect([await first.ask(), await second.ask(), await askTcp(port)]).toEqual(['a', 'a', 'reset']);
  expect(await svclb.metric('svclb_refusals_total', { reason: 'service_limit' })).toBe(1);
  first.close();
  await expect.poll(() => askTcp(port)).toBe('a');
});

test('svclb/udp-idle-timeout ends the flows of that Service alone', async () => {
  const backend = await startBackend();
  const [brief, usual] = await freePorts(2);
  const { svclb } = await serve([
    ...serviceWith('brief', brief, [backend], annotated('udp-idle-timeout', '500ms')),
    ...serviceWith('usual', usual, [backend]),
  ]);
  expect([await askUdp(usual), await askUdp(brief)]).toEqual(['ping', 'ping']);
  await expect.poll(() => svclb.metric('svclb_open_udp_flows', { service: 'brief' })).toBe(0);
  expect(await svclb.metric('svclb_open_udp_flows', { service: 'usual' })).toBe(1);
});

test('svclb/ip-mode VIP still leaves loopback to svclb', async () => {
  const { port } = await serveOne({ name: 'a' }, annotated('ip-mode', 'VIP'));
  expect(await askBoth(port)).toEqual(['a', 'a']);
});

describe('a bad value', () => {
  let lab, backend, port, other;
  beforeAll(async () => {
    [lab, backend, [port, other]] = [await serve([]), await startBackend(), await freePorts(2)];
  });

  test.each([
    ['proxy-protocol', 'v3'],
    ['bind', '300.1.1.1'],
    ['bind', '0.0.0.0'],
    ['balance', 'random'],
    ['max-connections', '-1'],
    ['udp-idle-timeout', 'soon'],
    ['ip-mode', 'Direct'],
  ])('of svclb/%s, %s, stops that Service alone and is named', async (name, value) => {
    await lab.update(
      serviceWith('bad', port, [backend], annotated(name, value)),
      serviceWith('good', other, [backend]),
    );
    expect(await askBoth(port)).toEqual(['refused', 'refused']);
    expect(await askBoth(other)).toEqual(['ping', 'ping']);
    const reason = await lab.svclb.reason('bad', 'BadAnnotation');
    expect(reason).toContain(`svclb/${name}`);
    expect(reason).toContain(value);
  });
});
