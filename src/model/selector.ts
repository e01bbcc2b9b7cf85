import { InputError } from '../util/errors.ts';
import { quote } from '../util/text.ts';
import { familyOf, isLinkLocal, isUnicast, parseIp } from './address.ts';
import { type Cidr, parseCidr } from './cidr.ts';

/** One entry of `--bind` or of the `svclb/bind` annotation. */
export type AddressSelector =
  | { kind: 'address'; address: string }
  | { kind: 'range'; range: Cidr }
  | { kind: 'interface'; name: string };

function parseSelector(text: string): AddressSelector {
  const address = parseIp(text);
  if (address !== undefined) {
    if (isUnicast(address) && !(familyOf(address) === 'IPv6' && isLinkLocal(address))) {
      return { kind: 'address', address };
    }
    throw new InputError(
      `${quote(text)} cannot be bound; for every address of the host use 0.0.0.0/0,::/0`,
    );
  }
  const range = parseCidr(text);
  if (range !== undefined) return { kind: 'range', range };
  const looksLikeAddress = /^[\d.]*$|^[\da-f]*:[\da-f]*:/i.test(text);
  if (!looksLikeAddress && /^\w[\w.:@ ()-]{0,63}$/.test(text))
    return { kind: 'interface', name: text };
  throw new InputError(`${quote(text)} is not an IP address, a CIDR or an interface name`);
}

/** Reads a comma list. Throws an `InputError` with the cause; the caller adds the place. */
export function parseSelectors(text: string): AddressSelector[] {
  return text.split(',').map((entry) => parseSelector(entry.trim()));
}

export function selectorText(selector: AddressSelector): string {
  switch (selector.kind) {
    case 'address':
      return selector.address;
    case 'range':
      return selector.range.text;
    case 'interface':
      return selector.name;
  }
}
