import {
  closeSync,
  constants,
  existsSync,
  openSync,
  readdirSync,
  rmSync,
  writeFileSync,
  writeSync,
} from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import {
  askTcp,
  askUdp,
  exec,
  freePort,
  httpGet,
  manifest,
  onCleanup,
  openTcp,
  type Program,
  runSvclb,
  serviceWith,
  spawnSvclb,
  startBackend,
  startSvclb,
  type SvclbOptions,
  tempDir,
  tempFile,
} from '../support/index.ts';

async function serveOne(flags: string[] = [], options?: SvclbOptions) {
  const [port, backend] = await Promise.all([freePort(), startBackend()]);
  const file = manifest(serviceWith('web', port, [backend]));
  const svclb = await startSvclb(['-f', file.path, ...flags], options);
  return { svclb, port, backend, file };
}

async function printed(program: Program, pattern: RegExp): Promise<string> {
  await program.waitFor(String(pattern), () => pattern.test(program.stdout));
  return pattern.exec(program.stdout)![1]!;
}

describe('run', { tags: 'slow' }, () => {
  test('first logs what it follows, and off a terminal prints only JSON', async () => {
    const { svclb, file } = await serveOne();
    expect(await svclb.stop()).toBe(0);
    const lines = svclb.stdout.trimEnd().split('\n');
    expect(lines.map((line) => JSON.parse(line))[0].msg).toContain(file.path);
    expect(svclb.stderr).toBe('');
  });

  test('on a terminal, prints each address as it starts and stops serving', async () => {
    const nodeArgs = ['--require', tempFile('terminal.cjs', 'process.stdout.isTTY = true;')];
    const { svclb, port, file } = await serveOne([], { nodeArgs, env: { NO_COLOR: '1' } });
    await expect.poll(() => svclb.stdout).toContain(`UP    default/web on 127.0.0.1:${port}/TCP\n`);
    file.write(serviceWith('web', port, []));
    await expect
      .poll(() => svclb.stdout)
      .toContain(`DOWN  default/web on 127.0.0.1:${port}/UDP (no backends)\n`);
  });

  test('is exit 1, with the cause in the log, when the relay thread dies', async () => {
    const trigger = join(tempDir(), 'die');
    const fault = `if (!require('node:worker_threads').isMainThread) setInterval(() => {
      if (require('node:fs').existsSync(${JSON.stringify(trigger)})) process.exit(3);
    }, 50);`;
    const { svclb } = await serveOne([], { nodeArgs: ['--require', tempFile('fault.cjs', fault)] });
    writeFileSync(trigger, '');
    expect(await svclb.exited).toMatchObject({ code: 1, stderr: '' });
    expect(svclb.logs().at(-1)).toMatchObject({
      level: 'error',
      msg: expect.stringContaining('relay'),
    });
  });

  test('picks an admin port for 0, logs it and keeps Services off it', async () => {
    const file = manifest();
    const svclb = spawnSvclb(['-f', file.path, '--admin', '127.0.0.1:0']);
    const port = Number(await printed(svclb, /"address":"127.0.0.1:(\d+)"/));
    file.write(serviceWith('web', port, [await startBackend()]));
    await expect.poll(async () => (await httpGet(port, '/status')).body).toContain('ReservedPort');
  });

  test('serves while its admin port is taken', async () => {
    const [port, backend] = await Promise.all([freePort(), startBackend()]);
    const file = manifest(serviceWith('web', port, [backend]));
    const svclb = spawnSvclb(['-f', file.path, '--admin', String(backend.port)]);
    await expect.poll(() => askTcp(port)).toBe('ping');
    expect(svclb.stdout).toContain('its port is taken');
  });

  test("keeps a deleted Service's series until its last connection ends", async () => {
    const { svclb, port, file } = await serveOne();
    const client = await openTcp(port);
    await client.ask();
    file.write();
    await expect.poll(() => askTcp(port)).toBe('refused');
    expect(await svclb.metric('svclb_open_connections', { service: 'web', port })).toBe(1);
    client.close();
    await expect.poll(async () => (await svclb.get('/metrics')).body).not.toContain('"web"');
  });

  test('with no arguments and SRC_PORT, serves as klipper-lb', async () => {
    const [port, backend] = await Promise.all([freePort(), startBackend()]);
    const destination = { DEST_PROTO: 'TCP', DEST_PORT: `${backend.port}`, DEST_IPS: '127.0.0.1' };
    const env = { SRC_PORT: `${port}`, ...destination, SVCLB_BIND: '127.0.0.1' };
    const svclb = spawnSvclb([], { env });
    await expect.poll(() => askTcp(port)).toBe('ping');
    expect(await svclb.stop()).toBe(0);
    expect(svclb.stdout).not.toContain('admin');
  });
});

describe('signals', () => {
  test.each(['SIGTERM', 'SIGINT', 'SIGHUP'] as const)(
    '%s ends it with 0',
    { tags: 'slow' },
    async (signal) => {
      const { svclb } = await serveOne();
      svclb.signal(signal);
      expect((await svclb.exited).code).toBe(0);
    },
  );

  test('a drain is healthy but not ready, and a second signal ends it now', async () => {
    const probes = tempDir();
    const { svclb, port } = await serveOne(['--drain-timeout', '1h', '--probe-dir', probes]);
    const client = await openTcp(port);
    await client.ask();
    await expect.poll(() => readdirSync(probes).toSorted()).toEqual(['alive', 'ready']);
    svclb.signal('SIGTERM');
    await expect.poll(() => readdirSync(probes)).toEqual(['alive']);
    rmSync(join(probes, 'alive'));
    await expect.poll(() => existsSync(join(probes, 'alive'))).toBe(true);
    expect((await svclb.get('/healthz')).status).toBe(200);
    expect((await svclb.get('/readyz')).status).toBe(503);
    expect(await client.ask()).toBe('ping');
    expect(await svclb.stop()).toBe(0);
  });

  test('a signal during start-up ends it with 0', { tags: 'slow' }, async () => {
    const svclb = spawnSvclb(['-f', manifest().path, '--admin', 'off']);
    svclb.child.stdout.once('data', () => svclb.signal('SIGTERM'));
    expect(await svclb.exited).toMatchObject({ code: 0, stderr: '' });
  });

  test(
    'a signal ends it with 0 while the API server has never answered',
    { tags: 'slow' },
    async () => {
      const silent = await startBackend({ onConnection: () => {} });
      const kubeconfig = {
        'current-context': 'laptop',
        contexts: [{ name: 'laptop', context: { cluster: 'c', user: 'u' } }],
        clusters: [{ name: 'c', cluster: { server: `https://127.0.0.1:${silent.port}` } }],
        users: [{ name: 'u', user: { token: 't' } }],
      };
      const path = tempFile('config', JSON.stringify(kubeconfig));
      const svclb = await startSvclb(['--kubeconfig', path], { ready: false });
      await svclb.waitFor('a request', () => silent.connections > 0);
      expect(svclb.logs()[0]?.msg).toMatch(new RegExp(`laptop.*127.0.0.1:${silent.port}`));
      expect(await svclb.stop()).toBe(0);
    },
  );
});

describe('stdout', { tags: 'slow' }, () => {
  /** A pipe that is full, and that nobody will read. */
  async function fullPipe(): Promise<string> {
    const path = join(tempDir(), 'pipe');
    await exec(['mkfifo', path]);
    const pipe = openSync(path, constants.O_RDWR | constants.O_NONBLOCK);
    onCleanup(() => closeSync(pipe));
    expect(() => {
      for (;;) writeSync(pipe, Buffer.alloc(4096));
    }).toThrow('EAGAIN');
    return path;
  }

  const redirected = (redirection: string) => ['sh', '-c', `exec "$@" ${redirection}`, 'sh'];

  async function expectToFollowChangesAndExit(serving: Awaited<ReturnType<typeof serveOne>>) {
    const moved = await freePort();
    serving.file.write(serviceWith('web', moved, [serving.backend]));
    await expect.poll(() => askTcp(moved)).toBe('ping');
    expect(await serving.svclb.stop()).toBe(0);
  }

  test('that is blocked stops neither serving nor the exit', async () => {
    const wrapper = redirected(`> '${await fullPipe()}' 2>&1`);
    await expectToFollowChangesAndExit(await serveOne([], { wrapper }));
  });

  test('that is blocked does not hold up the exit on bad input', async () => {
    const wrapper = redirected(`> '${await fullPipe()}' 2>&1`);
    const args = ['-f', tempFile('bad.yaml', '{'), '--admin', 'off'];
    expect((await runSvclb(args, { wrapper })).code).toBe(2);
  });

  test('that has lost its reader stops neither', async () => {
    const serving = await serveOne();
    serving.svclb.child.stdout.destroy();
    await expectToFollowChangesAndExit(serving);
  });

  test.each(['>&- 2>&-', '1< /dev/null'])('redirected with %s stops neither', async (how) => {
    await expectToFollowChangesAndExit(await serveOne([], { wrapper: redirected(how) }));
  });
});

describe('demo', () => {
  async function startDemo() {
    const folder = tempDir();
    const demo = spawnSvclb(['demo', '--admin', '0'], { env: { TMPDIR: folder } });
    const http = Number(await printed(demo, /http:\/\/127\.0\.0\.1:(\d+)\D/));
    const udp = Number(await printed(demo, /nc -u .*127\.0\.0\.1 (\d+)\n/));
    return { demo, folder, http, udp };
  }

  test('prints addresses and commands that work, and leaves nothing behind', async () => {
    const { demo, folder, http, udp } = await startDemo();
    const bodies = [(await httpGet(http, '/')).body, (await httpGet(http, '/')).body];
    expect(bodies.toSorted().join('')).toMatch(/backend a.*backend b/s);
    expect(await askUdp(udp)).toMatch(/^backend [ab] got: ping$/);
    const explain = await printed(demo, /main\.js'? (explain .*)\n/);
    expect((await runSvclb(explain.split(' '))).stdout).toMatch(/State: +serving/);
    expect(await demo.stop()).toBe(0);
    expect(readdirSync(folder)).toEqual([]);
  });

  test(
    'finds other ports when its own are taken, even by a demo that starts with it',
    { tags: 'slow' },
    async () => {
      const demos = await Promise.all([startDemo(), startDemo(), startDemo()]);
      expect(new Set(demos.map(({ http }) => http)).size).toBe(3);
      expect(new Set(demos.map(({ udp }) => udp)).size).toBe(3);
      for (const { http } of demos) expect((await httpGet(http, '/')).status).toBe(200);
    },
  );
});
