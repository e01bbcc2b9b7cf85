// A client whose transparent dial fails is never let in from the node's address.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'vitest';
import type { Host } from '../lab/index.ts';
import { bridgeAddresses } from '../lab/pod-network.ts';
import {
  askTcp,
  atOnce,
  inTurn,
  keepAsking,
  onCleanup,
  openUdp,
  tally,
  tempDir,
} from '../support/index.ts';
import { createLab, hiddenCause, hiddenCount } from './client-address-lab.ts';
import {
  addressesOf,
  CAN_PRESERVE,
  preserving,
  returnRules,
  seenAs,
  startOn,
} from './client-address-support.ts';
import { at } from './serving.ts';

const NODE = addressesOf(bridgeAddresses());

/** Runs the same command in both families, each with its own LAN in place of `LAN`. */
async function filter(host: Host, rule: string) {
  await host.exec(['iptables', '-w', ...rule.replace('LAN', '192.0.2.0/24').split(' ')]);
  await host.exec(['ip6tables', '-w', ...rule.replace('LAN', '2001:db8::/64').split(' ')]);
}

/** A syslog server and its client, which sends a numbered line every 50 ms from one port. */
async function streamOneWay({ pod, node, client }) {
  const server = await pod.bindUdp(at(pod.ipv4, 8080));
  onCleanup(() => server.close());
  const lines: { number: number; from: string }[] = [];
  server.on('message', (data, { address }) => lines.push({ number: Number(data), from: address }));
  const { socket } = await openUdp(at(node.ipv4, 80), { on: client });
  let number = 0;
  const timer = setInterval(() => socket.send(String(++number)), 50);
  onCleanup(() => clearInterval(timer));
  return lines;
}

const QUICK = ['--connect-timeout', '200ms'];

describe.runIf(CAN_PRESERVE).concurrent('where replies do not come back', () => {
  const faults = {
    'the pod routes them elsewhere': ({ pod }, isOn) =>
      pod.ip(
        ...['192.0.2.0/24', '2001:db8::/64'].map(
          (lan) => `route ${isOn ? 'add' : 'delete'} blackhole ${lan}`,
        ),
      ),
    "the node's firewall drops them": ({ node }, isOn) =>
      filter(node, `${isOn ? '-A' : '-D'} INPUT -i pods0 -d LAN -j DROP`),
    'the pod network rejects foreign sources': ({ node }, isOn) =>
      filter(node, `${isOn ? '-A' : '-D'} OUTPUT -o pods0 -s LAN -j REJECT`),
  };

  test.for(Object.keys(faults))(
    'because %s, clients fail and a finding says so, until it ends',
    async (name, { expect }) => {
      const lab = await createLab();
      const { node, client, pod } = lab;
      const { svclb } = await lab.start(preserving('a', 80, [pod]), QUICK);
      await faults[name](lab, true);
      expect(await seenAs(client, node, 80)).toEqual(['reset', 'timeout', 'reset', 'timeout']);
      expect(await askTcp(80, { on: node }), 'a plain dial does not clear it').toBe(NODE[0]);
      expect(await svclb.reason('a', 'DialsFailing')).toMatch(/client's address/);

      await faults[name](lab, false);
      expect(await seenAs(client, node, 80)).toEqual(addressesOf(client));
      expect(await svclb.reason('a', 'DialsFailing')).toBe('');
    },
  );

  test('the finding names the return path, and its cure serves the client', async ({ expect }) => {
    const { node, client, pod, start } = await createLab();
    await pod.ip('route add blackhole 192.0.2.0/24');
    const { svclb, update } = await start(preserving('a', 80, [pod]), QUICK);
    expect(await askTcp(at(node.ipv4, 80), { on: client })).toBe('reset');
    expect(await svclb.findings('a')).toContainEqual({
      code: 'DialsFailing',
      severity: 'error',
      message: expect.stringContaining('the return path is broken'),
      next: expect.stringMatching(/svclb\/client-address.*node/),
      nextKind: 'prose',
    });
    await update(preserving('a', 80, [pod], { annotations: { 'svclb/client-address': 'node' } }));
    expect(await askTcp(at(node.ipv4, 80), { on: client })).toBe(NODE[0]);
  });

  test('because the rules were flushed, nobody is hidden and the rules return', async ({
    expect,
  }) => {
    const { node, client, pod, start } = await createLab();
    const { svclb } = await start(preserving('a', 80, [pod]), QUICK);
    await filter(node, '-t mangle -F');
    await expect.poll(() => seenAs(client, node, 80)).toEqual(addressesOf(client));
    expect(await svclb.metric('svclb_client_address_hidden_total')).toBe(0);
  });
});

describe.runIf(CAN_PRESERVE).concurrent('a client that the pod filters out', () => {
  test.for(['DROP', 'REJECT'])('by %s reaches no pod on any node', async (action, { expect }) => {
    const { network, node, client, pod, backends, start } = await createLab();
    const remote = await network.addPod('bridge');
    const all = [...backends, ...(await startOn(remote))];
    await filter(pod, `-A INPUT -s LAN -j ${action}`);
    const elsewhere = { ipv4: remote.ipv4, ipv6: remote.ipv6, nodeName: 'n2' };
    await start(preserving('a', 80, [elsewhere, pod]), QUICK);
    for (let round = 0; round < 2; round++) {
      expect(await seenAs(client, node, 80)).toEqual(['reset', 'timeout', 'reset', 'timeout']);
    }
    expect(all.map((each) => each.connections + each.datagrams.length)).toEqual([0, 0, 0, 0]);
  });

  test('is named in the log, and does not count against a pod that others reach', async ({
    expect,
  }) => {
    const { lan, network, node, client, start } = await createLab();
    const [other, a, b] = await Promise.all([
      lan.addHost(21),
      network.addPod('bridge'),
      network.addPod('bridge'),
    ]);
    await Promise.all([startOn(a, { name: 'a' }), startOn(b, { name: 'b' })]);
    await a.exec(`iptables -w -A INPUT -s ${client.ipv4} -j DROP`.split(' '));
    const { svclb } = await start(preserving('a', 80, [a, b]), QUICK);
    const askTwice = (on) => inTurn(2, () => askTcp(at(node.ipv4, 80), { on }));
    expect(await askTwice(other)).toEqual(['a', 'b']);
    expect(await askTwice(client)).toEqual(['b', 'b']);
    expect(await askTwice(other)).toEqual(['a', 'b']);
    expect(await svclb.reason('a', 'DialsFailing')).toBe('');
    expect(svclb.logs()).toContainEqual(
      expect.objectContaining({ client: client.ipv4, cause: 'timed out' }),
    );
  });
});

/** svclb's PATH, with an `ip` that first runs this shell command. */
function withIp(command: string) {
  const folder = tempDir();
  const script = `#!/bin/sh\n${command}\nPATH='${process.env.PATH}' exec ip "$@"\n`;
  writeFileSync(join(folder, 'ip'), script, { mode: 0o755 });
  return { env: { PATH: `${folder}:${process.env.PATH}` } };
}

describe.runIf(CAN_PRESERVE).concurrent('while the return rules go in', () => {
  test('at a restart, no datagram or connection comes from the node', async ({ expect }) => {
    const lab = await createLab();
    const pod = await lab.network.addPod('bridge');
    const lines = await streamOneWay({ ...lab, pod });
    const { svclb: first } = await lab.start(preserving('a', 80, [pod]));
    await first.kill();
    const stop = keepAsking(() => askTcp(at(lab.node.ipv4, 81), { on: lab.client }));
    const objects = [...preserving('a', 80, [pod]), ...preserving('b', 81, [lab.pod])];
    const { svclb } = await lab.start(objects, [], withIp('sleep 0.3'));
    const before = lines.length;
    await expect.poll(() => lines.length).toBeGreaterThan(before + 5);
    expect(new Set(lines.map(({ from }) => from))).toEqual(new Set([lab.client.ipv4]));
    expect((await stop()).toSorted()).toEqual([lab.client.ipv4, 'refused']);
    expect(await svclb.metric('svclb_client_address_hidden_total')).toBe(0);
  });

  test('at start, a Service that needs none is served', async ({ expect }) => {
    const { node, client, pod, start } = await createLab();
    const go = join(tempDir(), 'go');
    const objects = [
      ...preserving('a', 80, [pod]),
      ...preserving('b', 81, [pod], { annotations: {} }),
    ];
    await start(objects, [], { ...withIp(`until [ -e ${go} ]; do sleep 0.1; done`), ready: false });
    await expect.poll(() => askTcp(at(node.ipv4, 81), { on: client })).toBe(NODE[0]);
    expect(await askTcp(at(node.ipv4, 80), { on: client })).toBe('refused');
    writeFileSync(go, '');
    await expect.poll(() => askTcp(at(node.ipv4, 80), { on: client })).toBe(client.ipv4);
  });

  test('only at a later try, a steady sender then gets its address', async ({ expect }) => {
    const { node, client, pod, start } = await createLab();
    const go = join(tempDir(), 'go');
    const { svclb } = await start(preserving('a', 80, [pod]), [], withIp(`[ -e ${go} ] || exit 1`));
    const steady = await openUdp(at(node.ipv4, 80), { on: client });
    expect(await steady.ask()).toBe(NODE[0]);
    expect(await hiddenCause(svclb)).toContain('are not installed');
    writeFileSync(go, '');
    await expect.poll(() => steady.ask()).toBe(client.ipv4);
  });
});

describe.runIf(CAN_PRESERVE).concurrent('a backend that never replies', () => {
  test.for([
    ['refuses TCP', undefined],
    ['drops TCP', '-A INPUT -p tcp -j DROP'],
  ])("and %s sees the client's address on every line, once", async ([, rule], { expect }) => {
    const lab = await createLab();
    const pod = await lab.network.addPod('bridge');
    if (rule) await filter(pod, rule);
    const { svclb } = await lab.start(preserving('a', 80, [pod]));
    const lines = await streamOneWay({ ...lab, pod });
    await expect.poll(() => lines.length).toBeGreaterThan(100);
    expect(lines).toEqual(lines.map((_line, index) => ({ number: index + 1, from: '192.0.2.20' })));
    expect(await svclb.metric('svclb_udp_flows_total')).toBe(1);
    await expect.poll(() => hiddenCause(svclb)).toBe('');
  });
});

describe.runIf(CAN_PRESERVE).concurrent('a backend that is at fault itself', () => {
  test('by a full backlog still sees every address', async ({ expect }) => {
    const { network, node, client, start } = await createLab();
    const pod = await network.addPod('bridge');
    const script = `net.createServer((socket) => socket.on('error', () => {}).end(socket.remoteAddress))
      .listen({ host: '0.0.0.0', port: 8080, backlog: 2 }, () => console.log('listening'))`;
    const server = pod.spawn([process.execPath, '-e', script]);
    await server.waitFor('the server', () => server.stdout);
    const { svclb } = await start(preserving('a', 80, [pod]), ['--connect-timeout', '10s']);
    await server.freeze();
    const answers = atOnce(8, () => askTcp(at(node.ipv4, 80), { on: client, timeoutMs: 30_000 }));
    await expect.poll(() => svclb.metric('svclb_open_connections')).toBe(8);
    server.signal('SIGCONT');
    expect(tally(await answers)).toEqual({ [client.ipv4]: 8 });
  });

  test('by a closed port gives way to another pod of this node', async ({ expect }) => {
    const { network, node, client, pod, start } = await createLab();
    const closed = await network.addPod('bridge');
    const { svclb } = await start(preserving('a', 80, [closed, pod]));
    const answers = await inTurn(6, () => askTcp(at(node.ipv4, 80), { on: client }));
    expect(tally(answers)).toEqual({ [client.ipv4]: 6 });
    expect(await svclb.metric('svclb_dial_failures_total')).toBe(1);
  });
});

describe.concurrent('svclb dials plainly, writes no rule and says why', () => {
  const without = (names: string) => ({ wrapper: ['setpriv', '--bounding-set', names] });
  const cases: [string, string[], object, string][] = [
    ['without the splice core', ['--ffi', 'off'], {}, 'only the splice core'],
    ['with hooks off', ['--hooks', 'off'], {}, 'hooks are off'],
    ['without capabilities', [], without('-net_admin,-net_raw'), 'lacks the capability'],
    ['without NET_ADMIN', [], without('-net_admin'), 'run as root with NET_ADMIN'],
  ];

  test.for(cases)('%s', async ([, flags, options, cause], { expect }) => {
    const { node, client, pod, start } = await createLab();
    const { svclb } = await start(preserving('a', 80, [pod]), flags, options);
    expect(await seenAs(client, node, 80)).toEqual(NODE);
    await expect
      .poll(() => hiddenCause(svclb))
      .toContain(CAN_PRESERVE || flags[0] ? cause : 'only the splice core');
    expect(await hiddenCount(svclb, 'unavailable')).toBe(4);
    expect(await returnRules(node)).toEqual([]);
  });
});
