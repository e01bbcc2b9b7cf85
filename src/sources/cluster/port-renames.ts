import { nameOf } from '../../model/object-name.ts';
import type { Endpoint, Service, ServicePort, Slice } from '../../model/snapshot.ts';
import { groupBy } from '../../util/collections.ts';

/** Far longer than the slice controller and two watches take to agree. */
const MAX_SKEW_MS = 5000;

/** A Service and the slices that the controller made for it. */
interface ServiceState {
  service: Service;
  slices: Slice[];
}

interface Tracked {
  latest: ServiceState;
  /** While a change is under way: the objects from before it, and the timer that forgets them. */
  before?: ServiceState;
  timer?: NodeJS.Timeout;
}

function podKey({ pod, address }: Endpoint): string {
  return `${pod} ${address}`;
}

function portKey({ name, protocol }: { name: string; protocol: string }): string {
  return `${name}/${protocol}`;
}

function targetKey({ targetPort, protocol }: ServicePort): string {
  return `${targetPort}/${protocol}`;
}

/** Pairs each slice with an earlier one that shares a pod, and so has the same port numbers. */
function pairWithEarlier(slices: Slice[], earlier: Slice[]): [now: Slice, was: Slice][] {
  const byPod = new Map(earlier.flatMap((was) => was.endpoints.map((pod) => [podKey(pod), was])));
  return slices.flatMap((slice) => {
    const known = slice.endpoints.find((pod) => byPod.has(podKey(pod)));
    const was = known && byPod.get(podKey(known));
    return was ? [[slice, was]] : [];
  });
}

function serviceDiffers(now: ServiceState, was: ServiceState): boolean {
  const targets = ({ service }: ServiceState): string =>
    service.ports.map((port) => `${port.name} ${targetKey(port)}`).join();
  return now.service !== was.service && targets(now) !== targets(was);
}

function portsDiffer(a: Slice, b: Slice): boolean {
  const text = ({ ports }: Slice): string =>
    ports
      .map((port) => `${portKey(port)} ${port.port}`)
      .toSorted()
      .join();
  return text(a) !== text(b);
}

function someSliceDiffers(now: ServiceState, was: ServiceState): boolean {
  const changed = now.slices.filter((slice) => !was.slices.includes(slice));
  return (
    changed.length > 0 && pairWithEarlier(changed, was.slices).some(([a, b]) => portsDiffer(a, b))
  );
}

/** The slice as the controller will write it for `service`, with the port numbers taken from `was`. */
function renamed(slice: Slice, service: Service, was: Slice, earlierService: Service): Slice {
  const numbers = new Map(was.ports.map((port) => [portKey(port), port.port]));
  const byTarget = new Map(
    earlierService.ports.map((port) => [targetKey(port), numbers.get(portKey(port))]),
  );
  const ports = new Map(slice.ports.map((port) => [portKey(port), port]));
  const earlier = new Map(earlierService.ports.map((port) => [portKey(port), port.port]));
  for (const port of service.ports) {
    const number = byTarget.get(targetKey(port));
    const { name, protocol } = port;
    const key = portKey(port);
    // A new port that has taken over a name must not get the number that went with it.
    const isLeftOver = earlier.get(key) !== port.port && ports.get(key)?.port === numbers.get(key);
    if (number !== undefined) ports.set(key, { name, protocol, port: number });
    else if (isLeftOver) ports.delete(key);
  }
  return { ...slice, ports: [...ports.values()] };
}

/** Whether the Service and its slices have both changed since `before`, and agree again. */
function hasCaughtUp(now: ServiceState, before: ServiceState): boolean {
  const names = new Set(now.service.ports.map(portKey));
  const agrees = ([slice, was]: [Slice, Slice]): boolean =>
    portsDiffer(slice, was) &&
    slice.ports.every((port) => names.has(portKey(port))) &&
    !portsDiffer(slice, renamed(slice, now.service, was, before.service));
  return serviceDiffers(now, before) && pairWithEarlier(now.slices, before.slices).every(agrees);
}

/**
 * A Service and its slices arrive on separate watches, so they disagree for a moment after a port
 * is renamed. The planner gets past that by a numeric `targetPort`. The number behind a named one
 * is only in the slices, under the name that is changing. But a pod's ports never change, so until
 * the two agree, this takes the number from the objects as they were before.
 */
export class PortRenames {
  readonly #onChange: () => void;
  /** By uid: the Services that have a named `targetPort`. */
  #tracked = new Map<string, Tracked>();

  constructor(onChange: () => void) {
    this.#onChange = onChange;
  }

  /** Call it with each state of the objects. A slice that needs no change keeps its identity. */
  align(services: Service[], slices: Slice[]): Slice[] {
    const named = services.filter(({ ports }) =>
      ports.some(({ targetPort }) => typeof targetPort === 'string'),
    );
    const slicesOf = groupBy(
      slices.filter((slice) => slice.fromSelector),
      (slice) => `${slice.namespace}/${slice.serviceName}`,
    );
    const known = this.#tracked;
    const aligned = new Map<Slice, Slice>();
    this.#tracked = new Map();
    for (const service of named) {
      const latest = { service, slices: slicesOf.get(nameOf(service)) ?? [] };
      const tracked = known.get(service.uid) ?? { latest };
      this.#tracked.set(service.uid, tracked);
      this.#follow(tracked, latest);
      const { before } = tracked;
      if (before === undefined) continue;
      for (const [slice, was] of pairWithEarlier(latest.slices, before.slices)) {
        aligned.set(slice, renamed(slice, service, was, before.service));
      }
    }
    return slices.map((slice) => aligned.get(slice) ?? slice);
  }

  #follow(tracked: Tracked, latest: ServiceState): void {
    if (serviceDiffers(latest, tracked.latest) || someSliceDiffers(latest, tracked.latest)) {
      tracked.before ??= tracked.latest;
      clearTimeout(tracked.timer);
      tracked.timer = setTimeout(() => {
        tracked.before = undefined;
        this.#onChange();
      }, MAX_SKEW_MS).unref();
    }
    tracked.latest = latest;
    if (tracked.before && hasCaughtUp(latest, tracked.before)) {
      clearTimeout(tracked.timer);
      tracked.before = undefined;
    }
  }
}
