import { randomInt } from 'node:crypto';

// ws masks a byte at a time, and an upload through it takes over three times the CPU. So data frames
// are made here (RFC 6455, section 5.2), and masked a word at a time.

export const DATA_CHANNEL = 0;

const FINAL_BINARY = 0x82;
const MASKED = 0x80;
const MAX_7_BIT_LENGTH = 125;
const HAS_16_BIT_LENGTH = 126;
const WORD = 4;

/**
 * The runtime reads each message with Go's io.ReadAll, which grows its buffer by copying. This
 * length just fits one of that buffer's sizes, and still goes to the pod in one write.
 */
const MESSAGE_BYTES = 28 * 1024 - 8;
export const DATA_BYTES = MESSAGE_BYTES - 1;
/** A whole number of words, like a full message, so that every frame's key stays aligned. */
const LONG_HEADER_BYTES = 8;

function mask(words: Int32Array, start: number, end: number, key: number): void {
  for (let index = start; index < end; index++) words[index] = (words[index] ?? 0) ^ key;
}

/** Writes one frame at `start`, a multiple of four. Returns its length. */
function writeFrame(bytes: Buffer, words: Int32Array, start: number, data: Buffer): number {
  const length = 1 + data.length;
  const keyAt = start / WORD + 1;
  const key = randomInt(2 ** 32) | 0;
  words[keyAt] = key;
  bytes[start + LONG_HEADER_BYTES] = DATA_CHANNEL;
  bytes.set(data, start + LONG_HEADER_BYTES + 1);
  mask(words, keyAt + 1, keyAt + 1 + Math.ceil(length / WORD), key);

  if (length > MAX_7_BIT_LENGTH) {
    bytes[start] = FINAL_BINARY;
    bytes[start + 1] = MASKED | HAS_16_BIT_LENGTH;
    bytes.writeUInt16BE(length, start + 2);
    return LONG_HEADER_BYTES + length;
  }
  bytes[start] = FINAL_BINARY;
  bytes[start + 1] = MASKED | length;
  // The length must take its shortest form, which has two bytes less.
  bytes.copyWithin(start + 2, start + WORD, start + LONG_HEADER_BYTES + length);
  return LONG_HEADER_BYTES - 2 + length;
}

/** One buffer that no write is using. A new one for each chunk would keep the garbage collector busy. */
let freeBuffer: ArrayBufferLike | undefined;

/** The WebSocket frames that carry `data` to the pod. Give them to `recycle` once they are written. */
export function dataFrames(data: Buffer): Buffer {
  const overhead = Math.ceil(data.length / DATA_BYTES) * (LONG_HEADER_BYTES + 1);
  const wordCount = Math.ceil((data.length + overhead) / WORD);
  const memory =
    freeBuffer && freeBuffer.byteLength >= wordCount * WORD
      ? freeBuffer
      : new ArrayBuffer(wordCount * WORD);
  freeBuffer = undefined;
  const [bytes, words] = [Buffer.from(memory), new Int32Array(memory)];
  let length = 0;
  for (let from = 0; from < data.length; from += DATA_BYTES) {
    length += writeFrame(bytes, words, length, data.subarray(from, from + DATA_BYTES));
  }
  return bytes.subarray(0, length);
}

export function recycle({ buffer }: Buffer): void {
  if (buffer.byteLength > (freeBuffer?.byteLength ?? 0)) freeBuffer = buffer;
}
