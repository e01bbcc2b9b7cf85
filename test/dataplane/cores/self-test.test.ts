import { describe, expect, test } from 'vitest';
import type { Core } from '../../../src/dataplane/cores/core.ts';
import { dgramCore, plainSend } from '../../../src/dataplane/cores/dgram.ts';
import { zeroCopyCore } from '../../../src/dataplane/cores/handles/core.ts';
import { selectCore } from '../../../src/dataplane/cores/select.ts';
import { selfTest } from '../../../src/dataplane/cores/self-test.ts';
import { recordingLog } from '../../support/index.ts';
import { CORES } from '../harness.ts';

const BROKEN: Record<string, Partial<Core>> = {
  'cannot listen': { listen: () => Promise.reject(new TypeError('no handle')) },
  'throws on a dial': {
    dial() {
      throw new TypeError('no such option');
    },
  },
  'has no descriptors, as on Windows': {
    listen: (address, acceptor) =>
      zeroCopyCore.listen(address, {
        ...acceptor,
        onClient: (leg) => acceptor.onClient(Object.assign(leg, { fd: -1 })),
      }),
  },
  'loses bytes of a stream': {
    dial(address, owner) {
      const leg = zeroCopyCore.dial(address, owner);
      const send = leg.send.bind(leg);
      return Object.assign(leg, { send: (data, length) => send(data, length - 1) });
    },
  },
  'finds no UDP handle': dgramCore(() => {
    throw new TypeError('no handle');
  }),
  'has its datagrams refused': dgramCore(() => (_socket, _datagram, _to, onDrop) => onDrop()),
  'loses bytes of a datagram': dgramCore(
    () => (socket, datagram, to, onDrop) => plainSend(socket, datagram.subarray(1), to, onDrop),
  ),
  'throws on a send': dgramCore(() => () => {
    throw new TypeError('no such method');
  }),
};

test.each(CORES)('the $name core passes its self-test', async (core) => {
  await expect(selfTest(core)).resolves.toBeUndefined();
});

test.each(Object.keys(BROKEN))('a core that %s gives way to plain streams', async (fault) => {
  const log = recordingLog();
  const zeroCopy = { ...zeroCopyCore, ...BROKEN[fault] };
  expect((await selectCore('off', log, { zeroCopy })).name).toBe('streams');
  expect(log.messages('warn')).toEqual([expect.stringContaining('plain streams')]);
});

describe('a splice core that', () => {
  const FAULTS = [
    ['cannot be loaded', () => Promise.reject(new Error('no such call')), 'info'],
    [
      'fails its self-test',
      async () => ({ ...zeroCopyCore, listen: () => Promise.reject(new Error('no such call')) }),
      'warn',
    ],
  ];

  test.each(FAULTS)(
    '%s gives way under --ffi auto, and says why once',
    async (_, loadSplice, level) => {
      const log = recordingLog();
      expect(await selectCore('auto', log, { loadSplice, zeroCopy: zeroCopyCore })).toBe(
        zeroCopyCore,
      );
      expect(log.lines).toMatchObject([
        { level, message: expect.stringContaining('no such call') },
      ]);
    },
  );

  test.each(FAULTS)('%s is an error under --ffi on', async (_, loadSplice) => {
    const selecting = selectCore('on', recordingLog(), { loadSplice, zeroCopy: zeroCopyCore });
    await expect(selecting).rejects.toThrow(/^--ffi on: .*no such call/);
  });
});
