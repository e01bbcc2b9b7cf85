import { describe, expect, test } from 'vitest';
import { nameOf } from '../../src/model/object-name.ts';
import { freePort, manifest, runSvclb, serviceWith, startSvclb } from '../support/index.ts';
import { parseRequest } from '../../src/cli/args/parse.ts';
import { serviceNamed } from '../../src/cli/inspect/operand.ts';

const KINDS = ['', 'svc/', 'service/', 'services/'];
const SPELLINGS = KINDS.flatMap((kind) => [`${kind}web`, `${kind}shop/web`]);
const SERVICES = ['shop', 'other'].map((namespace) => ({ namespace, name: 'web' }));

const invocationOf = (...args: string[]) => parseRequest(args, {}).invocation;

describe.each(SPELLINGS)('%s', (word) => {
  test.each(['run', 'plan'])('names a Service for %s', (command) => {
    const [{ namespace = 'shop', name }] = invocationOf(command, word).names;
    expect([namespace, name]).toEqual(['shop', 'web']);
  });

  test.each([[[]], [['--cluster']]])('names a Service for explain %j', (flags) => {
    const { operand } = invocationOf('explain', word, ...flags);
    const namespace = word.includes('shop') ? 'other' : 'shop';
    expect(serviceNamed(SERVICES, operand, namespace, 'test')).toBe(SERVICES[0]);
  });
});

test(
  '--map-port takes every spelling, and a running instance is explained by the longest',
  { tags: 'slow' },
  async () => {
    const ports = await Promise.all(SPELLINGS.map(() => freePort()));
    const objects = serviceWith('web', 80, [{ address: '127.0.0.1', port: 9 }], {
      namespace: 'shop',
    });
    objects[0].spec.ports = ports.map((_, n) => ({ name: `p${n}`, port: 80 + n }));
    const maps = SPELLINGS.map((word, n) => `${word}:${80 + n}=${ports[n]}`).join();
    const flags = ['-f', manifest(objects).path, '-n', 'shop', '--map-port', maps];
    const { admin } = await startSvclb(['svc/shop/web', ...flags]);
    const { stdout } = await runSvclb(['explain', 'svc/shop/web', '--admin', admin, '-ojson']);
    const { services } = JSON.parse(stdout);
    expect(services.map(nameOf)).toEqual(['shop/web']);
    expect(services[0].ports.map(({ listeners }) => listeners[0].port)).toEqual(ports);
  },
);

test.each(['run', 'plan', 'explain'])('%s refuses a bad name in the same words', (command) => {
  expect(() => invocationOf(command, 'shop/Web')).toThrow('"shop/Web" does not name a Service');
});

test('explain finds a Service by its printed name in a namespace that is called services', () => {
  const services = [...SERVICES, { namespace: 'services', name: 'web' }];
  for (const word of ['services/web', 'svc/services/web']) {
    expect(serviceNamed(services, word, undefined, 'test')).toBe(services[2]);
  }
});
