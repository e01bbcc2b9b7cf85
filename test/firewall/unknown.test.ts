// A program that gives no answer says nothing about the host's rules, so nothing may be deleted.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { reconcileConntrack } from '../../src/firewall/conntrack.ts';
import { HookRules } from '../../src/firewall/hook-rules.ts';
import { ReturnRules } from '../../src/firewall/return-rules.ts';
import { StaleFlows } from '../../src/firewall/stale-flows.ts';
import { onCleanup, recordingLog } from '../support/index.ts';
import { DNS, scriptedTools } from './fixtures.ts';

const says = (message: string) => `echo "${message}" >&2;`;
const CRASH = 'kill -KILL $$';
const NO_MAP = `${says('Error: No such file or directory')} exit 1`;
const WORKING = { 'iptables-nft': '', 'iptables-nft-restore': '', nft: NO_MAP };
const ENTRY =
  'udp 17 29 src=192.0.2.20 dst=192.0.2.50 sport=4000 dport=53 src=10.42.0.5 dst=192.0.2.20 sport=53 dport=4000 ';

function watchFlows(scripts: Record<string, string>) {
  const conntrack = `echo "${ENTRY}"`;
  const tools = scriptedTools({ ...WORKING, conntrack, ...scripts }, { timeoutMs: 2000 });
  const log = recordingLog();
  const staleFlows = new StaleFlows(log, tools.execOptions);
  onCleanup(() => staleFlows.stop());
  staleFlows.apply([DNS]);
  return { ...tools, log };
}

test.for([
  ['nft', CRASH, 'nft was killed by SIGKILL'],
  ['nft', `${says('Error: No such file or directory')} ${CRASH}`, 'nft was killed by SIGKILL'],
  ['nft', 'exit 139', 'exit status 139'],
  ['nft', 'sleep 60', 'did not finish'],
  ['nft', `${says('libnftables.so.1: No such file or directory')} exit 127`, 'libnftables'],
  ['iptables-nft', CRASH, 'iptables-nft was killed by SIGKILL'],
  ['iptables-nft', `${says('Another app is holding the xtables lock')} exit 4`, 'xtables lock'],
  ['iptables-nft', `${says('Error: meta sreg key not supported')} exit 3`, 'sreg key'],
  ['iptables-nft', `${says('v1.8.11 (nf_tables): chain is incompatible')} exit 1`, 'incompatible'],
] as const)(
  'while %s does `%s`, conntrack entries stay, and they go once it answers',
  async ([program, script, cause]) => {
    const tools = watchFlows({ [program]: script });
    await expect.poll(() => tools.log.lines[0]?.fields.reason).toContain(cause);
    expect(tools.calls('conntrack -D')).toEqual([]);
    tools.install(program, WORKING[program]);
    await expect.poll(() => tools.calls('conntrack -D')).not.toEqual([]);
  },
);

test('a kernel without nftables has no rule in it', async () => {
  const unsupported = `${says('Protocol not supported')} exit 1`;
  const tools = watchFlows({ nft: unsupported, 'iptables-nft': unsupported });
  await expect.poll(() => tools.calls('conntrack -D')).not.toEqual([]);
});

test('a conntrack that dies has not shown that there are no entries', async () => {
  const conntrack = `[ "$1" = -L ] && exec echo "${ENTRY}"; ${says(': 0 flow entries')} ${CRASH}`;
  const { execOptions } = scriptedTools({ ...WORKING, conntrack });
  await expect(reconcileConntrack(execOptions, 'IPv4', { direct: [DNS] })).rejects.toThrow(
    'killed by SIGKILL',
  );
});

test("a hook's flows stay while it is unknown whether its rule has gone", async () => {
  const entry = ENTRY.replace('10.42.0.5', DNS.to.address).replace(
    'sport=53',
    `sport=${DNS.to.port}`,
  );
  const { execOptions, install, calls } = scriptedTools({
    ...WORKING,
    conntrack: `echo "${entry}"`,
  });
  const rules = new HookRules('IPv4', '');
  await rules.write(execOptions, [DNS]);

  install('iptables-nft', CRASH);
  await expect(rules.write(execOptions, [])).rejects.toThrow('killed by SIGKILL');
  await rules.clearConntrack(execOptions);
  expect(calls('conntrack -D')).toEqual([]);

  install('iptables-nft', '');
  await rules.write(execOptions, []);
  await rules.clearConntrack(execOptions);
  expect(calls('conntrack -D')).toHaveLength(1);
});

test("a flow that misses a hook goes, even while others' rules cannot be read", async () => {
  const missed = ENTRY.replace('10.42.0.5', DNS.from.address);
  const conntrack = `echo "${ENTRY}"; echo "${missed}"`;
  const { execOptions, calls } = scriptedTools({ ...WORKING, nft: CRASH, conntrack });
  await expect(reconcileConntrack(execOptions, 'IPv4', { hooked: [DNS] })).rejects.toThrow('nft');
  expect(calls('conntrack -D')).toEqual([
    expect.stringContaining(`--reply-src ${DNS.from.address}`),
  ]);
});

test("another instance's route stays while the backend with its rule cannot be read", async () => {
  const ip = `case "$*" in *'route show'*) echo '[{"table":"8305"}]';; esac`;
  const { execOptions, folder, install, calls } = scriptedTools({
    ...WORKING,
    ip,
    'iptables-legacy': CRASH,
  });
  writeFileSync(join(folder, 'ip_tables_names'), 'nat\nmangle\n');
  const rules = new ReturnRules('IPv4', '');
  await rules.write(execOptions, [4]);
  expect(calls('delete')).toEqual([]);

  install('iptables-legacy', '');
  await rules.write(execOptions, [4]);
  expect(calls('delete')).toEqual([expect.stringContaining('table 8305')]);
});
