import type { Logger } from '../../util/log.ts';
import type { Tuning } from '../tuning.ts';
import type { Admission } from './admission.ts';
import type { Balancer } from './balancer.ts';
import type { ClientAddresses } from './client-addresses.ts';
import type { DialFailures } from './dial-failures.ts';
import type { Scheduler } from './scheduler.ts';

/** The decisions that TCP and UDP share, on every core. Nothing in this folder knows a socket. */
export interface Policy {
  admission: Admission;
  balancer: Balancer;
  clientAddresses: ClientAddresses;
  dialFailures: DialFailures;
  scheduler: Scheduler;
  log: Logger;
  tuning: Tuning;
}
