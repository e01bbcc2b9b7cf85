import { expect, test, vi } from 'vitest';
import { DialWatch } from '../../src/reconcile/dial-watch.ts';
import { previewReport } from '../../src/reconcile/preview.ts';
import { Reporter } from '../../src/reconcile/reporter.ts';
import {
  askTcp,
  freePort,
  onCleanup,
  openTcp,
  recordingLog,
  startBackend,
} from '../support/index.ts';
import { ON_LOOPBACK, serviceAt, sourceOf, startReconciler } from './harness.ts';

function startReporter() {
  const parts = startReconciler();
  const log = recordingLog();
  const reporter = new Reporter({
    ...parts,
    log,
    dials: new DialWatch(parts.relay, vi.fn()),
  });
  onCleanup(() => reporter.stop());
  const portReport = async () => (await reporter.report()).services[0]!.ports[0]!;
  return { ...parts, log, reporter, portReport };
}

test('the report is unready until a plan is applied, and then counts open connections', async () => {
  const [port, pod] = await Promise.all([freePort(), startBackend({ name: 'pod' })]);
  const { reporter, apply, portReport, log } = startReporter();
  expect(await reporter.report()).toMatchObject({ ready: false, services: [] });

  await apply(serviceAt('web', port, pod));
  expect(await (await openTcp(port)).ask()).toBe('pod');
  expect(await portReport()).toMatchObject({ state: 'serving', open: 1 });
  reporter.changed();
  await expect.poll(() => log.messages()).toEqual(['serving']);
});

test('a port whose backend refuses shows as failing', async () => {
  const [port, nobody] = await Promise.all([freePort(), freePort()]);
  const { apply, portReport } = startReporter();
  await apply(serviceAt('web', port, { address: '127.0.0.1', port: nobody }));
  expect((await portReport()).state).toBe('serving');
  await askTcp(port);
  const { state, findings } = await portReport();
  expect([state, findings[0]?.code]).toEqual(['failing', 'DialsFailing']);
});

test.runIf(process.platform === 'linux')(
  'a preview moves a busy port as a run does, and binds nothing',
  async () => {
    const [program, pod] = await Promise.all([startBackend(), startBackend()]);
    const objects = serviceAt('web', program.port, pod);
    const source = sourceOf(objects);
    const report = await previewReport({ ...ON_LOOPBACK, autoPorts: true }, source);
    const { port } = report.services[0]!.ports[0]!.listeners[0]!;
    expect(await askTcp(port)).toBe('refused');
    expect(source.stop).toHaveBeenCalled();

    const { plan } = await startReconciler({ autoPorts: true }).apply(objects);
    expect(plan.services[0]!.ports[0]!.listenPort).toBe(port);
    expect(port).not.toBe(program.port);
  },
);

test("a preview fails with the source's first error, where a run would retry", async () => {
  const source = { ...sourceOf(), health: () => ({ error: 'the server refuses' }) };
  await expect(previewReport(ON_LOOPBACK, source)).rejects.toThrow('the server refuses');
});
