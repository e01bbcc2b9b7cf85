import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { makeChain } from '../kube/tls-cluster.ts';
import { startRuntime } from './runtime.ts';

const chain = await makeChain();
const certificate = await chain.issue('IP:127.0.0.1');
const tls = { rejectUnauthorized: true, ca: readFileSync(chain.root, 'utf8') };

test('each client gets one connection, which resumes the TLS session until the certificate changes', async () => {
  let identity = {};
  const credentials = (plain) => ({ ...plain, tls: { ...tls, ...identity } });
  const { dial, connections } = await startRuntime({ certificate, credentials });
  await dial();
  await dial();
  identity = { cert: certificate.cert, key: String(certificate.key) };
  await dial();
  expect(connections.map((connection) => connection.isSessionReused())).toEqual([
    false,
    true,
    false,
  ]);
});
