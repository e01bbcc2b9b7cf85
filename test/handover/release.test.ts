// @module-tag slow
import { expect, test } from 'vitest';
import {
  askBoth,
  connectTcp,
  freePort,
  inTurn,
  manifest,
  openUdp,
  serviceWith,
  startBackend,
  startSvclb,
} from '../support/index.ts';
import { buildRelease, HAS_RELEASE } from './release.ts';
import { End, keepSending } from './traffic.ts';
import { CAN_HAND_OVER, node } from './update.ts';

test.runIf(HAS_RELEASE && CAN_HAND_OVER)(
  'an update from the release, and back to it, cuts no connection and no flow',
  { timeout: 90_000 },
  async () => {
    const [release, port, backend] = [await buildRelease(), await freePort(), await startBackend()];
    const [{ start }, objects] = [node(), serviceWith('a', port, [backend])];
    let old = await start(objects, [], release);
    const transfers: End[] = [];
    const flows = [];
    keepSending(transfers);

    for (const version of [{}, release]) {
      // Each version also passes on what it opened itself.
      transfers.push(...(await inTurn(10, async () => new End(await connectTcp(port)))));
      flows.push(await openUdp(port));
      expect(await flows.at(-1).ask()).toBe('ping');
      await expect.poll(() => transfers.every(({ received }) => received > 0)).toBe(true);

      const next = await start(objects, [], version);
      expect(await old.stop()).toBe(0);
      expect(old.output).toContain('handed over to the successor');
      for (const flow of flows) expect(await flow.ask()).toBe('ping');
      expect(await next.metric('svclb_open_connections')).toBe(transfers.length);
      old = next;
    }

    const outcomes = await Promise.all(transfers.map((transfer) => transfer.finish()));
    expect(new Set(outcomes)).toEqual(new Set(['whole']));
    expect(new Set(backend.datagrams.map((sender) => sender.port)).size).toBe(flows.length);
    expect(await askBoth(port)).toEqual(['ping', 'ping']);
  },
);

test.runIf(HAS_RELEASE)(
  'without a state folder, an update from the release and back drains while the successor takes the ports',
  { timeout: 90_000 },
  async () => {
    const [release, port, backend] = [await buildRelease(), await freePort(), await startBackend()];
    const flags = [
      '-f',
      manifest(serviceWith('a', port, [backend])).path,
      '--drain-timeout',
      '10m',
    ];
    let old = await startSvclb(flags, release);

    for (const version of [{}, release]) {
      const transfer = new End(await connectTcp(port));
      keepSending([transfer]);
      const next = await startSvclb(flags, version);
      old.signal('SIGTERM');
      const served = () =>
        Promise.all(['connections', 'udp_flows'].map((of) => next.metric(`svclb_${of}_total`)));
      await next.waitFor('it to serve both protocols', async () => {
        await askBoth(port, { timeoutMs: 300 });
        return !(await served()).includes(0);
      });
      expect(await askBoth(port)).toEqual(['ping', 'ping']);
      expect(old.running, 'it waits for the transfer').toBe(true);
      expect(await transfer.finish()).toBe('whole');
      expect((await old.exited).code).toBe(0);
      old = next;
    }
  },
);
