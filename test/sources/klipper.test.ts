import { expect, test } from 'vitest';
import { InputError } from '../../src/util/errors.ts';
import { klipperSource } from '../../src/sources/klipper.ts';

const ENV = { SRC_PORT: '80', DEST_PROTO: 'TCP', DEST_PORT: '30080', DEST_IPS: '10.43.0.5' };
const snapshotOf = (env: object) => klipperSource({ ...ENV, ...env }).snapshot();

test.each([',', ' ', ', '])('reads a dual-stack pod of k3s, with lists joined by %j', (joint) => {
  const lists = { DEST_IPS: `10.43.0.5${joint}fd00::5`, SRC_RANGES: `0.0.0.0/0${joint}::/0` };
  const ports = [{ name: '', protocol: 'UDP', port: 30_080 }];
  expect(snapshotOf({ ...lists, DEST_PROTO: 'udp' })).toMatchObject({
    origin: 'klipper',
    services: [
      {
        name: 'klipper',
        type: 'LoadBalancer',
        families: ['IPv4', 'IPv6'],
        ports: [{ name: '', protocol: 'UDP', port: 80 }],
        sourceRanges: ['0.0.0.0/0', '::/0'],
      },
    ],
    slices: [
      { serviceName: 'klipper', ports, endpoints: [{ address: '10.43.0.5', ready: true }] },
      { serviceName: 'klipper', ports, endpoints: [{ address: 'fd00::5', ready: true }] },
    ],
  });
});

test('takes a bare address as a range', () => {
  expect(snapshotOf({ DEST_IPS: '10.0.0.1', SRC_RANGES: '10.1.1.1' })).toMatchObject({
    services: [{ sourceRanges: ['10.1.1.1/32'] }],
    slices: [{ endpoints: [{ address: '10.0.0.1' }] }],
  });
});

test.each([
  ['SRC_PORT', 'http'],
  ['SRC_PORT', '0'],
  ['DEST_PROTO', undefined],
  ['DEST_PROTO', 'SCTP'],
  ['DEST_PORT', undefined],
  ['DEST_PORT', '65536'],
  ['DEST_IPS', undefined],
  ['DEST_IPS', ','],
  ['DEST_IPS', '10.0.0.1,None'],
  ['DEST_IPS', '0.0.0.0'],
  ['SRC_RANGES', '10.0.0.0/33'],
])('names %s when it is %j', (name, value) => {
  expect(() => snapshotOf({ [name]: value })).toThrow(InputError);
  expect(() => snapshotOf({ [name]: value })).toThrow(new RegExp(`^${name}: `));
});
