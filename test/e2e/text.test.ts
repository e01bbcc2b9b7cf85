// @module-tag slow
import { describe, expect, test } from 'vitest';
import { freePort, runSvclb, service, serviceWith, slice, startBackend } from '../support/index.ts';
import { serve, serveOne } from './serve.ts';

/** Tries to end a quotation, start a line of each kind, and reach the terminal. */
const HOSTILE = 'x"} 1\nforged_metric 1\n{"msg":"forged"}\r\u001b[2J\u009b31m\u202e\u0007$(id)';
const CONTROL_CHARACTER = /(?!\n)[\p{Cc}\u202e]/u;
const FORGED_LINE = /^\s*(forged_metric|\{"msg":"forged)/m;

function expectInert(output) {
  expect(output).not.toMatch(CONTROL_CHARACTER);
  expect(output).not.toMatch(FORGED_LINE);
}

const HOSTILE_VALUES = {
  label: { labels: { 'service.kubernetes.io/service-proxy-name': HOSTILE } },
  class: { spec: { loadBalancerClass: HOSTILE } },
  range: { spec: { loadBalancerSourceRanges: [HOSTILE] } },
  key: { annotations: { [`svclb/${HOSTILE}`]: 'x' } },
  bind: { annotations: { 'svclb/bind': HOSTILE } },
  balance: { annotations: { 'svclb/balance': HOSTILE } },
  field: { spec: { [HOSTILE]: true } },
};

describe.each(['json', 'text'])('with %s logs', (format) => {
  test('labels, annotations and fields add no line, metric or escape', async () => {
    const backend = await startBackend();
    const objects = [];
    for (const [name, options] of Object.entries(HOSTILE_VALUES)) {
      objects.push(...serviceWith(name, await freePort(), [backend], options));
    }
    const { svclb, file } = await serve(objects, ['--log-format', format, '--log-level', 'debug']);
    const commands = [
      ['plan', '-f', file.path],
      ['status', '--admin', svclb.admin],
      ...['label', 'range', 'key', 'bind'].map((name) => [
        'explain',
        `default/${name}`,
        '--admin',
        svclb.admin,
      ]),
    ];
    for (const { stdout, stderr } of await Promise.all(commands.map((args) => runSvclb(args)))) {
      expect(stdout, 'the text is shown').toContain('forged_metric');
      expectInert(stdout + stderr);
    }
    expectInert((await svclb.get('/metrics')).body);
    await svclb.stop();
    expect(svclb.output).toContain('forged_metric');
    expectInert(svclb.output);
  });

  test('names add no line, metric or escape', async () => {
    const { svclb, backend, file, port } = await serveOne({}, {}, ['--log-format', format]);
    const hostileNames = [
      serviceWith(HOSTILE, port, [backend]),
      serviceWith('b', port, [backend], { namespace: HOSTILE }),
      [service('c', [{ name: HOSTILE, port }]), slice('c', backend.port, [backend.address])],
    ];
    for (const objects of hostileNames) {
      const before = svclb.output.length;
      file.write(objects);
      await expect.poll(() => svclb.output.slice(before)).toContain('forged_metric');
      const { stdout, stderr } = await runSvclb(['plan', '-f', file.path]);
      expectInert(stdout + stderr);
      expectInert((await svclb.get('/metrics')).body);
    }
    expectInert(svclb.output);
  });
});
