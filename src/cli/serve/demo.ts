import { type Socket, createSocket } from 'node:dgram';
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import type { AddressInfo, Server } from 'node:net';
import { tmpdir } from 'node:os';
import { basename, join } from 'node:path';
import { LOOPBACK, type Protocol, formatAddress } from '../../model/address.ts';
import { shellWord } from '../../model/command-line.ts';
import type { Options } from '../../model/options.ts';
import type { ListenerReport, Report } from '../../model/report.ts';
import { FLAGS } from '../args/flags.ts';
import { paintFor, paragraphs } from '../text/layout.ts';
import { type DemoPorts, demoManifest } from './demo-manifest.ts';
import type { ServeParameters } from './run.ts';

// `svclb demo`: starts two backends on loopback, writes a manifest for them, and prints what to try.

const HOST = LOOPBACK.IPv4;
const PREFERRED_PORTS = { http: 8080, udp: 8053 };

async function bind(socket: Server | Socket, port: number): Promise<number> {
  if ('listen' in socket) socket.listen(port, HOST);
  else socket.bind(port, HOST);
  await once(socket, 'listening');
  return (socket.address() as AddressInfo).port;
}

async function freePort(protocol: Protocol, wanted: number): Promise<number> {
  const socket = protocol === 'TCP' ? createServer() : createSocket('udp4');
  try {
    return await bind(socket, wanted);
  } catch (error) {
    if (wanted === 0) throw error;
    return await freePort(protocol, 0);
  } finally {
    await new Promise<void>((resolve) => socket.close(() => resolve()));
  }
}

async function startBackend(name: string): Promise<DemoPorts['backends'][number]> {
  const web = createServer((_request, response) => {
    // svclb balances connections, so each reload in a browser must make a new one.
    response.writeHead(200, { 'Content-Type': 'text/plain', Connection: 'close' });
    response.end(`Hello from backend ${name}, through svclb.\n`);
  });
  const echo = createSocket('udp4', (datagram, { address, port }) => {
    if (port !== 0) echo.send([`backend ${name} got: `, datagram], port, address, () => {});
  });
  return { name, http: await bind(web, 0), udp: await bind(echo, 0) };
}

function temporaryManifest(): string {
  const folder = mkdtempSync(join(tmpdir(), 'svclb-demo-'));
  process.once('exit', () => rmSync(folder, { recursive: true, force: true }));
  return join(folder, 'hello.yaml');
}

/**
 * The command that starts svclb for this user. From a checkout or under npx, it is not on the PATH.
 */
function commandName(): string {
  const [, script = ''] = process.argv;
  const installed = basename(script) === 'svclb' && !script.includes('node_modules');
  return installed ? 'svclb' : `node ${shellWord(script)}`;
}

function adminSteps({ admin }: Options): [string, string][] {
  if (admin === undefined) return [];
  const address = formatAddress(admin);
  const flag = address === FLAGS.admin.default ? '' : ` --admin ${address}`;
  return [
    ['What is served', `${commandName()} status${flag}`],
    ['And why', `${commandName()} explain demo/hello${flag}`],
    ['Metrics', `curl ${address}/metrics`],
  ];
}

function welcome({ http, udp }: DemoPorts, path: string, options: Options): string {
  const url = `http://${HOST}:${http}`;
  const steps: [string, string][] = [
    ['TCP, twice', `curl ${url} ${url}`],
    ['UDP', `echo hello | nc -u -w1 ${HOST} ${udp}`],
    ['UDP, with no nc', `bash -c 'exec 3<>/dev/udp/${HOST}/${udp}; echo hello >&3; head -n1 <&3'`],
    ...adminSteps(options),
    ['Change it live', `\${EDITOR:-vi} ${shellWord(path)}`],
  ];
  return `\n${paragraphs(
    [`The demo Service answers at ${paintFor(process.stdout)('bold', url)}, from two backends.`],
    [
      'Try, in another terminal:',
      ...steps.map(([what, command]) => `  ${what.padEnd(16)} ${command}`),
    ],
    ['Ctrl-C stops it. Then serve the cluster of your kubeconfig:', `  ${commandName()} run`],
  )}\n`;
}

/** The state on 127.0.0.1 of each port, once the report has caught up with the manifest. */
function statesOf({ services }: Report, { http, udp }: DemoPorts): ListenerReport['state'][] {
  return services
    .flatMap((service) => service.ports)
    .filter(({ port, protocol }) => port === (protocol === 'TCP' ? http : udp))
    .map(({ listeners }) => listeners.find(({ address }) => address === HOST)?.state ?? 'refused');
}

/** Starts the backends and writes the manifest. Both last as long as the process. */
export async function prepareDemo(
  options: Options,
): Promise<Pick<ServeParameters, 'options' | 'announce'>> {
  const backends = await Promise.all(['a', 'b'].map(startBackend));
  const path = temporaryManifest();
  /** The ports to announce once they listen. Absent while they are being picked, and afterwards. */
  let pendingPorts: DemoPorts | undefined;
  async function choosePorts({ http, udp }: typeof PREFERRED_PORTS): Promise<void> {
    pendingPorts = undefined;
    pendingPorts = { backends, http: await freePort('TCP', http), udp: await freePort('UDP', udp) };
    writeFileSync(path, demoManifest(pendingPorts));
  }
  await choosePorts(PREFERRED_PORTS);
  return {
    options: { ...options, files: [path] },
    announce(report, running) {
      const ports = pendingPorts;
      const states = ports === undefined ? [] : statesOf(report, ports);
      // Another program can take a port between `freePort` and the relay's bind (EADDRINUSE).
      if (states.includes('refused')) void choosePorts({ http: 0, udp: 0 });
      if (ports === undefined || states.join() !== 'listening,listening') return '';
      pendingPorts = undefined;
      return welcome(ports, path, running);
    },
  };
}
