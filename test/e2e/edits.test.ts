import { writeFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import {
  askBoth,
  askTcp,
  freePort,
  keepAsking,
  openTcp,
  serviceWith,
  waitFor,
} from '../support/index.ts';
import { namedBackends, serve, serveOne } from './serve.ts';

test('a changed port moves the listener, and an open connection goes on', async () => {
  const { backend, port, update } = await serveOne({ name: 'a' });
  const [connection, moved] = [await openTcp(port), await freePort()];
  expect(await connection.ask()).toBe('a');
  await update(serviceWith('a', moved, [backend]));
  expect(await askBoth(port)).toEqual(['refused', 'refused']);
  expect(await askBoth(moved)).toEqual(['a', 'a']);
  expect(await connection.ask()).toBe('a');
});

test("a deleted Service's port closes, and its series go with its last connection", async () => {
  const { svclb, port, update } = await serveOne({ name: 'a' });
  const connection = await openTcp(port);
  expect(await connection.ask()).toBe('a');
  await update();
  expect(await askBoth(port)).toEqual(['refused', 'refused']);
  expect(await connection.ask()).toBe('a');
  expect(
    await svclb.metric('svclb_connections_total', { namespace: 'default', service: 'a', port }),
  ).toBe(1);

  connection.close();
  await expect.poll(async () => (await svclb.get('/metrics')).body).not.toContain('service="a"');
});

test('replacing every backend, again and again, fails no connection', async () => {
  const backends = await namedBackends('a', 'b', 'c', 'd');
  const port = await freePort();
  const { update } = await serve(serviceWith('s', port, [backends[0]]));
  const stopAsking = keepAsking(() => askTcp(port), 1);
  for (const backend of backends) {
    await update(serviceWith('s', port, [backend]));
    await waitFor('the new backend to get a client', () => backend.connections > 0);
  }
  expect(await stopAsking()).toEqual(['a', 'b', 'c', 'd']);
});

test('a file that turns bad keeps its last good content and logs why, until it is mended', async () => {
  const { svclb, file, port, update } = await serveOne({ name: 'a' });
  writeFileSync(file.path, 'kind: Service\nspec: [unclosed\n');
  await expect.poll(() => svclb.output).toMatch(/services\.yaml:\d+/);
  expect(await askBoth(port)).toEqual(['a', 'a']);

  await update(serviceWith('a', port, await namedBackends('mended')));
  expect(await askBoth(port)).toEqual(['mended', 'mended']);
});

test.each([
  ['another type', { spec: { type: 'ClusterIP' } }],
  ['another class', { spec: { loadBalancerClass: 'example.com/other' } }],
  ['another proxy', { labels: { 'service.kubernetes.io/service-proxy-name': 'other' } }],
])(
  'a Service is let go while it has %s, and served again after',
  { tags: 'slow' },
  async (_, options) => {
    const { backend, port, update } = await serveOne({ name: 'a' });
    await update(serviceWith('a', port, [backend], options));
    expect(await askBoth(port)).toEqual(['refused', 'refused']);
    await update(serviceWith('a', port, [backend]));
    expect(await askBoth(port)).toEqual(['a', 'a']);
  },
);
