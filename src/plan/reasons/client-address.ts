import type { Finding } from '../../model/report.ts';
import { annotate, note, patchSpec, rerun, type ServiceRef, warning } from './next-steps.ts';

/** Why pods see this host's address as the source, though the Service asks for the client's. */
export type HiddenCause =
  | { kind: 'not-asked'; isBehindNat: boolean }
  | { kind: 'hooks-off' | 'core' | 'capability' | 'no-local-pod' }
  | { kind: 'not-a-node' }
  | { kind: 'rules'; cause: string };

const HIDDEN = "Its pods see this host's address and not the client's";

function hidden(message: string, next?: string): Finding {
  return warning('ClientAddressHidden', message, next);
}

export function describeHidden(cause: HiddenCause, subject: ServiceRef): Finding {
  const { options } = subject;
  switch (cause.kind) {
    case 'not-asked':
      return hidden(
        `Though its externalTrafficPolicy is Local, its pods see this host's address and not the client's.${cause.isBehindNat ? " The host lacks the Node's ExternalIP, so packets that a router has translated pass kube-proxy by." : ''} svclb can dial them from the client's address.`,
        annotate(subject, 'svclb/client-address', 'preserve'),
      );
    case 'hooks-off':
      return hidden(
        `${HIDDEN}: their replies need firewall rules, and hooks are off.`,
        `sudo ${rerun(options, '--hooks', 'on')}`,
      );
    case 'not-a-node':
      // If an annotation asked for it, that is meant for the cluster's nodes, so no change is
      // suggested.
      return hidden(
        `${HIDDEN}: only the node that runs a pod can dial it from the client's address.`,
        options.clientAddress === 'preserve'
          ? rerun(options, '--client-address', 'node')
          : undefined,
      );
    case 'core':
      return hidden(
        `${HIDDEN}: only the splice core can dial from it, and that needs Linux and Node 26.9 or later.`,
        rerun(options, '--ffi', 'on'),
      );
    case 'capability':
      return hidden(
        `${HIDDEN}: svclb lacks the capability to dial from it.`,
        'run svclb as root with NET_ADMIN and NET_RAW',
      );
    case 'rules':
      return hidden(`${HIDDEN}: the rules for their replies are not installed: ${cause.cause}.`);
    case 'no-local-pod':
      // This is normal under `externalTrafficPolicy: Cluster`, so it is a note and raises no Event.
      return note(
        'ClientAddressHidden',
        `${HIDDEN}: none of them is on this node with an address of its own. Under externalTrafficPolicy Local, only nodes with a pod are published.`,
        patchSpec(subject, 'externalTrafficPolicy', 'Local'),
      );
  }
}
