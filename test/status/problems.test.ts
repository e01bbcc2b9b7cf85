import { expect, test } from 'vitest';
import { ApiError } from '../../src/kube/errors.ts';
import { failureTo, Problems } from '../../src/status/problems.ts';
import { recordingLog, silentLog } from '../support/index.ts';

test('a thousand failing Services make one log line and six findings', () => {
  const log = recordingLog();
  const problems = new Problems(log);
  for (let index = 0; index < 1000; index++) {
    problems.set(`${index}`, failureTo(`write ${index}`, new ApiError(403)));
  }
  expect(log.lines).toHaveLength(1);
  expect(problems.findings()).toHaveLength(6);
  expect(problems.findings().at(-1)).toMatchObject({
    code: 'StatusForbidden',
    message: 'and 995 more like these',
  });
});

test('a problem goes when it is cleared, replaced or out of date', () => {
  const problems = new Problems(silentLog);
  problems.set('cleared', failureTo('a', new Error('no')));
  problems.clear('cleared');
  problems.set('brief', failureTo('b', new Error('no')), 0);
  problems.setAll('leases', [{ code: 'NewerLease', severity: 'warning', message: 'old' }]);
  problems.setAll('leases', [{ code: 'NewerLease', severity: 'warning', message: 'new' }]);
  expect(problems.findings().map(({ message }) => message)).toEqual(['new']);
});
