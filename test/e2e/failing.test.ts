// @module-tag slow
import { expect, test } from 'vitest';
import {
  askBoth,
  askTcp,
  freePort,
  openTcp,
  openUdp,
  runSvclb,
  serviceWith,
  startBackend,
  type Svclb,
} from '../support/index.ts';
import { serve, serveOne } from './serve.ts';

const nobody = async () => ({ address: '127.0.0.1', port: await freePort() });

async function states(svclb: Svclb) {
  const service = await svclb.service('a');
  return [service.state, ...service.ports.map(({ state }) => state)];
}

async function portErrors(svclb: Svclb) {
  const { body } = await svclb.get('/metrics');
  return body.split('\n').filter((line) => line.startsWith('svclb_port_errors'));
}

test('a wrong targetPort shows everywhere, closes no listener, and clears on a success', async () => {
  const [port, backend] = [await freePort(), await nobody()];
  const { svclb } = await serve(serviceWith('a', port, [backend]));
  const say = async (...args: string[]) =>
    (await runSvclb([...args, '--admin', svclb.admin])).stdout;
  expect(await states(svclb)).toEqual(['serving', 'serving', 'serving']);

  expect(await askTcp(port)).toBe('reset');
  expect(await states(svclb)).toEqual(['partial', 'failing', 'serving']);
  (await openUdp(port)).socket.send('ping');
  await expect.poll(() => states(svclb)).toEqual(['failing', 'failing', 'failing']);

  const words = new RegExp(`127.0.0.1:${backend.port} .*ECONNREFUSED.*targetPort`, 's');
  expect(await svclb.reason('a', 'DialsFailing')).toMatch(words);
  expect(await say('status')).toMatch(/TCP +failing .*error DialsFailing: default\/a/s);
  expect(await say('explain', 'a', '--from', '127.0.0.1')).toMatch(
    /State: +failing.*Listening on:.*error DialsFailing.*gets\s+no\s+answer/s,
  );
  expect(await portErrors(svclb)).toEqual(
    ['TCP', 'UDP'].map(
      (protocol) =>
        `svclb_port_errors{namespace="default",service="a",port="${port}",protocol="${protocol}",code="DialsFailing"} 1`,
    ),
  );
  expect(await askTcp(port)).toBe('reset');

  await startBackend(backend);
  expect(await askBoth(port)).toEqual(['ping', 'ping']);
  expect(await states(svclb)).toEqual(['serving', 'serving', 'serving']);
  expect(await svclb.findings('a')).toEqual([]);
  expect(await portErrors(svclb)).toEqual([]);
  const logged = svclb.logs().filter(({ code }) => code === 'DialsFailing');
  expect(logged.map(({ msg }) => msg)).toEqual([
    expect.stringMatching(words),
    expect.stringMatching(words),
  ]);
});

test('a client that fails on every backend leaves one warning, with the cause', async () => {
  const port = await freePort();
  const { svclb } = await serve(serviceWith('a', port, [await nobody(), await nobody()]));
  const before = svclb.logs().length;
  expect(await askTcp(port)).toBe('reset');
  await expect.poll(() => svclb.output).toContain('serves nobody');
  expect(
    svclb
      .logs()
      .slice(before)
      .filter(({ level }) => level === 'warn'),
  ).toMatchObject([{ msg: 'a dial to a backend failed', cause: 'ECONNREFUSED' }]);
});

test('one bad backend of two is a warning, logged unasked, that goes with the backend', async () => {
  const [port, dead, live] = [await freePort(), await nobody(), await startBackend()];
  const { svclb, update } = await serve(serviceWith('a', port, [dead, live]));
  expect([await askTcp(port), await askTcp(port)]).toEqual(['ping', 'ping']);
  await expect.poll(() => svclb.output).toContain('DialsFailing');
  expect(await states(svclb)).toEqual(['serving', 'serving', 'serving']);
  expect(await svclb.findings('a')).toMatchObject([{ code: 'DialsFailing', severity: 'warning' }]);
  expect(await portErrors(svclb)).toEqual([]);
  await update(serviceWith('a', port, [live]));
  expect(await svclb.findings('a')).toEqual([]);
});

test("a port's error and a whole Service's each have a series until they are mended", async () => {
  const [backend, taken, port] = [await startBackend(), await startBackend(), await freePort()];
  const annotations = { 'svclb/balance': 'random' };
  const busy = serviceWith('busy', taken.port, [backend]);
  const { svclb, update } = await serve([
    ...busy,
    ...serviceWith('typo', port, [backend], { annotations }),
  ]);
  const series = (name: string, number: number, code: string) =>
    ['TCP', 'UDP'].map(
      (protocol) =>
        `svclb_port_errors{namespace="default",service="${name}",port="${number}",protocol="${protocol}",code="${code}"} 1`,
    );
  expect(await portErrors(svclb)).toEqual([
    ...series('busy', taken.port, 'PortInUse'),
    ...series('typo', port, 'BadAnnotation'),
  ]);
  taken.close();
  await update(busy, serviceWith('typo', port, [backend]));
  await expect.poll(() => portErrors(svclb)).toEqual([]);
});

test('an instance that is draining calls no address serving', async () => {
  const { svclb, port } = await serveOne();
  const client = await openTcp(port);
  expect(await client.ask()).toBe('ping');
  svclb.signal('SIGTERM');
  await expect.poll(() => askTcp(port)).toBe('refused');
  const { stdout } = await runSvclb(['status', '--admin', svclb.admin]);
  expect(stdout).toMatch(/TCP +refused +<none> +1 +1 .*warning Draining/s);
  expect(stdout).not.toContain('serving');
});
