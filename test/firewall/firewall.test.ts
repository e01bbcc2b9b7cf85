// Faults that real iptables cannot be made to show. test/cluster/hooks-chain.test.ts has the rest.
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { removeHooks } from '../../src/firewall/firewall.ts';
import { sleep } from '../support/index.ts';
import { DNS, DNS6, scriptedTools, startFirewall, WEB } from './fixtures.ts';

const WORKING = { 'iptables-nft': '', 'iptables-nft-restore': '' };
const fails = (message: string, status = 4) => `echo "${message}" >&2; exit ${status}`;
/** Twenty check intervals: long enough for work that should not happen to show. */
const QUIET_MS = 1000;

test('without iptables, the reason shows once and only while a hook is wanted', async () => {
  const onChange = vi.fn();
  const firewall = startFirewall(scriptedTools({}).execOptions, { onChange });
  await expect(firewall.check()).rejects.toThrow(/not installed.*install the iptables package/);
  firewall.apply([WEB]);
  await expect.poll(() => firewall.errors()).toEqual({ IPv4: expect.stringContaining('install') });
  firewall.apply([]);
  await expect.poll(() => firewall.errors()).toEqual({});
  expect(onChange).toHaveBeenCalledTimes(2);
  expect(firewall.log.messages('warn')).toEqual(['Cannot install hooks']);
});

test.each([
  ['Permission denied (you must be root)', 'run as root with NET_ADMIN'],
  ["Fatal: can't open lock file /run/xtables.lock: Read-only", 'mounted and writable'],
  ['Extension DNAT revision 0 not supported, missing kernel module?', 'load xt_nat'],
  ['something new', 'check that "iptables -t nat -S" works'],
])('"%s" comes with a next step, and goes when mended', async (stderr, advice) => {
  const tools = scriptedTools({ ...WORKING, 'iptables-nft-restore': fails(stderr) });
  const firewall = startFirewall(tools.execOptions);
  await expect(firewall.check()).rejects.toThrow(advice);
  firewall.apply([WEB]);
  await expect.poll(() => firewall.errors().IPv4).toContain(stderr);
  expect(firewall.errors().IPv4).toContain(advice);
  tools.install('iptables-nft-restore', '');
  await expect.poll(() => firewall.errors()).toEqual({});
});

test('what a program prints on stderr becomes one short line of plain text', async () => {
  const noise = String.raw`printf 'a\nb\033[2J%09999d' 0 >&2; exit 1`;
  const firewall = startFirewall(scriptedTools({ 'iptables-nft': noise }).execOptions);
  await expect(firewall.check()).rejects.toThrow(/^iptables-nft failed: a b\\u001b[ -~]{1,400}$/);
});

test('endless output is cut off', async () => {
  const firewall = startFirewall(scriptedTools({ 'iptables-nft': 'exec yes' }).execOptions);
  await expect(firewall.check()).rejects.toThrow('printed too much');
});

test('a program that hangs is killed with its children', async () => {
  const hang = '(for beat in $(seq 600); do echo >> "$0.beats"; sleep 0.1; done) & wait';
  const tools = scriptedTools({ 'iptables-nft': hang }, { timeoutMs: 2000 });
  await expect(startFirewall(tools.execOptions).check()).rejects.toThrow('did not finish in 2s');
  const beats = () => readFileSync(join(tools.folder, 'iptables-nft.beats')).length;
  const atTimeout = beats();
  await sleep(QUIET_MS);
  expect(beats() - atTimeout).toBeLessThanOrEqual(1);
});

test('one family that hangs delays neither the other nor the stop', { tags: 'slow' }, async () => {
  const tools = scriptedTools({ ...WORKING, 'ip6tables-nft': 'sleep 60' }, { timeoutMs: 60_000 });
  const firewall = startFirewall(tools.execOptions);
  firewall.apply([WEB, DNS6]);
  await expect.poll(() => firewall.log.messages('info')).toContain('Wrote hooks');
  await firewall.stop({ remove: true });
  expect(firewall.log.messages('warn')).toEqual([expect.stringContaining('svclb cleanup')]);
});

test('removal at exit outlasts a wait for the xtables lock', { tags: 'slow' }, async () => {
  const slow = 'if [ -e "$0.locked" ]; then rm "$0.locked"; sleep 3.5; fi';
  const tools = scriptedTools({ ...WORKING, 'iptables-nft': slow }, { timeoutMs: 60_000 });
  const firewall = startFirewall(tools.execOptions);
  firewall.apply([WEB]);
  await expect.poll(() => firewall.log.messages('info')).toContain('Wrote hooks');
  await firewall.stop({ remove: false });
  writeFileSync(join(tools.folder, 'iptables-nft.locked'), '');
  await firewall.stop({ remove: true });
  expect(firewall.log.messages('warn')).toEqual([]);
});

test('with no hooks it looks once, writes nothing and rests', async () => {
  const tools = scriptedTools({ ...WORKING, 'iptables-legacy': '' });
  const firewall = startFirewall(tools.execOptions);
  firewall.apply([]);
  await expect.poll(() => tools.calls('mangle')).toHaveLength(1);
  firewall.apply([]);
  await sleep(QUIET_MS);
  expect(tools.calls()).toEqual(
    ['nat -S SVCLB', 'nat -S PREROUTING', 'nat -S OUTPUT', 'mangle -S'].map(
      (what) => `iptables-nft -w 5 -t ${what}`,
    ),
  );
});

test('with no hooks, an iptables that never works is given up on in silence', async () => {
  const tools = scriptedTools({ 'iptables-nft': fails('Permission denied') });
  const firewall = startFirewall(tools.execOptions);
  firewall.apply([]);
  await expect.poll(() => tools.calls()).toHaveLength(6);
  await sleep(QUIET_MS);
  expect(tools.calls()).toHaveLength(6);
  expect(firewall.log.messages('warn')).toEqual([]);
});

test('a burst of changes makes one more write, of the last', async () => {
  const tools = scriptedTools({ ...WORKING, 'iptables-nft-restore': 'cat > "$0.input"' });
  const firewall = startFirewall(tools.execOptions, { checkIntervalMs: 60_000 });
  firewall.apply([WEB]);
  // The first write is now under way.
  await new Promise(setImmediate);
  for (let port = 1; port <= 100; port++) firewall.apply([{ ...WEB, from: { ...WEB.from, port } }]);
  const input = () => readFileSync(join(tools.folder, 'iptables-nft-restore.input'), 'utf8');
  await expect.poll(input).toContain('--dport 100 ');
  expect(tools.calls('restore')).toEqual(Array(2).fill('iptables-nft-restore -w 5 --noflush'));
});

test('while paused it runs nothing, and takes over when the successor goes', async () => {
  const tools = scriptedTools(WORKING);
  const firewall = startFirewall(tools.execOptions);
  firewall.setPaused(true);
  firewall.apply([WEB]);
  await sleep(QUIET_MS);
  expect(tools.calls()).toEqual([]);
  firewall.setPaused(false);
  await expect.poll(() => tools.calls('restore')).not.toEqual([]);
});

test.each(['iptables v1.8.9 (nf_tables)', 'iptables v1.6.1'])(
  'a host with only plain %s is served by it',
  async (version) => {
    const tools = scriptedTools({ iptables: `echo "${version}"`, 'iptables-restore': '' });
    const firewall = startFirewall(tools.execOptions);
    firewall.apply([WEB]);
    await expect
      .poll(() => firewall.log.lines[0]?.fields.backend)
      .toBe(version.includes('nf_tables') ? 'nft' : 'legacy');
  },
);

test('a kernel without nftables gets legacy rules, but a transient failure of nft does not', async () => {
  const legacy = { 'iptables-legacy': '', 'iptables-legacy-restore': '' };
  const tools = scriptedTools({ ...legacy, 'iptables-nft': fails('Out of memory') });
  const firewall = startFirewall(tools.execOptions);
  firewall.apply([WEB]);
  await expect.poll(() => firewall.errors().IPv4).toContain('Out of memory');
  expect(tools.calls('legacy')).toEqual([]);
  tools.install('iptables-nft', fails('Failed to initialize nft: Protocol not supported', 1));
  await expect.poll(() => tools.calls('legacy-restore')).not.toEqual([]);
});

test('hooks stay in legacy while its lock is held', async () => {
  const legacy = {
    'iptables-legacy': 'echo "-N KUBE-IPTABLES-HINT"',
    'iptables-legacy-restore': '',
  };
  const tools = scriptedTools({ ...WORKING, ...legacy });
  writeFileSync(join(tools.folder, 'ip_tables_names'), 'nat\nmangle\n');
  const firewall = startFirewall(tools.execOptions);
  firewall.apply([WEB]);
  await expect.poll(() => firewall.log.messages()).toContain('Wrote hooks');
  tools.install('iptables-legacy', fails('Another app is currently holding the xtables lock'));
  await expect.poll(() => firewall.errors().IPv4).toContain('stuck iptables process');
  expect(tools.calls('nft-restore')).toEqual([]);
});

test('without conntrack the rules go in, with one warning', async () => {
  const tools = scriptedTools(WORKING);
  const firewall = startFirewall(tools.execOptions);
  firewall.apply([DNS]);
  await expect.poll(() => tools.calls('restore').length).toBeGreaterThan(2);
  expect(firewall.errors()).toEqual({});
  expect(firewall.log.lines.filter((line) => line.level === 'warn')).toMatchObject([
    { fields: { reason: 'conntrack is not installed; install the conntrack package' } },
  ]);
});

test('cleanup fails when it cannot look, or has nothing to look with', async () => {
  const denied = scriptedTools({ 'iptables-nft': fails('Permission denied') });
  await expect(removeHooks(denied.execOptions)).rejects.toThrow('run as root');
  await expect(removeHooks(scriptedTools({}).execOptions)).rejects.toThrow('not installed');
});
