import type { ServiceProtocol } from '../../model/address.ts';
import { DNS_LABEL } from '../../model/service-name.ts';
import type { Slice } from '../../model/snapshot.ts';
import * as shape from '../../model/shape.ts';
import type { Shape } from '../../model/shape.ts';

// The shapes that several kinds of saved object share.

export const dnsLabel: Shape<string> = shape.matching(DNS_LABEL, 'a DNS label');

export const protocol: Shape<ServiceProtocol> = shape.oneOf(['TCP', 'UDP', 'SCTP']);

export const portNumberOrName: Shape<number | string> = (value) =>
  typeof value === 'string' ? value : shape.port(value);

export const namedPorts: Shape<Slice['ports']> = shape.list(
  shape.object({ name: shape.text, protocol, port: shape.port }),
);
