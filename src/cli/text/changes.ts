import { socketKey } from '../../model/address.ts';
import { nameOf } from '../../model/object-name.ts';
import type { ListenerReport, Report } from '../../model/report.ts';
import { printable } from '../../util/text.ts';
import type { Paint } from './layout.ts';
import { moveCause } from './moves.ts';

type States = Map<string, ListenerReport['state']>;

const WHY_STOPPED: Partial<Record<ListenerReport['state'], string>> = {
  'no-backends': ' (no backends)',
  'left-to-pod': ' (left to its pod)',
};

function statesOf(report: Report): States {
  const states: States = new Map();
  for (const service of report.services) {
    for (const { listeners, protocol, moved } of service.ports) {
      const why = moved ? ` (${moveCause(moved)})` : '';
      for (const listener of listeners) {
        const socket = socketKey(listener.dialled ?? listener, protocol);
        states.set(printable(`${nameOf(service)} on ${socket}${why}`), listener.state);
      }
    }
  }
  return states;
}

function listeningOnlyIn(states: States, other: States): string[] {
  return [...states.keys()].filter(
    (key) => states.get(key) === 'listening' && other.get(key) !== 'listening',
  );
}

/**
 * Returns a function that compares each report with the last, and gives an UP or DOWN line for each
 * change.
 */
export function followChanges(paint: Paint): (report: Report) => string[] {
  let before: States = new Map();
  return (report) => {
    const now = statesOf(report);
    const stopped = listeningOnlyIn(before, now).map(
      (key) => `${paint('yellow', 'DOWN ')} ${key}${WHY_STOPPED[now.get(key) ?? 'refused'] ?? ''}`,
    );
    const started = listeningOnlyIn(now, before).map((key) => `${paint('green', 'UP   ')} ${key}`);
    before = now;
    return [...stopped, ...started];
  };
}
