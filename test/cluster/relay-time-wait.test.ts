import { expect, test } from 'vitest';
import { failureOf, inTurn, openTcp, startBackend } from '../support/index.ts';
import { createHosts, POD, SERVICE, serveOn } from './relay-support.ts';

test('when TIME_WAIT has the ephemeral ports, no open connection is evicted, and the log has the cure', async () => {
  const { client, node, pod } = await createHosts();
  await client.ip('address add 192.0.2.21/24 dev eth0');
  await startBackend({ ...POD, on: pod });
  const { svclb } = await serveOn(node);
  await node.sysctl('net/ipv4/tcp_tw_reuse', 0);
  await node.sysctl('net/ipv4/ip_local_port_range', '40000 40019');
  const held = await inTurn(4, () => openTcp(SERVICE, { on: client, from: '192.0.2.21' }));
  for (const connection of held) await connection.ask();

  // The client closes first, so svclb does towards the pod, and its socket enters TIME_WAIT.
  const visit = async () => {
    const connection = await openTcp(SERVICE, { on: client });
    const answer = await connection.ask();
    connection.socket.end();
    await connection.ended;
    return answer;
  };
  const answers = await inTurn(25, () => visit().catch(failureOf));
  expect([answers[0], answers.at(-1)]).toEqual(['ping', 'reset']);
  for (const connection of held) expect(await connection.ask()).toBe('ping');
  await expect.poll(() => svclb.output).toContain('net.ipv4.tcp_tw_reuse=1');
});
