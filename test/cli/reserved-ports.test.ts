import fc from 'fast-check';
import { expect, test } from 'vitest';
import { optionsOf } from '../../src/cli/args/options.ts';
import { parseRequest } from '../../src/cli/args/parse.ts';
import { reservedPortsWithout } from '../../src/model/reserved-ports.ts';
import { planned, service, tcp } from '../plan/fixtures.ts';

function options(line: string, env = {}) {
  return optionsOf((parseRequest(line.split(' '), env) as any).invocation, false);
}

/** Those of the candidates, each as in `22/TCP`, that the options reserve. */
function reservedAmong(candidates: string[], { reservedPorts }): string[] {
  return candidates.filter((candidate) => {
    const [port, wanted] = candidate.split('/');
    return reservedPorts.some(
      ({ first, last, protocol = wanted }) =>
        +port >= first && +port <= last && protocol === wanted,
    );
  });
}

const PROBES = ['22/TCP', '22/UDP', '25/TCP', '10249/TCP', '10250/TCP', '10251/TCP'];

test.each([
  ['default', ['25/TCP']],
  ['DEFAULT,25', []],
  ['default,-22', ['22/TCP', '22/UDP', '25/TCP']],
  ['-22', ['22/TCP', '22/UDP', '25/TCP']],
  ['-22,default', ['22/TCP', '22/UDP', '25/TCP']],
  ['-22,25', ['22/TCP', '22/UDP']],
  ['-22/tcp', ['22/TCP', '25/TCP']],
  ['-10250', ['25/TCP', '10250/TCP']],
  ['-10000-11000,10250', ['25/TCP', '10249/TCP', '10251/TCP']],
  ['default,-9999', ['25/TCP']],
  ['1-65535,-22/udp', ['22/UDP']],
  ['1-65535 --reserved-ports=-25', ['25/TCP']],
  ['1-65535 --reserved-ports none', []],
])('on a node, --reserved-ports %s leaves %j free', (value, free) => {
  const reserved = reservedAmong(PROBES, options(`--node-name n --reserved-ports ${value}`));
  expect(PROBES.filter((probe) => !reserved.includes(probe))).toEqual(free);
});

test('in local mode the default is empty, and a removal from it is harmless', () => {
  expect(options('run', { SVCLB_RESERVED_PORTS: 'default,-22' }).reservedPorts).toEqual([]);
});

test('the suggested value frees that port, and changes no other', () => {
  const port = fc.integer({ min: 19, max: 25 });
  const entry = fc
    .tuple(fc.constantFrom('', '-'), port, fc.nat(3), fc.constantFrom('', '/tcp', '/udp'))
    .map(([sign, first, more, protocol]) => `${sign}${first}-${first + more}${protocol}`);
  const all = [6443, ...Array.from({ length: 12 }, (_, index) => 18 + index)].flatMap((each) => [
    `${each}/TCP`,
    `${each}/UDP`,
  ]);
  const onNode = (value: string) => options(`--node-name n --reserved-ports ${value}`);
  const list = fc.array(fc.oneof(entry, entry, fc.constant('default')), { minLength: 1 });
  const check = (entries: string[], freed: number) => {
    let before;
    try {
      before = onNode(entries.join());
    } catch (error) {
      fc.pre(!String(error).includes('takes nothing out'));
      throw error;
    }
    const after = onNode(reservedPortsWithout(before.reservedPortsSetting!.entries, freed));
    expect(reservedAmong(all, after)).toEqual(
      reservedAmong(all, before).filter((each) => !each.startsWith(`${freed}/`)),
    );
  };
  fc.assert(fc.property(list, port, check), { seed: 1, numRuns: 500 });
});

const inDaemonSet = (value: string) =>
  `in svclb's Helm values, set flags.reserved-ports: "${value}"; without Helm, set the variable SVCLB_RESERVED_PORTS=${value}`;

test.each([
  ['--node-name n1', {}, 'default,-22', inDaemonSet('default,-22')],
  ['--node-name n1', { SVCLB_RESERVED_PORTS: '22' }, 'none', inDaemonSet('none')],
  [
    '--node-name n1 --reserved-ports -6443',
    {},
    'default,-6443,-22',
    "in svclb's arguments, replace each --reserved-ports with one --reserved-ports=default,-6443,-22",
  ],
  [
    '--reserved-ports 20-25 --node-name n1 -f a.yaml',
    {},
    '20-21,23-25',
    'svclb run --node-name n1 -f a.yaml --reserved-ports 20-21,23-25',
  ],
  ['--reserved-ports 22,25', {}, '25', 'svclb run --reserved-ports 22,25 --auto-ports'],
])('after %s with %j, the finding for port 22 suggests %s', (line, env, value, next) => {
  const given = options(line, env);
  const snapshot = { origin: given.files.length > 0 ? 'manifests' : 'cluster' };
  const { of } = planned([service('git', { ports: [tcp(22)] })], { options: given, snapshot });
  expect(of('git').ports[0].findings).toMatchObject([
    { code: 'ReservedPort', message: expect.stringContaining(` to ${value} if `), next },
  ]);
});
