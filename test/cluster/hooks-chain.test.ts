// The Firewall class on real iptables, checking far more often than the command does.
import { describe, expect, test } from 'vitest';
import { removeHooks } from '../../src/firewall/firewall.ts';
import { inspectFirewall } from '../../src/firewall/inspect.ts';
import { findProgram, hostExecOptions } from '../../src/firewall/program.ts';
import { DNS, DNS6, scriptedTools, startFirewall, WEB } from '../firewall/fixtures.ts';
import { createLan, Host } from '../lab/index.ts';
import { askUdp, sleep, startBackend } from '../support/index.ts';
import {
  addClient,
  addKubeletChains,
  chainLines,
  hookRules,
  legacyTables,
  streamUdp,
  trackConnections,
  udpEntries,
} from './hooks-support.ts';

const PROGRAMS = ['iptables', 'ip6tables']
  .flatMap((command) => [`${command}-nft`, `${command}-legacy`])
  .flatMap((program) => [program, `${program}-restore`])
  .concat('conntrack', 'nft');
const OFTEN = { checkIntervalMs: 200 };

/** The real programs, run inside the host. */
function toolsOn(host: Host) {
  const inside = (name: string) =>
    `exec ${host.prefix.join(' ')} ${findProgram(hostExecOptions(), name)} "$@"`;
  const scripts = Object.fromEntries(PROGRAMS.map((name) => [name, inside(name)]));
  return scriptedTools(scripts, { procNet: `/proc/${host.spawn(['sleep', '600']).pid}/net` });
}

test('looking, with no hooks, creates nothing in either backend', async () => {
  const host = await Host.create();
  const { execOptions } = toolsOn(host);
  const firewall = startFirewall(execOptions);
  await firewall.check();
  firewall.apply([]);
  await firewall.stop({ remove: true });
  expect(await removeHooks(execOptions)).toBe(0);
  expect(await inspectFirewall(execOptions)).toEqual({ hostPorts: [] });
  expect(await host.exec(['nft', 'list', 'ruleset'])).toBe('');
  expect(await legacyTables(host)).toBe('');
});

test('hooks start in nft, and move when the kubelet turns up in legacy', async () => {
  const host = await Host.create();
  startFirewall(toolsOn(host).execOptions, OFTEN).apply([WEB, DNS6]);
  await expect.poll(() => hookRules(host)).toHaveLength(2);
  expect(await legacyTables(host)).toBe('');
  await addKubeletChains(host, 'legacy');
  await expect.poll(() => chainLines(host)).toEqual([]);
  expect(await hookRules(host, 'legacy')).toHaveLength(2);
});

describe.each(['nft', 'legacy'])('in %s', (backend) => {
  const nat = (host: Host, command: string) =>
    host.exec([`iptables-${backend}`, '-w', '-t', 'nat', ...command.split(' ')]);

  async function setUp(given?: Host) {
    const host = given ?? (await Host.create());
    await addKubeletChains(host, backend);
    const tools = toolsOn(host);
    return { host, tools, firewall: startFirewall(tools.execOptions, OFTEN) };
  }

  test("damage is repaired, a right chain is not rewritten, and others' rules stay", async () => {
    const { host, tools, firewall } = await setUp();
    await nat(host, '-A OUTPUT -d 198.51.100.1/32 -j RETURN');
    const before = await nat(host, '-S');
    await firewall.check();
    expect(await nat(host, '-S')).toBe(before);
    firewall.apply([WEB, DNS, DNS6]);
    await expect.poll(() => hookRules(host, backend)).toHaveLength(3);
    const right = await nat(host, '-S');

    const damages = ['-F SVCLB', '-F PREROUTING', '-A OUTPUT -j SVCLB', '-I SVCLB -j RETURN'];
    for (const damage of damages) {
      await nat(host, damage);
      await expect.poll(() => nat(host, '-S'), { message: damage }).toBe(right);
    }
    const checks = tools.calls('-S SVCLB').length;
    await expect.poll(() => tools.calls('-S SVCLB').length).toBeGreaterThan(checks + 6);
    expect(tools.calls(`iptables-${backend}-restore`)).toHaveLength(2 + damages.length);

    firewall.apply([]);
    await expect.poll(() => nat(host, '-S')).toBe(before);
  });

  test.each([DNS, DNS6])('a UDP stream to $from.address follows its rule', async (hook) => {
    const lan = await createLan();
    const node = await lan.addHost(10);
    const client = await addClient(lan, node);
    const { firewall } = await setUp(node);
    await trackConnections(node, backend);
    const moved = { ...hook, to: { ...hook.to, port: 62_000 } };
    await startBackend({ ...hook.to, name: 'first', on: node });
    await startBackend({ ...moved.to, name: 'second', on: node });
    const bystander = await startBackend({ address: node.ipv4, port: 53, on: node });
    await askUdp(bystander, { on: client, fromPort: 20_000 });
    const heard = await streamUdp(client, hook.from);

    firewall.apply([hook]);
    await expect.poll(() => heard.at(-1)).toBe('first');
    firewall.apply([moved]);
    await expect.poll(() => heard.at(-1)).toBe('second');
    firewall.apply([]);
    await expect.poll(() => udpEntries(node)).not.toContain('sport=62000');
    expect(await udpEntries(node)).toContain('sport=20000');
    expect(firewall.log.messages('warn')).toEqual([]);
  });

  test('a repair clears the UDP entries made while a jump was missing', async () => {
    const { host, firewall } = await setUp();
    firewall.apply([WEB, DNS]);
    await expect.poll(() => chainLines(host, backend)).toHaveLength(5);
    await nat(host, '-F PREROUTING');
    const flow = `-I -p udp -t 100 -d ${DNS.from.address} --sport 4000 --dport ${DNS.from.port}`;
    const throughHook = `--dst-nat ${DNS.to.address}:${DNS.to.port}`;
    await host.exec(['conntrack', ...`${flow} -s 192.0.2.21 ${throughHook}`.split(' ')]);
    await host.exec(['conntrack', ...`${flow} -s 192.0.2.20`.split(' ')]);
    await expect.poll(() => udpEntries(host)).not.toContain('src=192.0.2.20 ');
    expect(await udpEntries(host)).toContain('src=192.0.2.21 ');
  });

  test('two owners share the chain, and the last one out removes it', async () => {
    const { host, tools, firewall } = await setUp();
    const other = startFirewall(tools.execOptions, { ...OFTEN, owner: 'internal' });
    firewall.apply([WEB]);
    // Two writes at one instant can undo each other until the next check, so take turns.
    await expect.poll(() => chainLines(host, backend)).toHaveLength(4);
    other.apply([DNS]);
    await expect.poll(() => chainLines(host, backend)).toHaveLength(5);
    await firewall.stop({ remove: true });
    expect(await hookRules(host, backend)).toEqual([expect.stringContaining('dns owner=')]);
    await other.stop({ remove: true });
    expect(await chainLines(host, backend)).toEqual([]);
  });

  test('a first apply of nothing removes what a killed run left', async () => {
    const { host, tools, firewall } = await setUp();
    firewall.apply([WEB, DNS6]);
    await expect.poll(() => hookRules(host, backend)).toHaveLength(2);
    await firewall.stop({ remove: false });
    expect(await hookRules(host, backend)).toHaveLength(2);
    startFirewall(tools.execOptions).apply([]);
    await expect.poll(() => chainLines(host, backend)).toEqual([]);
  });

  test("while paused, neither a change nor the stop touches the successor's rules", async () => {
    const { host, tools, firewall: successor } = await setUp();
    successor.apply([WEB]);
    await expect.poll(() => hookRules(host, backend)).toHaveLength(1);
    await successor.stop({ remove: false });
    const old = startFirewall(tools.execOptions);
    old.setPaused(true);
    old.apply([DNS]);
    await sleep(500);
    await old.stop({ remove: true });
    expect(await hookRules(host, backend)).toEqual([expect.stringContaining('default/web')]);
  });

  test('a thousand hooks go in, and cleanup counts them out', async () => {
    const { host, tools, firewall } = await setUp();
    const ports = Array.from({ length: 1000 }, (_, index) => index + 1);
    firewall.apply(ports.map((port) => ({ ...WEB, from: { ...WEB.from, port } })));
    await expect.poll(async () => (await hookRules(host, backend)).length).toBe(1000);
    await firewall.stop({ remove: false });
    expect(await removeHooks(tools.execOptions)).toBe(1000);
    expect(await chainLines(host, backend)).toEqual([]);
  });

  test('hostPort rules and a filtered INPUT are seen', async () => {
    const { host, tools } = await setUp();
    await nat(host, '-N CNI-HOSTPORT-DNAT');
    await nat(host, '-A CNI-HOSTPORT-DNAT -p udp -m multiport --dports 53 -j RETURN');
    await host.exec([`iptables-${backend}`, '-w', '-P', 'INPUT', 'DROP']);
    expect(await inspectFirewall(tools.execOptions)).toEqual({
      hostPorts: [{ protocol: 'UDP', port: 53 }],
      inputFilter: 'iptables',
    });
  });
});
