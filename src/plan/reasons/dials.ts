import { familyOf, formatAddress } from '../../model/address.ts';
import { shellWord } from '../../model/command-line.ts';
import type { Via } from '../../model/options.ts';
import type { FailingPort } from '../../model/relay.ts';
import type { Finding } from '../../model/report.ts';
import { nameOf } from '../../model/snapshot.ts';
import { annotate, edit, error, kubectl, type ServiceRef, warning } from './next-steps.ts';

// Words the `DialsFailing` finding: the likely cause of each errno from connect(), or of a failed
// port-forward, and a command to check it.

interface Diagnosis {
  /** The rest of a sentence that begins with the backend's address. */
  what: string;
  next: string;
}

function checkTargetPort(subject: ServiceRef): string {
  return edit(subject, "correct the endpoints' port, or start the backend");
}

function diagnoseTunnel({ backend, cause }: FailingPort, subject: ServiceRef): Diagnosis {
  const what = `cannot be port-forwarded to: ${cause === 'ETIMEDOUT' ? 'it timed out' : cause}.`;
  if (cause.includes('pods/portforward')) {
    return { what, next: kubectl(subject, 'auth can-i create pods --subresource=portforward') };
  }
  if (cause.includes('nothing listens')) {
    return { what: `${what} Most likely the targetPort is wrong.`, next: checkTargetPort(subject) };
  }
  const pod = shellWord(backend.tunnel?.split('/')[1] ?? '');
  return { what, next: kubectl(subject, `port-forward ${pod} :${backend.port}`) };
}

function diagnoseTransparentDial({ cause }: FailingPort, subject: ServiceRef): Diagnosis {
  if (cause === 'ECONNREFUSED') {
    return {
      what: `refuses them (${cause}). Most likely the targetPort is wrong, the program listens only on localhost, or a filter rejects the client's address.`,
      next: checkTargetPort(subject),
    };
  }
  return {
    what: `does not answer a dial from the client's address (${cause}). It filters that address, or the return path is broken: it must route its replies through this node, whose firewall must accept them. Mend that, or let it see the node's address.`,
    next: annotate(subject, 'svclb/client-address', 'node'),
  };
}

function diagnoseDial(failing: FailingPort, via: Via, subject: ServiceRef): Diagnosis {
  if (failing.isTransparent) return diagnoseTransparentDial(failing, subject);
  const { backend, cause } = failing;
  const showRoute = `ip route get ${backend.address}`;
  switch (cause) {
    case 'ECONNREFUSED':
      return {
        what: `refuses them (${cause}). Most likely the targetPort is wrong, or the program listens only on localhost.`,
        next: checkTargetPort(subject),
      };
    case 'EHOSTUNREACH':
    case 'ENETUNREACH':
      return {
        what: `cannot be reached (${cause}). This host has no route to it, or it is gone.`,
        next: showRoute,
      };
    case 'ETIMEDOUT':
      return {
        what: `does not answer in time (${cause}). A NetworkPolicy or a firewall drops the packets, the route is wrong, or it is overloaded.`,
        next:
          subject.origin === 'cluster' && via === 'pod'
            ? kubectl(subject, 'get networkpolicies')
            : showRoute,
      };
    case 'EADDRNOTAVAIL':
    case 'EAFNOSUPPORT':
      return {
        what: `cannot be dialled (${cause}). This host has no ${familyOf(backend.address)} address to dial it from.`,
        next: showRoute,
      };
    case 'EACCES':
    case 'EPERM':
      return {
        what: `may not be dialled (${cause}). A route or a firewall rule of this host forbids it.`,
        next: showRoute,
      };
    default:
      return { what: `cannot be dialled (${cause}).`, next: showRoute };
  }
}

/** The message has no count or time, so it stays the same for as long as the fault lasts. */
export function describeDials(failing: FailingPort, via: Via, subject: ServiceRef): Finding {
  const { port, protocol, extent, backend } = failing;
  const { what, next } =
    backend.tunnel === undefined
      ? diagnoseDial(failing, via, subject)
      : diagnoseTunnel(failing, subject);
  const pod = backend.tunnel === undefined ? '' : ` (the pod ${backend.tunnel})`;
  const detail = `The backend ${formatAddress(backend)}${pod} ${what}`;
  return extent === 'all'
    ? error('DialsFailing', `${port}/${protocol} serves nobody: its dials fail. ${detail}`, next)
    : warning('DialsFailing', `Some dials of ${port}/${protocol} fail. ${detail}`, next);
}

/**
 * An Event's name is derived from its text. This text names no node or backend, so there is one
 * Event.
 */
export function dialsEvent(subject: ServiceRef): Finding {
  const scope = subject.options.nodeName === undefined ? '' : ' --cluster';
  return warning(
    'DialsFailing',
    "Dials to the Service's backends fail. Check its targetPort, NetworkPolicy, and the route to the pods.",
    `svclb explain ${shellWord(nameOf(subject))}${scope}`,
  );
}
