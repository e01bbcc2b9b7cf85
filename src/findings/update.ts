import { error, warning } from './entry.ts';
import { prose } from './next-steps.ts';

/** Why an update is held back. Other releases read these values, so they cannot change. */
export type Regression = 'only-loopback' | 'no-published-address';

const MEND_OR_FORCE = prose(
  'set --bind (SVCLB_BIND) to addresses that this host has, and check what svclb plan says with the new settings; or force the update with --force-update (SVCLB_FORCE_UPDATE=true)',
);

function lossText(regression: string): string {
  switch (regression) {
    case 'only-loopback':
      return 'would serve nothing beyond loopback';
    case 'no-published-address':
      return "would serve none of the Node's published addresses";
    default:
      // A later release may have more reasons.
      return 'would serve less';
  }
}

/** About an svclb that is replacing another, or is stopping. */
export const UPDATE_FINDINGS = {
  'held-back': error('UpdateHeldBack', ({ regression }: { regression: Regression }) => ({
    message: `This svclb ${lossText(regression)}, where the one that it replaces serves more. It binds nothing and stays unready, so that the update stops here.`,
    next: MEND_OR_FORCE,
  })),

  // The predecessor has the admin port, so this is the one that `svclb status` shows.
  'sibling-held-back': warning('UpdateHeldBack', ({ regression }: { regression: string }) => ({
    message: `Another svclb is waiting to replace this one, but it ${lossText(regression)}. It stays unready, and this one serves on.`,
    next: MEND_OR_FORCE,
  })),

  draining: warning('Draining', () => ({
    message: 'This svclb is stopping. It takes no new client, and lets open connections finish.',
  })),
};
