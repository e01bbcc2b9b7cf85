// The real Reconciler and listeners on a made-up host: a property needs more runs than real
// addresses and a real clock allow. test/cluster/serving-ports.test.ts has the real ones.
import { Listeners } from '../../src/dataplane/listeners/listeners.ts';
import { Scheduler } from '../../src/dataplane/policy/scheduler.ts';
import { Services } from '../../src/dataplane/policy/services.ts';
import { socketKey } from '../../src/model/address.ts';
import { coveringAddresses } from '../../src/model/host.ts';
import { ON_NODE } from './fixtures.ts';

export const HOLD_OFF_MS = 4000;

/** Its sockets are all UDP. */
export class SimulatedHost {
  addresses: any[] = [];
  readonly sockets = new Map<string, any>();
  #lastInode = 0;

  blockerOf = ({ address, port }) =>
    coveringAddresses(address)
      .map((at) => this.sockets.get(socketKey({ address: at, port }, 'UDP')))
      .find(Boolean);

  /** Undefined if the port is in use. */
  bind({ address, port }) {
    const covers = (other) =>
      other.port === port && coveringAddresses(other.address).includes(address);
    if (this.blockerOf({ address, port }) || [...this.sockets.values()].some(covers))
      return undefined;
    const key = socketKey({ address, port }, 'UDP');
    this.sockets.set(key, { address, port, protocol: 'UDP', inode: String(++this.#lastInode) });
    return { close: () => void this.sockets.delete(key) };
  }

  /** All that a Reconciler needs but its source. `stop` frees the ports. */
  parts() {
    const services = new Services(new Scheduler(setImmediate));
    const listeners = new Listeners({
      bind: async (at) =>
        this.bind(at) ?? Promise.reject(Object.assign(new Error(), { code: 'EADDRINUSE' })),
      budget: { hasRoomForListener: () => true, listeners: 0 } as any,
      busyHoldOffMs: HOLD_OFF_MS,
      handoverGraceMs: 0,
    });
    let pools: any[] = [];
    function apply({ services: specs, ...ofHost }: any) {
      const before = pools;
      pools = specs.flatMap((spec) => services.put(spec).pools);
      listeners.replace(before, pools);
      return listeners.bind(ofHost);
    }
    return {
      options: ON_NODE,
      relay: { apply },
      lifecycle: {
        siblings: { refresh: async () => {}, listeners: [] },
        applied: undefined,
        mayStart: async () => true,
        onApplied(applied) {
          this.applied = applied;
        },
      },
      onHeldBack() {},
      stop: () => listeners.closeAll(),
    };
  }
}
