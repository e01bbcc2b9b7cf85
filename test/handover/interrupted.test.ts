// @module-tag slow
import { readFileSync } from 'node:fs';
import type { Socket } from 'node:net';
import { resolve } from 'node:path';
import { describe, expect, test } from 'vitest';
import {
  askTcp,
  connectTcp,
  freePort,
  inTurn,
  serviceWith,
  startBackend,
  type Svclb,
  waitFor,
} from '../support/index.ts';
import { End, keepSending } from './traffic.ts';
import { CAN_HAND_OVER, node } from './update.ts';

/** Their sockets take two messages, since the kernel passes 253 in one. */
const CONNECTIONS = 130;

// Each step is the system call that has just succeeded. See signal-at.cjs.
const PREDECESSOR_BEFORE_COMMIT = [
  ['has connected', 'getsockopt 1'],
  ['has sent the number of sockets', 'write 1'],
  ["has sent the message's length", 'write 2'],
  ['has sent the message', 'write 3'],
  ['has sent some of the sockets', 'sendmsg 1'],
];
const ALL_SENT = 'sendmsg 2';
const PREDECESSOR_AFTER_COMMIT = [
  ['has been woken by the commit', 'poll 1'],
  ['has shut the channel', 'shutdown 1'],
  ['has read the commit', 'read 1'],
];
const SUCCESSOR_BEFORE_COMMIT = [
  ['has accepted', 'getsockopt 1'],
  ['has greeted', 'write 1'],
  ['has read the number of sockets', 'read 1'],
  ["has read the message's length", 'read 2'],
  ['has read the message', 'read 3'],
  ['has some of the sockets', 'recvmsg 1'],
  ['has all the sockets', 'recvmsg 2'],
];
const COMMITTED = 'write 2';

const DRAINS = 'draining instead of handing over';
const TOOK_NOTHING = 'took nothing over';
const TOOK_OVER = 'took over from the predecessor';

function logged(svclb: Svclb, text: string): Promise<void> {
  return svclb.waitFor(`"${text}"`, () => svclb.output.includes(text));
}

/** Ends the connections from both sides, and gives the distinct outcomes. */
async function finish(clients: End[]): Promise<string[]> {
  const ends = clients.flatMap((client) => [client, client.peer]);
  return [...new Set(await Promise.all(ends.map((end) => end.finish())))];
}

/** Sends nothing more, so that a reset has to come unasked. */
async function outcomesOf(clients: End[]): Promise<string[]> {
  const ends = clients.flatMap((client) => [client, client.peer]);
  for (const end of ends) end.socket.cork();
  return [...new Set(await Promise.all(ends.map((end) => end.outcome)))];
}

/** Takes some of the clients, from each batch of sockets, and ends them in every way. */
async function expectEndsToBePassedOn(clients: End[]): Promise<void> {
  const [first, last] = [clients.shift()!, clients.pop()!];
  first.socket.resetAndDestroy();
  last.peer.socket.resetAndDestroy();
  expect(await Promise.all([first.peer.outcome, last.outcome])).toEqual(['reset', 'reset']);
  expect(await finish([...clients.splice(0, 20), ...clients.splice(-20)])).toEqual(['whole']);
}

/** Starts an update under traffic, and resolves when the victim has had its signal. */
async function interrupt(victim: 'old' | 'next', signal: 'SIGKILL' | 'SIGSTOP', step: string) {
  const waiting: ((socket: Socket) => void)[] = [];
  const echo = (socket: Socket): unknown => socket.pipe(socket);
  const backend = await startBackend({
    onConnection: (socket) => (waiting.shift() ?? echo)(socket),
  });
  const [port, { start }] = [await freePort(), node()];
  const trap = {
    nodeArgs: ['--require', resolve('test/handover/signal-at.cjs')],
    env: { SIGNAL_AT: `${signal} ${step}` },
  };
  const run = (role: string): Promise<Svclb> =>
    start(serviceWith('a', port, [backend]), [], role === victim ? trap : {});

  const old = await run('old');
  const clients = await inTurn(CONNECTIONS, async () => {
    const accepted = new Promise<Socket>((accept) => waiting.push(accept));
    const [client, server] = [new End(await connectTcp(port)), new End(await accepted)];
    [client.peer, server.peer] = [server, client];
    for (const end of [client, server]) end.send(2000);
    return client;
  });
  const next = await run('next');
  keepSending(clients.flatMap((client) => [client, client.peer]));
  old.signal('SIGTERM');

  const { child, pid } = { old, next }[victim];
  await waitFor(`${signal} after ${step}`, () =>
    signal === 'SIGKILL'
      ? child.signalCode === signal
      : /^State:\s+T/m.test(readFileSync(`/proc/${pid}/status`, 'utf8')),
  );
  /** The successor has the port, and no descriptor of the connections that have ended. */
  async function expectSuccessorToServe(): Promise<void> {
    await next.waitFor('an answer', async () => (await askTcp(port)) === 'ping');
    await next.waitFor('its descriptors to close', () => next.descriptors() < 60);
  }
  return { old, next, clients, port, expectSuccessorToServe };
}

const OPTIONS = { timeout: 60_000 };

describe.runIf(CAN_HAND_OVER)('a predecessor that is killed', OPTIONS, () => {
  test.concurrent.each(PREDECESSOR_BEFORE_COMMIT)(
    'when it %s leaves only resets',
    async (_, step) => {
      const { clients, expectSuccessorToServe } = await interrupt('old', 'SIGKILL', step);
      expect(await outcomesOf(clients)).toEqual(['reset']);
      await expectSuccessorToServe();
    },
  );

  test.concurrent('when it has sent all the sockets leaves all whole or all reset', async () => {
    const { next, clients, expectSuccessorToServe } = await interrupt('old', 'SIGKILL', ALL_SENT);
    await logged(next, 'took ');
    const [end, outcome] = next.output.includes(TOOK_OVER)
      ? [finish, 'whole']
      : [outcomesOf, 'reset'];
    expect(await end(clients)).toEqual([outcome]);
    await expectSuccessorToServe();
  });

  test.concurrent.each(PREDECESSOR_AFTER_COMMIT)('when it %s harms nothing', async (_, step) => {
    const { clients, expectSuccessorToServe } = await interrupt('old', 'SIGKILL', step);
    expect(await finish(clients)).toEqual(['whole']);
    await expectSuccessorToServe();
  });
});

describe.runIf(CAN_HAND_OVER)('a successor that is killed', OPTIONS, () => {
  test.concurrent.each(SUCCESSOR_BEFORE_COMMIT)(
    'when it %s leaves all to drain whole',
    async (_, step) => {
      const { old, clients } = await interrupt('next', 'SIGKILL', step);
      await logged(old, DRAINS);
      expect(await finish(clients)).toEqual(['whole']);
      expect((await old.exited).code).toBe(0);
    },
  );

  test.concurrent('when it has committed leaves only resets', async () => {
    const { old, clients, port } = await interrupt('next', 'SIGKILL', COMMITTED);
    expect(await outcomesOf(clients)).toEqual(['reset']);
    expect((await old.exited).code).toBe(0);
    expect(await askTcp(port)).toBe('refused');
  });
});

describe.runIf(CAN_HAND_OVER)('a process that is stopped', OPTIONS, () => {
  test.concurrent.each(PREDECESSOR_BEFORE_COMMIT)(
    'as a predecessor that %s drains whole when it is continued',
    async (_, step) => {
      const { old, next, clients, expectSuccessorToServe } = await interrupt(
        'old',
        'SIGSTOP',
        step,
      );
      await logged(next, TOOK_NOTHING);
      old.signal('SIGCONT');
      await logged(old, DRAINS);
      await expectEndsToBePassedOn(clients);
      expect(await finish(clients)).toEqual(['whole']);
      expect((await old.exited).code).toBe(0);
      await expectSuccessorToServe();
    },
  );

  test.concurrent(
    'as a predecessor that has sent some of the sockets leaves only resets when it is killed',
    async () => {
      const update = await interrupt('old', 'SIGSTOP', 'sendmsg 1');
      await logged(update.next, TOOK_NOTHING);
      await update.old.kill();
      expect(await outcomesOf(update.clients)).toEqual(['reset']);
      await update.expectSuccessorToServe();
    },
  );

  test.concurrent.each([['has sent all the sockets', ALL_SENT], ...PREDECESSOR_AFTER_COMMIT])(
    'as a predecessor that %s holds nothing up, and harms nothing when it is continued',
    async (_, step) => {
      const { old, next, clients, port } = await interrupt('old', 'SIGSTOP', step);
      await logged(next, TOOK_OVER);
      await expectEndsToBePassedOn(clients);
      expect(await askTcp(port)).toBe('ping');
      old.signal('SIGCONT');
      expect((await old.exited).code).toBe(0);
      expect(await askTcp(port)).toBe('ping');
      expect(await finish(clients)).toEqual(['whole']);
    },
  );

  test.concurrent(
    'as a predecessor past the commit does not keep open a port that the successor closes',
    async () => {
      const { old, next, clients, port } = await interrupt('old', 'SIGSTOP', 'poll 1');
      await logged(next, TOOK_OVER);
      next.signal('SIGTERM');
      await waitFor('a refusal', async () => (await askTcp(port)) === 'refused');
      await expectEndsToBePassedOn(clients);
      await old.kill();
      expect(await finish(clients)).toEqual(['whole']);
    },
  );

  test.concurrent.each(SUCCESSOR_BEFORE_COMMIT)(
    'as a successor that %s holds up no close, reset or refusal, and takes nothing when it is continued',
    async (_, step) => {
      const update = await interrupt('next', 'SIGSTOP', step);
      const { old, next, clients, port } = update;
      await logged(old, DRAINS);
      await waitFor('a refusal', async () => (await askTcp(port)) === 'refused');
      await expectEndsToBePassedOn(clients);
      next.signal('SIGCONT');
      await logged(next, TOOK_NOTHING);
      await update.expectSuccessorToServe();
      expect(await finish(clients)).toEqual(['whole']);
      expect((await old.exited).code).toBe(0);
    },
  );

  test.concurrent('as a successor that has committed serves all when it is continued', async () => {
    const update = await interrupt('next', 'SIGSTOP', COMMITTED);
    expect((await update.old.exited).code).toBe(0);
    update.next.signal('SIGCONT');
    expect(await finish(update.clients)).toEqual(['whole']);
    await update.expectSuccessorToServe();
  });

  test.concurrent(
    'as a successor that has committed leaves only resets when it is killed',
    async () => {
      const { old, next, clients } = await interrupt('next', 'SIGSTOP', COMMITTED);
      expect((await old.exited).code).toBe(0);
      await next.kill();
      expect(await outcomesOf(clients)).toEqual(['reset']);
    },
  );
});
