// The return rules on real iptables and ip, checking far more often than the command does.
import { describe, expect, test } from 'vitest';
import { removeHooks } from '../../src/firewall/firewall.ts';
import { RuleSyncers } from '../../src/firewall/rule-syncers.ts';
import { findProgram, hostExecOptions } from '../../src/firewall/program.ts';
import { ReturnRules } from '../../src/firewall/return-rules.ts';
import { FAMILIES } from '../../src/model/address.ts';
import { scriptedTools } from '../firewall/fixtures.ts';
import { Host } from '../lab/index.ts';
import { onCleanup, recordingLog } from '../support/index.ts';
import { returnRules } from './client-address-support.ts';
import { addKubeletChains } from './hooks-support.ts';

const IPTABLES = ['iptables', 'ip6tables']
  .flatMap((command) => [`${command}-nft`, `${command}-legacy`])
  .flatMap((program) => [program, `${program}-restore`]);

/** As docs/formats.md has them. */
const MARK_RULE =
  '-A PREROUTING -m conntrack ! --ctstate DNAT -m socket --transparent -m comment --comment "svclb/client-address" -j MARK --set-xmark 0x10/0x10';
const ROUTING_RULE = '83: from all fwmark 0x10/0x10 lookup 8304 proto 83';
const ROUTE = expect.stringMatching(/^local default dev lo table 8304 proto 83/);
const ONE_FAMILY = [MARK_RULE, ROUTING_RULE, ROUTE];

async function setUp(programs = [...IPTABLES, 'ip']) {
  const host = await Host.create();
  const inside = (name: string) =>
    `exec ${host.prefix.join(' ')} ${findProgram(hostExecOptions(), name)} "$@"`;
  const scripts = Object.fromEntries(programs.map((name) => [name, inside(name)]));
  const tools = scriptedTools(scripts, {
    procNet: `/proc/${host.spawn(['sleep', '600']).pid}/net`,
  });
  function start(owner = '') {
    const settings = { log: recordingLog(), onChange() {}, owner };
    const keepers = new RuleSyncers(
      { ...settings, execOptions: tools.execOptions, checkIntervalMs: 200 },
      (family, tag) => new ReturnRules(family, tag),
    );
    onCleanup(() => keepers.stop({ remove: false }));
    const want = (...bits: number[]) => FAMILIES.forEach((family) => keepers.of(family).want(bits));
    const inPlace = () =>
      expect.poll(() => FAMILIES.every((family) => keepers.of(family).isInPlace)).toBe(true);
    return Object.assign(keepers, { want, inPlace });
  }
  return { host, tools, start };
}

describe.each(['nft', 'legacy'])('in %s', (backend) => {
  test("each family gets one of each, damage is repaired, and others' rules stay", async () => {
    const { host, tools, start } = await setUp();
    await addKubeletChains(host, backend);
    const mangle = (rule: string) => `iptables-${backend} -w -t mangle ${rule}`.split(' ');
    await host.exec(mangle('-A PREROUTING -m socket --transparent -j MARK --set-mark 1'));
    await host.ip('rule add fwmark 1 lookup 100', 'route add local default dev lo table 100');
    const others = async () =>
      (await host.exec(mangle('-S'))) + (await host.ip('rule', 'route show table all'));
    const before = await others();

    const rules = start();
    rules.want(4);
    await rules.inPlace();
    expect(await returnRules(host, backend)).toEqual([...ONE_FAMILY, ...ONE_FAMILY]);

    const damages = [
      mangle('-D PREROUTING 1'),
      ['ip', 'rule', 'delete', 'priority', '83'],
      ['ip', '-6', 'route', 'flush', 'table', '8304'],
    ];
    for (const damage of damages) {
      await host.exec(damage);
      await expect.poll(() => returnRules(host, backend)).toEqual([...ONE_FAMILY, ...ONE_FAMILY]);
    }
    const checks = tools.calls('rule show').length;
    await expect.poll(() => tools.calls('rule show').length).toBeGreaterThan(checks + 4);
    expect([tools.calls('-restore').length, tools.calls(' add ').length]).toEqual([3, 6]);

    rules.want();
    await expect.poll(others).toBe(before);
  });
});

test('two instances share the routing of a bit, and the last one out removes it', async () => {
  const { host, start } = await setUp();
  const [first, second] = [start(), start('internal')];
  for (const instance of [first, second]) {
    instance.want(4);
    await instance.inPlace();
  }
  expect(await returnRules(host)).toHaveLength(8);
  await first.stop({ remove: true });
  const owned = expect.stringContaining('client-address owner=');
  expect(await returnRules(host)).toEqual([owned, ROUTING_RULE, ROUTE, owned, ROUTING_RULE, ROUTE]);
  await second.stop({ remove: true });
  expect(await returnRules(host)).toEqual([]);
});

test('a successor with the same bit writes nothing, and one with another moves the rules', async () => {
  const { host, tools, start } = await setUp();
  const writes = () => tools.calls().filter((call) => /-restore| add | delete /.test(call));
  async function runWith(bit: number) {
    const instance = start();
    instance.want(bit);
    await instance.inPlace();
    await instance.stop({ remove: false });
  }
  await runWith(4);
  await runWith(4);
  expect(writes()).toHaveLength(6);
  await runWith(31);
  const moved = [/0x80000000\/0x80000000$/, /0x80000000\/0x80000000 lookup 8331/, /table 8331/];
  expect(await returnRules(host)).toEqual(
    [...moved, ...moved].map((pattern) => expect.stringMatching(pattern)),
  );
  expect(await removeHooks(tools.execOptions)).toBe(6);
  expect(await returnRules(host)).toEqual([]);
});

test('without ip nothing is installed, the error says so, and cleanup still works', async () => {
  const { host, tools, start } = await setUp(IPTABLES);
  const rules = start();
  rules.want(4);
  await expect
    .poll(() => rules.errors().IPv4)
    .toBe('ip is not installed; install the iproute2 package');
  expect(rules.of('IPv4').isInPlace).toBe(false);
  expect(await returnRules(host)).toEqual([]);
  expect(await removeHooks(tools.execOptions)).toBe(0);
});
