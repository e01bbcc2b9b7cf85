import { vi } from 'vitest';
import { Lifecycle } from '../../src/reconcile/lifecycle.ts';
import { Reconciler } from '../../src/reconcile/reconciler.ts';
import { startPlane } from '../dataplane/harness.ts';
import { LOCAL, ON_NODE, service, slice, snapshotOf, tcp } from '../plan/fixtures.ts';
import { onCleanup, waitFor } from '../support/index.ts';

export const ON_LOOPBACK = {
  ...ON_NODE,
  ...LOCAL,
  via: 'pod',
  hooks: 'off',
  bind: [{ kind: 'address', address: '127.0.0.1' }],
};

export const keyOf = (port: number) => `127.0.0.1:${port}/TCP`;

/** A Service with one TCP port, and its slice with one backend. */
export const serviceAt = (name: string, port: number, backend) => [
  service(name, { ports: [tcp(port)] }),
  slice(name, [backend.address], { ports: [tcp(backend.port)] }),
];

/** A source whose objects the test sets. It has not synced until it is given some. */
export function sourceOf(objects?: any[]): any {
  const snapshot = objects && snapshotOf(objects, { origin: 'manifests', nodes: [] });
  return {
    description: 'the test',
    start: async () => {},
    snapshot: vi.fn(() => snapshot),
    health: () => ({}),
    stop: vi.fn(),
  };
}

/** The control loop, on the real host and a real data plane. */
export function startReconciler(more = {}) {
  const options = { ...ON_LOOPBACK, ...more };
  const onChange = vi.fn();
  const lifecycle = new Lifecycle(options).on('change', onChange);
  onCleanup(() => lifecycle.siblings.close());
  const onApplied = vi.spyOn(lifecycle, 'onApplied');
  const parts = {
    options,
    source: sourceOf(),
    relay: startPlane(),
    lifecycle,
    onError: vi.fn(),
  };
  const reconciler = new Reconciler(parts);
  onCleanup(() => reconciler.stop());
  function setObjects(objects: any[]) {
    parts.source.snapshot.mockReturnValue(sourceOf(objects).snapshot());
    reconciler.sourceChanged();
  }
  /** Resolves when the source's latest snapshot is applied. */
  function apply(objects: any[]) {
    setObjects(objects);
    const isCurrent = () => lifecycle.applied?.snapshot === parts.source.snapshot();
    return waitFor('the plan to be applied', () => (isCurrent() ? lifecycle.applied : undefined));
  }
  return { ...parts, reconciler, onChange, onApplied, setObjects, apply };
}
