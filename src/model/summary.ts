import type { Family, ServiceProtocol } from './address.ts';
import type { Finding, ServiceReport, ServingState } from './report.ts';

export interface PortSummary {
  port: number;
  protocol: ServiceProtocol;
  state: ServingState;
  findings: Finding[];
}

/**
 * What a client on another host gets from one node for one Service. It goes into the node's Lease,
 * so it leaves out whatever changes with every endpoint, which would cause a write each time.
 */
export interface ServiceSummary {
  /** `not-chosen`: the Service is meant for other nodes. */
  state: ServingState | 'not-chosen';
  carriedBy: ServiceReport['carriedBy'];
  /** The families in which the node dials this Service's pods from the client's address, if any. */
  preserves?: Family[];
  ports: PortSummary[];
  findings: Finding[];
}
