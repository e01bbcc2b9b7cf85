import { expect, test, vi } from 'vitest';
import { LogLimiter, ONCE_A_MINUTE, rateLimitedLog } from '../../src/timing/log-limiter.ts';
import { onCleanup, recordingLog } from '../support/index.ts';

test('a flood gives a few lines and then its count, and hides no other message', () => {
  vi.useFakeTimers();
  onCleanup(() => vi.useRealTimers());
  const log = recordingLog();
  const quiet = rateLimitedLog(log);
  for (let n = 0; n < 1000; n++) quiet.warn({ n }, 'flood');
  quiet.error({ n: 'other' }, 'other');
  vi.advanceTimersByTime(10_000);
  quiet.warn({ n: 'later' }, 'flood');
  expect(log.lines.map((line) => line.fields)).toEqual([
    { n: 0 },
    { n: 1 },
    { n: 2 },
    { n: 'other' },
    { repeats: 997 },
    { n: 'later' },
  ]);
});

test('a flood of messages that all differ is cut short too', () => {
  const log = recordingLog();
  const quiet = rateLimitedLog(log);
  for (let n = 0; n < 1000; n++) quiet.warn({}, `message ${n}`);
  expect(log.lines).toHaveLength(20);
});

test("debug lines use up none of the warnings' quota", () => {
  const log = recordingLog();
  const quiet = rateLimitedLog(log);
  for (let n = 0; n < 1000; n++) quiet.debug({}, n < 10 ? 'a dial failed' : `message ${n}`);
  quiet.warn({}, 'a dial failed');
  expect(log.messages('warn')).toEqual(['a dial failed']);
});

test('each key has a window of its own', () => {
  vi.useFakeTimers();
  onCleanup(() => vi.useRealTimers());
  const limiter = new LogLimiter(ONCE_A_MINUTE);
  const allowedAfter = (ms: number, ...keys: string[]) => {
    vi.advanceTimersByTime(ms);
    return keys.filter((key) => limiter.allows(key));
  };
  expect(allowedAfter(0, 'a', 'a')).toEqual(['a']);
  expect(allowedAfter(59_000, 'a', 'b')).toEqual(['b']);
  expect(allowedAfter(1000, 'a', 'b')).toEqual(['a']);
});
