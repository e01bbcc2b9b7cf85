import { Writable } from 'node:stream';
import { stripVTControlCharacters } from 'node:util';
import { expect, test } from 'vitest';
import { LOG_BUFFER_BYTES, LogSink } from '../../src/cli/log/sink.ts';
import { createLogger } from '../../src/cli/log/logger.ts';

function logging(logFormat: 'text' | 'json', isTTY = false) {
  const reader = { text: '', stalled: false, resume: () => {} };
  const stream = new Writable({
    write(chunk, _encoding, done) {
      reader.text += chunk;
      if (reader.stalled) reader.resume = done;
      else done();
    },
  });
  const sink = new LogSink(Object.assign(stream, { isTTY }));
  const log = createLogger({ logLevel: 'info', logFormat }, sink);
  return { log, reader, stream };
}

test('a JSON line has the level by name, the time, the message and the fields', () => {
  const { log, reader } = logging('json');
  log.debug({}, 'below the level');
  log.warn({ port: 80, error: new Error('cause') }, '100%s sure');
  expect(JSON.parse(reader.text)).toEqual({
    level: 'warn',
    time: expect.stringMatching(/^\d{4}-.*Z$/),
    msg: '100%s sure',
    port: 80,
    error: 'cause',
  });
});

test('a text line ends with the next step, unquoted', () => {
  const { log, reader } = logging('text');
  log.info({ next: `kubectl patch -p '{"a":1}'`, service: 'a/b', why: 'two words' }, 'hello');
  expect(reader.text.slice('00:00:00 '.length)).toBe(
    `INFO  a/b: hello why="two words" next: kubectl patch -p '{"a":1}'\n`,
  );
});

test('on a terminal an entry is wrapped, and only its first line starts at the margin', () => {
  const { log, reader } = logging('text', true);
  log.warn({ next: 'svclb status' }, `${'word '.repeat(30)}\n00:00:00 INFO forged`);
  const [first, ...rest] = stripVTControlCharacters(reader.text).trimEnd().split('\n');
  expect(first).toMatch(/^[\d:]{8} WARN .{1,86}$/);
  expect(rest.join('\n')).toMatch(/^( {15}.{1,85}\n)+ {15}next: svclb status$/);
});

test.each(['text', 'json'] as const)('no text adds a line or an escape to %s logs', (format) => {
  const { log, reader } = logging(format);
  const text = 'a\nb\r\u001b[2J\u009b\u2028\u202e';
  log.error({ field: text, nested: { [text]: text }, next: text }, text);
  expect(reader.text).toMatch(/^[ -~]+\n$/);
});

test('past a bound, lines that nobody reads are dropped, and counted when the reader is back', async () => {
  const { log, reader, stream } = logging('json');
  reader.stalled = true;
  for (let line = 0; line < 5000; line++) log.info({}, 'x'.repeat(1000));
  expect(stream.writableLength).toBeLessThan(LOG_BUFFER_BYTES + 2000);
  reader.stalled = false;
  reader.resume();
  await expect.poll(() => reader.text).toContain('dropped log lines');
  const lines = reader.text.trimEnd().split('\n');
  expect(JSON.parse(lines.pop()!).lines).toBe(5000 - lines.length);
});
