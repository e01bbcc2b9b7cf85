import { isDeepStrictEqual } from 'node:util';
import type { FirewallFacts } from '../model/hook.ts';
import type { Options } from '../model/options.ts';
import { firewallFacts } from './inspect-host.ts';

/** Long, because each poll runs several programs. */
const INTERVAL_MS = 30_000;

/** Polls for other programs' rules that keep traffic from svclb's sockets, such as a hostPort's. */
export class FirewallWatch {
  readonly #options: Options;
  readonly #onChange: () => void;
  #facts: FirewallFacts | undefined;
  #dueAt = 0;

  constructor(options: Options, onChange: () => void) {
    this.#options = options;
    this.#onChange = onChange;
  }

  get facts(): FirewallFacts | undefined {
    return this.#facts;
  }

  /** Does nothing if the last look is recent. */
  async poll(): Promise<void> {
    if (performance.now() >= this.#dueAt) await this.refresh();
  }

  async refresh(): Promise<void> {
    this.#dueAt = performance.now() + INTERVAL_MS;
    const facts = await firewallFacts(this.#options);
    if (isDeepStrictEqual(facts, this.#facts)) return;
    this.#facts = facts;
    this.#onChange();
  }
}
