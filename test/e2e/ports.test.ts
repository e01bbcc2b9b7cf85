// @module-tag slow
import { expect, test } from 'vitest';
import {
  askBoth,
  askTcp,
  freePort,
  freePorts,
  keepAsking,
  openTcp,
  service,
  serviceWith,
  slice,
  startBackend,
} from '../support/index.ts';
import { namedBackends, serve, serveOne } from './serve.ts';

const OLD = { creationTimestamp: '2024-01-01T00:00:00Z' };
const NEW = { creationTimestamp: '2025-01-01T00:00:00Z' };

/** A Service with several TCP ports, all to one backend. */
function onPorts(name, ports, backend, options = {}) {
  const named = (port) => ({ name: `p${port}`, port });
  const targets = ports.map((port) => ({ ...named(port), port: backend.port }));
  return [service(name, ports.map(named), options), slice(name, targets, [backend.address])];
}

test('both loopback addresses serve TCP and UDP, and no other address does', async () => {
  const { port } = await serveOne({ name: 'a' });
  expect(await askBoth(port)).toEqual(['a', 'a']);
  expect(await askBoth({ address: '::1', port })).toEqual(['a', 'a']);
  expect(await askBoth({ address: '127.0.0.2', port })).toEqual(['refused', 'refused']);
});

test('the newer Service keeps its other port, is told who has this one, and takes over', async () => {
  const [a, b] = await namedBackends('a', 'b');
  const [shared, own] = await freePorts(2);
  const newer = onPorts('b', [shared, own], b, NEW);
  const { svclb, update } = await serve([...newer, ...onPorts('a', [shared], a, OLD)]);
  expect([await askTcp(shared), await askTcp(own)]).toEqual(['a', 'b']);
  expect(await svclb.reason('b', 'PortConflict')).toContain('default/a');

  await update(newer);
  expect([await askTcp(shared), await askTcp(own)]).toEqual(['b', 'b']);
  expect(await svclb.reason('b', 'PortConflict')).toBe('');
});

test('age decides a clash before the name does', async () => {
  const [a, z] = await namedBackends('a', 'z');
  const port = await freePort();
  await serve([...serviceWith('a', port, [a], NEW), ...serviceWith('z', port, [z], OLD)]);
  expect(await askBoth(port)).toEqual(['z', 'z']);
});

test('a Service with no backends keeps its claim against a newer one', async () => {
  const [b] = await namedBackends('b');
  const port = await freePort();
  const { svclb } = await serve([service('a', port, OLD), ...serviceWith('b', port, [b], NEW)]);
  expect(await askBoth(port)).toEqual(['refused', 'refused']);
  expect(await svclb.reason('b', 'PortConflict')).toContain('default/a');
});

test('two Services share a port number when their protocols differ', async () => {
  const [a, b] = await namedBackends('a', 'b');
  const port = await freePort();
  await serve([
    ...onPorts('a', [port], a),
    service('b', [{ port, protocol: 'UDP' }]),
    slice('b', [{ port: b.port, protocol: 'UDP' }], [b.address]),
  ]);
  expect(await askBoth(port)).toEqual(['a', 'b']);
});

test('another program keeps its port and its clients, and svclb takes the port within 5 s of its exit', async () => {
  const [a, other] = await namedBackends('a', 'other');
  const port = await freePort();
  const { svclb, update } = await serve(onPorts('a', [port], a));
  const stopAsking = keepAsking(() => askTcp(port));
  const theirs = await openTcp(other);

  await update(onPorts('a', [port, other.port], a));
  expect(await svclb.reason('a', 'PortInUse')).toContain(`127.0.0.1:${other.port}`);
  expect([await theirs.ask(), await askTcp(other)]).toEqual(['other', 'other']);

  other.close();
  await expect.poll(() => askTcp(other), { timeout: 5000 }).toBe('a');
  expect(await stopAsking()).toEqual(['a']);
});

test.runIf(process.platform === 'linux')(
  'a program that binds the port of a Service with no backends is reported until it exits',
  async () => {
    const port = await freePort();
    const { svclb } = await serve([service('a', port)]);
    const inUse = async () =>
      (await svclb.findings('a')).filter(({ code }) => code === 'PortInUse');
    const other = await startBackend({ port });
    await expect.poll(inUse).toHaveLength(2);
    other.close();
    await expect.poll(inUse).toEqual([]);
  },
);

test('a reserved port, the admin port and an SCTP port are refused, and the rest serves', async () => {
  const [a] = await namedBackends('a');
  const [reserved, port] = await freePorts(2);
  const { svclb, update } = await serve([], ['--reserved-ports', String(reserved)]);
  const objects = onPorts('a', [reserved, svclb.adminPort, port], a);
  objects[0].spec.ports.push({ name: 'sctp', port, protocol: 'SCTP' });
  await update(objects);

  expect([await askTcp(reserved), await askTcp(port)]).toEqual(['refused', 'a']);
  expect(await askTcp({ address: '::1', port: svclb.adminPort })).toBe('refused');
  const errors = (await svclb.findings('a')).filter(({ severity }) => severity === 'error');
  expect(errors.map(({ code }) => code).toSorted()).toEqual([
    'ReservedPort',
    'ReservedPort',
    'UnsupportedProtocol',
  ]);
});

test("--map-port listens on another port in place of the Service's", async () => {
  const [a] = await namedBackends('a');
  const [port, mapped] = await freePorts(2);
  await serve(serviceWith('a', port, [a]), ['--map-port', `${port}=${mapped}`]);
  expect(await askBoth(mapped)).toEqual(['a', 'a']);
  expect(await askBoth(port)).toEqual(['refused', 'refused']);
});

test('a backend that is one of our own listeners is never dialled', async () => {
  const [first, second] = await freePorts(2);
  const at = (port) => [{ address: '127.0.0.1', port }];
  const { svclb } = await serve([
    ...serviceWith('a', first, at(second)),
    ...serviceWith('b', second, at(first)),
  ]);
  expect(await askBoth(first)).toEqual(['refused', 'refused']);
  expect(await svclb.reason('a', 'BackendIsListener')).toContain(`127.0.0.1:${second}`);
});
