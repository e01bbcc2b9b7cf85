import { existsSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Firewall } from '../../src/firewall/firewall.ts';
import type { FirewallSettings } from '../../src/firewall/rule-syncers.ts';
import type { ExecOptions } from '../../src/firewall/program.ts';
import type { Hook } from '../../src/model/hook.ts';
import { onCleanup, recordingLog, tempDir } from '../support/index.ts';

export const WEB: Hook = {
  service: 'default/web',
  protocol: 'TCP',
  from: { address: '192.0.2.50', port: 8080 },
  to: { address: '192.0.2.10', port: 61000 },
};
export const DNS: Hook = {
  service: 'kube-system/dns',
  protocol: 'UDP',
  from: { address: '192.0.2.50', port: 53 },
  to: { address: '192.0.2.10', port: 61001 },
};
export const DNS6: Hook = {
  ...DNS,
  from: { address: '2001:db8::50', port: 53 },
  to: { address: '2001:db8::10', port: 61002 },
};

/** A folder of shell scripts that stand in for the firewall's programs, and record each call. */
export function scriptedTools(
  scripts: Record<string, string>,
  overrides: Partial<ExecOptions> = {},
) {
  const folder = tempDir();
  const record = join(folder, 'calls');
  const install = (name: string, body: string) => {
    const text = `#!/bin/sh\necho "${name} $*" >> ${record}\n${body}\n`;
    writeFileSync(join(folder, 'next'), text, { mode: 0o755 });
    renameSync(join(folder, 'next'), join(folder, name));
  };
  for (const [name, body] of Object.entries(scripts)) install(name, body);
  return {
    folder,
    install,
    execOptions: { folders: [folder], procNet: folder, timeoutMs: 10_000, ...overrides },
    calls: (containing = '') =>
      (existsSync(record) ? readFileSync(record, 'utf8').trimEnd().split('\n') : []).filter(
        (call) => call.includes(containing),
      ),
  };
}

export function startFirewall(execOptions: ExecOptions, settings: Partial<FirewallSettings> = {}) {
  const log = recordingLog();
  const defaults = { log, onChange() {}, checkIntervalMs: 50 };
  const firewall = new Firewall({ ...defaults, execOptions, ...settings });
  onCleanup(() => firewall.stop({ remove: false }));
  return Object.assign(firewall, { log });
}
