import { nameOf } from '../../model/object-name.ts';
import type { PortMove, PortReport, Report } from '../../model/report.ts';
import { portText } from '../../model/snapshot.ts';
import { wrapAfter } from './layout.ts';

// The text that describes the ports that `--auto-ports` has moved.

/** The cause may be gone by now, since a moved port does not move back. */
export function moveCause({ from, cause, owner }: PortMove): string {
  return {
    denied: `${from} needs privileges`,
    busy: `another program had ${from}`,
    reserved: `${from} is reserved`,
    conflict: `${owner} had ${from}`,
  }[cause];
}

function moveText({ moved, listeners: [first] }: PortReport): string | undefined {
  return moved && first && `to ${(first.dialled ?? first).port}: ${moveCause(moved)}`;
}

export function moveLines({ services }: Report): string[] {
  const lines = services.flatMap((service) =>
    service.ports.flatMap((port) => {
      const text = moveText(port);
      return text === undefined
        ? []
        : wrapAfter('  ', `${nameOf(service)} ${portText(port)} ${text}`);
    }),
  );
  return lines.length === 0 ? [] : ['Moved by --auto-ports:', ...lines];
}
