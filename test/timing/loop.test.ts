import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { Loop } from '../../src/timing/loop.ts';

const onError = (error) => expect.unreachable(String(error));
const slowStep = () =>
  vi.fn(() => new Promise<number>((resolve) => setTimeout(resolve, 500, Infinity)));

/** The time that the thread has spent working. */
let activeMs = 0;

beforeEach(() => {
  vi.useFakeTimers();
  performance.eventLoopUtilization = () => ({ active: activeMs, idle: 0, utilization: 0 });
});
afterEach(() => void vi.useRealTimers());

test('a flood of wakes makes one step per gap, and none after a stop', async () => {
  const step = vi.fn(() => Infinity);
  const loop = new Loop(step, { gapMs: 100, onError });
  for (let ms = 0; ms < 950; ms++) {
    loop.wake();
    await vi.advanceTimersByTimeAsync(1);
  }
  loop.stop();
  loop.wake();
  await vi.advanceTimersByTimeAsync(1000);
  expect(step).toHaveBeenCalledTimes(10);
});

test('wakes at rest make one step, with no timer', async () => {
  const setTimer = vi.spyOn(globalThis, 'setTimeout');
  const step = vi.fn(() => Infinity);
  const loop = new Loop(step, { onError });
  loop.wake();
  loop.wake();
  await vi.advanceTimersByTimeAsync(0);
  expect(step).toHaveBeenCalledTimes(1);
  expect(setTimer).not.toHaveBeenCalled();
  // After mockRestore, vitest would put the fake setTimeout back once more, for the next file.
  vi.restoreAllMocks();
});

test.each([
  [40, 40],
  [9000, 500],
])('with no gap, a step that works for %i ms is followed by %i ms of rest', async (work, rest) => {
  const step = vi.fn(() => {
    activeMs += work;
    return 0;
  });
  new Loop(step, { onError }).wake();
  await vi.advanceTimersByTimeAsync(rest - 1);
  expect(step).toHaveBeenCalledTimes(1);
  await vi.advanceTimersByTimeAsync(1);
  expect(step).toHaveBeenCalledTimes(2);
});

test("wakes during a step, the step's own too, make one more once it has ended", async () => {
  const slow = slowStep();
  const step = () => {
    if (slow.mock.calls.length === 0) loop.wake();
    return slow();
  };
  const loop = new Loop(step, { onError });
  loop.wake();
  await vi.advanceTimersByTimeAsync(10);
  loop.wake();
  await vi.advanceTimersByTimeAsync(400);
  expect(slow).toHaveBeenCalledTimes(1);
  await vi.advanceTimersByTimeAsync(5000);
  expect(slow).toHaveBeenCalledTimes(2);
});

test('a stopped loop is settled once its last step has ended, and leaves no timer', async () => {
  const loop = new Loop(slowStep(), { onError });
  loop.wake();
  await vi.advanceTimersByTimeAsync(10);
  loop.wake(1000);
  loop.stop();
  const settled = vi.fn();
  void loop.whenIdle().then(settled);
  await vi.advanceTimersByTimeAsync(400);
  expect(settled).not.toHaveBeenCalled();
  await vi.advanceTimersByTimeAsync(100);
  expect(settled).toHaveBeenCalled();
  expect(vi.getTimerCount()).toBe(0);
});

test('a step that throws is reported and tried again', async () => {
  const errors: unknown[] = [];
  const step = vi.fn(() => Infinity).mockRejectedValueOnce(new Error('a bug'));
  new Loop(step, { onError: (error) => errors.push(error) }).wake();
  await vi.advanceTimersByTimeAsync(10_000);
  expect(errors).toEqual([new Error('a bug')]);
  expect(step).toHaveBeenCalledTimes(2);
});
