import { describe, expect, test } from 'vitest';
import { Lifecycle } from '../../src/reconcile/lifecycle.ts';
import { planned, snapshotOf } from '../plan/fixtures.ts';
import { onCleanup } from '../support/index.ts';
import { ON_LOOPBACK } from './harness.ts';

const APPLIED = { snapshot: snapshotOf([]), plan: planned([]).plan, bindFailures: {} };

/** Starts the processes of one node. */
function node() {
  const options: any = { ...ON_LOOPBACK, nodeName: crypto.randomUUID() };
  return () => {
    const lifecycle = new Lifecycle(options);
    onCleanup(() => lifecycle.siblings.close());
    return lifecycle;
  };
}

async function look(lifecycle: Lifecycle) {
  await lifecycle.siblings.refresh();
  const { state, isReady, ownsNode } = lifecycle;
  return { kind: state.kind, isReady, ownsNode };
}

test('a snapshot from the state folder is served, and the process stays unready', async () => {
  const lifecycle = node()();
  lifecycle.onApplied({ ...APPLIED, snapshot: { ...APPLIED.snapshot, stale: true } });
  expect(await look(lifecycle)).toEqual({ kind: 'serving', isReady: false, ownsNode: true });
});

test('nothing leads out of draining', async () => {
  const lifecycle = node()();
  lifecycle.onStop();
  lifecycle.onApplied(APPLIED);
  expect(await look(lifecycle)).toEqual({ kind: 'draining', isReady: false, ownsNode: true });
});

describe.runIf(process.platform === 'linux')('in an update', () => {
  async function bothServe() {
    const start = node();
    const old = start();
    old.onApplied(APPLIED);
    const next = start();
    expect(await look(next)).toEqual({ kind: 'starting', isReady: false, ownsNode: true });
    expect(await look(old)).toEqual({ kind: 'serving', isReady: true, ownsNode: true });
    next.onApplied(APPLIED);
    await expect
      .poll(() => look(old))
      .toEqual({ kind: 'superseded', isReady: true, ownsNode: false });
    expect(await look(next)).toEqual({ kind: 'serving', isReady: true, ownsNode: true });
    return { old, next };
  }

  test('the old process leaves the node to the new one, through its drain too', async () => {
    const { old } = await bothServe();
    old.onApplied({ ...APPLIED });
    expect(old.state.kind).toBe('superseded');
    old.onStop();
    expect(old.ownsNode).toBe(false);
    expect(await look(old)).toEqual({ kind: 'draining', isReady: false, ownsNode: false });
  });

  test('the old process takes the node back when the new one stops', async () => {
    const { old, next } = await bothServe();
    next.onStop();
    expect(await look(old)).toEqual({ kind: 'serving', isReady: true, ownsNode: true });
  });
});
