import { beforeAll, expect, test } from 'vitest';
import { createLan } from '../lab/index.ts';
import { askBoth, askTcp, inTurn, spawnSvclb, startBackend, tally } from '../support/index.ts';
import { at } from './serving.ts';

let node, client, stranger, destinations;

beforeAll(async () => {
  const lan = await createLan();
  [node, client, stranger, destinations] = await Promise.all(
    [10, 20, 21, 30].map((number) => lan.addHost(number)),
  );
  for (const name of ['ipv4', 'ipv6']) {
    await startBackend({ name, address: destinations[name], port: 8080, on: destinations });
  }
});

/** svclb with no arguments and the variables that k3s gives klipper-lb. */
function startAsKlipper(variables) {
  const env = {
    SRC_PORT: '80',
    DEST_PROTO: 'TCP',
    DEST_PORT: '8080',
    SRC_RANGES: '0.0.0.0/0',
    ...variables,
  };
  return spawnSvclb([], { env, on: node });
}

test('SRC_PORT is relayed on every address, with no admin listener and no rule', async () => {
  const svclb = startAsKlipper({ DEST_IPS: destinations.ipv4 });
  await expect.poll(() => askBoth(at(node.ipv4, 80), { on: client })).toEqual(['ipv4', 'refused']);
  expect(await askTcp(80, { on: node })).toBe('ipv4');
  expect(await node.exec(['ss', '-Hltun', 'sport != 80'])).toBe('');
  expect(await node.exec(['iptables-save'])).not.toContain('SVCLB');
  expect(await svclb.stop()).toBe(0);
});

test('UDP is relayed too', async () => {
  startAsKlipper({ DEST_PROTO: 'UDP', DEST_IPS: destinations.ipv4 });
  await expect.poll(() => askBoth(at(node.ipv4, 80), { on: client })).toEqual(['refused', 'ipv4']);
});

test("with DEST_IPS of both families, each client reaches its own family's", async () => {
  startAsKlipper({
    DEST_IPS: `${destinations.ipv4},${destinations.ipv6}`,
    SRC_RANGES: '0.0.0.0/0,::/0',
  });
  for (const family of ['ipv4', 'ipv6']) {
    const ask = () => askTcp(at(node[family], 80), { on: client });
    await expect.poll(async () => tally(await inTurn(4, ask))).toEqual({ [family]: 4 });
  }
});

test('a client outside SRC_RANGES is reset', async () => {
  startAsKlipper({ DEST_IPS: destinations.ipv4, SRC_RANGES: `198.51.100.0/24,${client.ipv4}/32` });
  await expect.poll(() => askTcp(at(node.ipv4, 80), { on: client })).toBe('ipv4');
  expect(await askTcp(at(node.ipv4, 80), { on: stranger })).toBe('reset');
});

test('a port that a node would reserve is served, since the pod has a network of its own', async () => {
  startAsKlipper({ SRC_PORT: '22', DEST_IPS: destinations.ipv4 });
  await expect.poll(() => askTcp(at(node.ipv4, 22), { on: client })).toBe('ipv4');
});
