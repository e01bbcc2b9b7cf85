// The entry to this folder, which writes each Service's `status.loadBalancer`, condition and
// Events.
//
//   node mode:   node-lease → (API server) → lease-tracker → controller → merge → service-writer
//   local mode:  local-mode → merge → service-writer
//
// In node mode every node runs node-lease, and only the elected leader runs the rest.
import type { Finding } from '../model/report.ts';
import type { PublisherDeps, ModePublisher } from './deps.ts';
import { LocalMode } from './local-mode.ts';
import { groupOf } from './names.ts';
import { NodeMode } from './node-mode.ts';
import { Problems } from './problems.ts';

export interface Publisher extends Required<ModePublisher> {
  /** The current reasons why status may be wrong or out of date. */
  findings(): Finding[];
}

function modePublisherFor(deps: PublisherDeps): ModePublisher {
  const { client, options } = deps;
  const { nodeName, leaseNamespace = client.podNamespace ?? 'kube-system' } = options;
  if (nodeName === undefined) return new LocalMode(deps);
  return new NodeMode({ ...deps, nodeName, leaseNamespace, group: groupOf(options) });
}

/** Writes Service status and Events. It sends nothing before the first `update`. */
export function startPublisher({
  client,
  options,
  timings,
  log,
}: Omit<PublisherDeps, 'problems'>): Publisher {
  const problems = new Problems(log);
  const mode = modePublisherFor({ client, options, timings, log, problems });
  let stopping: Promise<void> | undefined;
  return {
    update(objects, advertisements) {
      if (stopping === undefined) mode.update(objects, advertisements);
    },
    setPaused: (isPaused) => mode.setPaused?.(isPaused),
    findings: () => problems.findings(),
    stop: (request) => (stopping ??= mode.stop(request)),
  };
}
