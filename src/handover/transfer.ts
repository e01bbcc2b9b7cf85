import { libc } from '../dataplane/cores/splice/libc.ts';
import type { DataPlane } from '../dataplane/dataplane.ts';
import type { SavedState } from '../dataplane/saved.ts';
import type { HandoverOutcome } from '../model/relay.ts';
import { messageOf } from '../util/errors.ts';
import { Channel } from './channel.ts';
import { decodeMessage, encodeGreeting, encodeMessage, summaryOf } from './format.ts';

// The relay thread's part of a hand-over: the predecessor runs `give`, and the successor `take`.
//
// The successor's one-byte acknowledgement is the commit point. Until it has written that byte, the
// successor uses none of the sockets. The predecessor relays nothing meanwhile, and can abort only
// by making that write fail. So whichever process dies or hangs, at whatever step, no socket ever
// has two owners.

const ACKNOWLEDGEMENT = Buffer.of(1);

const RESUME_WAIT_MS = 500;

/** Just under V8's longest string, which the JSON has to fit in. */
const MAX_MESSAGE_BYTES = 500 * 1024 * 1024;

function failure(error: unknown): HandoverOutcome {
  return { kind: 'failed', cause: messageOf(error) };
}

/** Sends the data plane's state and sockets. After a failure it still has them all, and can drain. */
export function give(plane: DataPlane, fd: number): Promise<HandoverOutcome> {
  return plane.betweenChanges(() => {
    let saved: ReturnType<DataPlane['save']>;
    try {
      const channel = new Channel(fd);
      saved = plane.save();
      channel.writeCount(saved.descriptors.length);
      const message = encodeMessage(saved.state);
      channel.writeCount(message.length);
      channel.write(message);
      channel.sendDescriptors(saved.descriptors);
      if (!channel.awaitAcknowledgement())
        throw new Error('the successor did not take the sockets');
      // Clients wait until the successor has resumed, and closing our copies would compete with it
      // for the CPU. It closes the channel when it is done.
      channel.awaitClose(RESUME_WAIT_MS);
    } catch (error) {
      return failure(error);
    }
    saved.detach();
    return { kind: 'done', summary: summaryOf(saved.state) };
  });
}

/** Reads the state and the descriptors, and acknowledges. Once it returns, this process owns them. */
function receive(channel: Channel, room: number, descriptors: number[]): SavedState {
  const count = channel.readCount();
  if (count > room) throw new Error(`${count} sockets do not fit the descriptor limit`);
  channel.reserveDescriptors(count);
  const length = channel.readCount();
  if (length > MAX_MESSAGE_BYTES) throw new Error(`a message of ${length} bytes is too large`);
  const state = decodeMessage(channel.read(length), count);
  channel.receiveDescriptors(count, descriptors);
  channel.write(ACKNOWLEDGEMENT);
  return state;
}

/** Greets the predecessor, receives its state and sockets, and starts relaying on them. */
export function take(plane: DataPlane, fd: number, identity: string): Promise<HandoverOutcome> {
  return plane.betweenChanges(async () => {
    const descriptors: number[] = [];
    let state: SavedState;
    try {
      const channel = new Channel(fd);
      channel.write(Buffer.from(encodeGreeting(identity)));
      await channel.whenReadable();
      state = receive(channel, plane.maxRestorableSockets, descriptors);
    } catch (error) {
      for (const duplicate of descriptors) libc.close(duplicate);
      return failure(error);
    }
    await plane.restore(state, descriptors);
    return { kind: 'done', summary: summaryOf(state) };
  });
}
