import type { HostLimits } from '../../host/limits.ts';
import type { RelaySettings } from '../../model/relay.ts';
import { codeOf } from '../../util/errors.ts';

/** Left for API watches, the admin listener, iptables, the splice core's pipes and Node itself. */
const RESERVED_DESCRIPTORS = 96;

/** The largest fraction of the descriptors that each kind of socket may take. */
const LISTENER_SHARE = 7 / 8;
const CONNECTION_SHARE = 7 / 8;
const FLOW_SHARE = 1 / 2;

/** Connections and flows together. The rest is for the listeners of Services that come later. */
const TRAFFIC_SHARE = 15 / 16;

const EXHAUSTION_CODES = new Set(
  'EADDRINUSE EADDRNOTAVAIL EAGAIN EMFILE ENFILE ENOBUFS ENOMEM'.split(' '),
);

/** Whether a dial failed because this host ran out of ports, descriptors or memory. */
export function isResourceExhaustion(error: unknown): boolean {
  return EXHAUSTION_CODES.has(codeOf(error) ?? '');
}

/**
 * Shares out the file descriptors: one for a listener or a flow, two for a connection. We count
 * them ourselves, because at EMFILE libuv accepts and closes clients without telling us.
 */
export class Budget {
  listeners = 0;
  connections = 0;
  flows = 0;
  readonly #descriptors: number;
  readonly #connectionLimit: number;
  readonly #flowLimit: number;

  constructor(settings: Pick<RelaySettings, 'maxConnections' | 'maxUdpFlows'>, host: HostLimits) {
    this.#descriptors = Math.max(host.descriptors - RESERVED_DESCRIPTORS, host.descriptors / 4);
    this.#connectionLimit = settings.maxConnections ?? Infinity;
    this.#flowLimit = settings.maxUdpFlows ?? Math.floor(host.ephemeralPorts / 2);
  }

  get maxConnections(): number {
    const allowed = ((this.#descriptors - this.listeners) * CONNECTION_SHARE) / 2;
    return Math.min(this.#connectionLimit, Math.floor(allowed));
  }

  get maxFlows(): number {
    return Math.min(this.#flowLimit, Math.floor((this.#descriptors - this.listeners) * FLOW_SHARE));
  }

  get #free(): number {
    return Math.floor(this.#descriptors) - this.listeners - 2 * this.connections - this.flows;
  }

  /** A hand-over may use the part of the reserve that the predecessor's listeners could. */
  get maxRestorableSockets(): number {
    return this.#free + RESERVED_DESCRIPTORS / 3;
  }

  /** A listener may use a third of the reserve, so that a flood cannot keep a new Service out. */
  hasRoomForListener(): boolean {
    return (
      this.listeners < this.#descriptors * LISTENER_SHARE && this.#free > -RESERVED_DESCRIPTORS / 3
    );
  }

  hasRoomForConnection(): boolean {
    return this.connections < this.maxConnections && this.#hasRoomForTraffic(2);
  }

  hasRoomForFlow(): boolean {
    return this.flows < this.maxFlows && this.#hasRoomForTraffic(1);
  }

  #hasRoomForTraffic(wanted: number): boolean {
    const allowed = (this.#descriptors - this.listeners) * TRAFFIC_SHARE;
    return 2 * this.connections + this.flows + wanted <= allowed;
  }
}
