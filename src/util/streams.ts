/** A stream was longer than its limit. */
export class TooLargeError extends Error {
  override readonly name = 'TooLargeError';
}

/** All of a stream's bytes. It stops reading as soon as they are too many. */
export async function readBounded(stream: AsyncIterable<Buffer>, maxMiB: number): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of stream) {
    size += chunk.length;
    if (size > maxMiB * 2 ** 20) throw new TooLargeError(`it sent over ${maxMiB} MiB`);
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}
