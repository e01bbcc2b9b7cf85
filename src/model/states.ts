import { isLoopback } from './address.ts';
import type { ListenerReport, PortReport, ServingState } from './report.ts';

// What the states in a report mean for a client.

export function servesSome(state: string): boolean {
  return state === 'serving' || state === 'partial';
}

/** Whether the listener refuses clients only because there is no backend yet. */
export function isClosed({ state, awaited }: ListenerReport): boolean {
  return state === 'no-backends' || (state === 'left-to-pod' && awaited === true);
}

/** The listeners at which a client is not refused, as far as svclb can tell. */
export function openListeners({ listeners }: Pick<PortReport, 'listeners'>): ListenerReport[] {
  return listeners.filter(
    (at) => at.state !== 'refused' && at.state !== 'yielded' && !isClosed(at),
  );
}

export function isOnLoopback(listener: ListenerReport): boolean {
  return isLoopback((listener.dialled ?? listener).address);
}

/** Whether the port is meant for other hosts too, and serves only this one. */
export function isLoopbackOnly(port: PortReport): boolean {
  return (
    servesSome(port.state) &&
    openListeners(port).every(isOnLoopback) &&
    !port.listeners.every(isOnLoopback)
  );
}

/** Whether every listener of the port is `yielded`, which is no error. See `ListenerReport`. */
export function isYielded({ listeners }: PortReport): boolean {
  return listeners.length > 0 && listeners.every(({ state }) => state === 'yielded');
}

/** The state of a port or a Service whose dials do not fail, from the states of its parts. */
export function servingState(
  states: (ServingState | ListenerReport['state'])[],
  hasError: boolean,
): ServingState {
  if (states.every((state) => state === 'refused')) return 'refused';
  if (states.every((state) => state === 'refused' || state === 'no-backends')) return 'no-backends';
  return hasError ? 'partial' : 'serving';
}

/** The state of a whole, from those of its parts. With no parts it is refused. */
export function combinedState(states: readonly ServingState[]): ServingState {
  if (states.some(servesSome)) {
    // A part with no backends is no error, and neither is the whole.
    const isWhole = states.every((state) => state === 'serving' || state === 'no-backends');
    return isWhole ? 'serving' : 'partial';
  }
  return (['failing', 'no-backends'] as const).find((state) => states.includes(state)) ?? 'refused';
}
