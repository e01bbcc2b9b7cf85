// The kernel consults the nat table only for a flow's first packet, so a UDP client that keeps
// sending ignores any change to the DNAT rules until its conntrack entry goes. Like kube-proxy, we
// compare the table with where flows should lead, and delete the entries that lead elsewhere.
import { type Family, familyOf, formatAddress, parseIp } from '../model/address.ts';
import type { Hook } from '../model/hook.ts';
import { readDnatRules } from './foreign-dnat.ts';
import { findProgram, isAnswer, notInstalled, run, type ExecOptions } from './program.ts';

/** A UDP flow's original destination, and where it leads. The two are equal if there is no DNAT. */
export type Route = Pick<Hook, 'from' | 'to'>;

interface Routes {
  /** Our DNAT rules. A flow without DNAT began before its rule, and misses the listener. */
  hooked?: Route[];
  /** The DNAT rules that we have just removed. */
  unhooked?: Route[];
  /** Listeners that a flow reaches without DNAT on this host. */
  direct?: Route[];
}

function keyOf({ from, to }: Route): string {
  return `${formatAddress(from)} ${formatAddress(to)}`;
}

function withoutDnat({ from }: Route): Route {
  return { from, to: from };
}

function conntrack(execOptions: ExecOptions, command: string): Promise<string> {
  const path = findProgram(execOptions, 'conntrack');
  if (path === undefined) throw notInstalled('conntrack');
  return run(execOptions, path, command.split(' '));
}

/** The distinct routes of the UDP flows to this address. */
async function listFlows(
  execOptions: ExecOptions,
  address: string,
  onlyDnat: boolean,
): Promise<Route[]> {
  const filter = `-p udp --orig-dst ${address}${onlyDnat ? ' --dst-nat' : ''}`;
  const listing = await conntrack(
    execOptions,
    `-L -f ${familyOf(address).toLowerCase()} ${filter}`,
  );
  // The original direction is printed first. The reply direction's source is the DNAT target.
  const entries = listing.matchAll(/ dport=(\d+) .*?src=(\S+) dst=\S+ sport=(\d+) /g);
  const flows = new Map<string, Route>();
  for (const [, port, toAddress = '', toPort] of entries) {
    const to = { address: parseIp(toAddress) ?? toAddress, port: Number(toPort) };
    const flow = { from: { address, port: Number(port) }, to };
    flows.set(keyOf(flow), flow);
  }
  return [...flows.values()];
}

async function deleteFlows(execOptions: ExecOptions, { from, to }: Route): Promise<void> {
  const original = `--orig-dst ${from.address} --orig-port-dst ${from.port}`;
  const reply = `--reply-src ${to.address} --reply-port-src ${to.port}`;
  try {
    await conntrack(execOptions, `-D -p udp ${original} ${reply}`);
  } catch (error) {
    // conntrack exits 1 when nothing matched.
    if (!isAnswer(error, / 0 flow entries/)) throw error;
  }
}

/** The flows that miss our listeners: those that our own rules left, and those of others' DNAT. */
async function findStrays(
  execOptions: ExecOptions,
  { hooked = [], unhooked = [], direct = [] }: Routes,
): Promise<{ ours: Route[]; foreign: Route[] }> {
  const wanted = [...hooked, ...direct];
  const wantedKeys = new Set([...wanted, ...direct.map(withoutDnat)].map(keyOf));
  const destinations = new Set(wanted.map(({ from }) => formatAddress(from)));
  const leftovers = new Set([...unhooked, ...hooked.map(withoutDnat)].map(keyOf));
  const hookedAddresses = new Set(hooked.map(({ from }) => from.address));
  const ours: Route[] = [];
  const foreign: Route[] = [];
  for (const address of new Set([...wanted, ...unhooked].map(({ from }) => from.address))) {
    for (const flow of await listFlows(execOptions, address, !hookedAddresses.has(address))) {
      if (wantedKeys.has(keyOf(flow))) continue;
      if (leftovers.has(keyOf(flow))) ours.push(flow);
      else if (destinations.has(formatAddress(flow.from))) foreign.push(flow);
    }
  }
  return { ours, foreign };
}

/**
 * Deletes one family's stale UDP entries, and returns their routes. It remembers nothing, so a
 * call that fails, or that `mayContinue` stops, can be repeated with the same routes.
 */
export async function reconcileConntrack(
  execOptions: ExecOptions,
  family: Family,
  routes: Routes,
  mayContinue = (): boolean => true,
): Promise<Route[]> {
  const deleted: Route[] = [];
  const deleteAll = async (stale: Route[]): Promise<void> => {
    for (const route of stale) {
      if (!mayContinue()) return;
      await deleteFlows(execOptions, route);
      deleted.push(route);
    }
  };
  const { ours, foreign } = await findStrays(execOptions, routes);
  await deleteAll(ours);
  if (foreign.length > 0) {
    // While another program's rule exists, deleting its entries would only move flows between pods.
    const hasRule = await readDnatRules(execOptions, family);
    await deleteAll(foreign.filter(({ from }) => !hasRule(from)));
  }
  return deleted;
}
