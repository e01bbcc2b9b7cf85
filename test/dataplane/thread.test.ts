import { execFileSync } from 'node:child_process';
import { pathToFileURL } from 'node:url';
import { expect, test, vi } from 'vitest';
import { Sweeper } from '../../src/dataplane/sweeper.ts';
import { startRelayThread } from '../../src/dataplane/thread/thread.ts';
import {
  askTcp,
  askUdp,
  freePort,
  freePorts,
  onCleanup,
  openTcp,
  recordingLog,
  startBackend,
  tempFile,
} from '../support/index.ts';
import { CORES, local, relayed, SETTINGS, tcp, udp } from './harness.ts';

function start(entry = new URL('../../dist/relay-thread.js', import.meta.url)) {
  const [log, onDeath] = [recordingLog(), vi.fn()];
  const relay = startRelayThread({ entry, settings: SETTINGS, log, onDeath });
  onCleanup(() => relay.destroy());
  const serve = (...services: any[]) => relay.apply({ services, boundBySibling: [] });
  return { relay, log, onDeath, serve };
}

test('the thread serves, reports what it could not bind, logs, and drains', async () => {
  const { relay, log, serve } = start();
  const [port, broken, dead] = (await freePorts(3)) as [number, number, number];
  const backend = await startBackend();
  const pools = [tcp(port, [backend]), udp(port, [backend]), tcp(broken, [local(dead)])];
  const results = await serve(relayed('a', [...pools, tcp(backend.port, [local(dead)])]));
  expect(results).toEqual({ [`127.0.0.1:${backend.port}/TCP`]: { kind: 'busy' } });
  expect([await askUdp(port), await askTcp(broken)]).toEqual(['ping', 'reset']);
  await expect.poll(() => log.messages('warn')).toContain('a dial to a backend failed');

  const client = await openTcp(port);
  await client.ask();
  const drained = relay.drain(60_000);
  await relay.ping();
  expect([await askTcp(port), await client.ask()]).toEqual(['refused', 'ping']);
  const stats = await relay.stats();
  expect([stats.core, stats.ports.map(({ open }) => open)]).toEqual([CORES[0].name, [1, 0, 0, 0]]);
  client.close();
  await drained;
});

test('clients are answered while the main thread is blocked', async () => {
  const [port, backendPort] = (await freePorts(2)) as [number, number];
  await start().serve(relayed('a', [tcp(port, [local(backendPort)])]));
  const script = `const net = require('node:net');
    net.createServer((socket) => socket.end('relayed')).listen(${backendPort}, '127.0.0.1', () =>
      net.connect(${port}, '127.0.0.1').pipe(process.stdout)).unref();`;
  expect(String(execFileSync(process.execPath, ['-e', script], { timeout: 20_000 }))).toBe(
    'relayed',
  );
});

test('overlapping calls each get their own answer, with every port of a large plan', async () => {
  const { relay, serve } = start();
  const services = Array.from({ length: 1000 }, (_, index) =>
    relayed(`s${index}`, [tcp(80, [], { listeners: [] })]),
  );
  await serve(...services);
  const [first, second] = await Promise.all([relay.stats(), relay.stats(), serve(...services)]);
  expect(first.ports.map((port) => port.service)).toEqual(services.map(({ name }) => name));
  expect(second.ports).toEqual(first.ports);
  await Promise.all([serve(), serve(...services), serve(services[7])]);
  expect((await relay.stats()).ports).toMatchObject([{ service: 's7' }]);
});

test('destroy resets connections and frees the ports, and is not a death', async () => {
  const { relay, serve, onDeath } = start();
  const port = await freePort();
  await serve(relayed('a', [tcp(port, [await startBackend()])]));
  const client = await openTcp(port);
  await client.ask();
  await Promise.all([relay.destroy(), relay.destroy()]);
  expect([await client.ended, await askTcp(port)]).toEqual(['reset', 'refused']);
  expect(onDeath).not.toHaveBeenCalled();
});

test('a thread that throws is reported once, frees its ports, and fails every call', async () => {
  const { relay, serve, onDeath } = start();
  const port = await freePort();
  await serve(relayed('a', [tcp(port, [await startBackend()])]));
  await expect(serve({ name: 'malformed' })).rejects.toThrow(/pools/);
  await expect(relay.ping()).rejects.toThrow(/pools/);
  await expect.poll(() => askTcp(port)).toBe('refused');
  await relay.destroy();
  expect(onDeath).toHaveBeenCalledTimes(1);
});

test('a thread that exits quietly is a death too', async () => {
  const { relay, onDeath } = start(pathToFileURL(tempFile('exits.mjs', '')));
  await expect(relay.ping()).rejects.toThrow('exited with code 0');
  expect(onDeath).toHaveBeenCalledTimes(1);
});

test('a thread that hangs cannot hold up a drain or its own end', { tags: 'slow' }, async () => {
  const stuck = 'Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 60_000)';
  const { relay, log } = start(pathToFileURL(tempFile('stuck.mjs', stuck)));
  await relay.drain(10);
  await relay.destroy();
  expect(log.lines.map(({ fields }) => fields.call)).toEqual(['drain', 'destroy']);
});

test('a stall of the thread shows as its delay', async () => {
  const sweeper = new Sweeper(10, () => {});
  onCleanup(() => sweeper.stop());
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 300);
  await expect.poll(() => sweeper.delaySeconds).toBeGreaterThan(0.28);
});
