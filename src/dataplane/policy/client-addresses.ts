import { FAMILIES, type Family, familyOf } from '../../model/address.ts';
import {
  type HiddenReason,
  isExemptClient,
  type TransparentSockets,
} from '../../model/client-address.ts';
import type { Tuning } from '../tuning.ts';
import type { LiveBackend } from './backend.ts';
import type { LivePort } from './live-service.ts';
import type { Ticket, TransparentCount } from './ticket.ts';

/**
 * The source address of a dial. `preserved` is the client's. Every other value is the host's, and
 * names what is to blame: `client` means a client whose address cannot be preserved.
 */
export type DialSource = 'not-requested' | 'preserved' | HiddenReason;

/**
 * The policy behind `svclb/client-address: preserve`. It decides whether a dial is transparent,
 * which means from the client's address with IP_TRANSPARENT, or plain, from the host's.
 *
 * Only what is known before the dial decides. A plain dial after a failed transparent one would
 * take a client past the pod's own filter.
 */
export class ClientAddresses {
  readonly #lacks: TransparentSockets['lacks'];
  readonly #tuning: Tuning;
  readonly #socketCounts: Record<Family, TransparentCount> = {
    IPv4: { open: 0, closedAt: -Infinity },
    IPv6: { open: 0, closedAt: -Infinity },
  };
  /** The families whose return rules are in place. */
  #routedFamilies: Family[] = [];

  constructor(lacks: TransparentSockets['lacks'], tuning: Tuning) {
    this.#lacks = lacks;
    this.#tuning = tuning;
  }

  dialSourceFor({ port, client }: Ticket, { spec: { address } }: LiveBackend): DialSource {
    const { preservation } = port.service;
    if (preservation === undefined) return 'not-requested';
    if (preservation.pods.has(client) || isExemptClient(preservation.exemptClients, client))
      return 'client';
    if (this.#lacks || !this.isRouted(familyOf(client))) return 'unavailable';
    if (!preservation.pods.has(address) || familyOf(address) !== familyOf(client)) return 'backend';
    return 'preserved';
  }

  /** Counts the ticket's socket as transparent, so that its family's return rules are kept. */
  markTransparent(ticket: Ticket, { spec }: LiveBackend): void {
    ticket.countAsTransparent(this.#socketCounts[familyOf(spec.address)]);
  }

  /**
   * Counts a client whose address the pod will not see, though the Service asks for it. Call it
   * once for each connection or flow, with its final source.
   */
  countHidden({ stats }: LivePort, source: DialSource): void {
    if (stats.hidden && source !== 'not-requested' && source !== 'preserved')
      stats.hidden[source]++;
  }

  isRouted(family: Family): boolean {
    return this.#routedFamilies.includes(family);
  }

  /** Records which families have return rules, and reports on the transparent sockets. */
  setRoutedFamilies(routed: Family[], now: number): TransparentSockets {
    this.#routedFamilies = routed;
    const inUse = FAMILIES.filter((family) => {
      const { open, closedAt } = this.#socketCounts[family];
      return open > 0 || now - closedAt < this.#tuning.returnRulesGraceMs;
    });
    return { lacks: this.#lacks, inUse };
  }
}
