import type { Role } from '../traffic/protocol.ts';
import type { ClientKind } from '../traffic/session.ts';
import type { Target } from './targets.ts';

export type WorkloadName =
  'bulk' | 'requests' | 'connections' | 'latency' | 'udp' | 'fair-downloads' | 'fair-connections';

export interface Workload {
  title: string;
  role: Role;
  client: ClientKind;
  clients: number;
  /** What work is shown in, and how many bytes, requests or the like make one. */
  unit: string;
  unitSize: number;
  /** How many warm-ups a JIT gets, where one does too little work to compile everything. */
  warmUps?: number;
  /** Whether the clients are only a burden, beside which another Service's new clients are timed. */
  fairness?: boolean;
  /** On work per CPU-second or, for fairness, on the median wait. */
  target?: Target;
}

const TCP_PROXIES = ['haproxy', 'haproxy-splice', 'nginx'];
const FAIR_WAIT: Target = { peers: ['haproxy'], cores: ['splice', 'zero-copy'], atMost: 2 };

export const WORKLOADS: Record<WorkloadName, Workload> = {
  bulk: {
    title: 'Bulk TCP',
    role: 'stream',
    client: 'bulk',
    clients: 4,
    unit: 'MB',
    unitSize: 1e6,
    target: { peers: TCP_PROXIES, cores: ['splice'], atLeast: 0.9 },
  },
  requests: {
    title: 'Requests, 64 connections',
    role: 'echo',
    client: 'requests',
    clients: 64,
    unit: 'requests',
    unitSize: 1,
    target: { peers: TCP_PROXIES, cores: ['splice'], atLeast: 0.92 },
  },
  connections: {
    title: 'New connections',
    role: 'once',
    client: 'connections',
    clients: 32,
    unit: 'connections',
    unitSize: 1,
    warmUps: 3,
    target: { peers: TCP_PROXIES, cores: ['splice'], atLeast: 0.85 },
  },
  latency: {
    title: 'Latency, one request at a time',
    role: 'echo',
    client: 'latency',
    clients: 1,
    unit: 'requests',
    unitSize: 1,
  },
  udp: {
    title: 'UDP round trips',
    role: 'udp',
    client: 'udp',
    clients: 64,
    unit: 'round trips',
    unitSize: 1,
    target: { peers: ['nginx'], cores: ['splice'], atLeast: 1.15 },
  },
  'fair-downloads': {
    title: 'New clients beside 64 downloads',
    role: 'flood',
    client: 'download',
    clients: 64,
    unit: 'MB',
    unitSize: 1e6,
    fairness: true,
    target: FAIR_WAIT,
  },
  'fair-connections': {
    title: 'New clients beside 1,000 busy connections',
    role: 'echo',
    client: 'busy',
    clients: 1000,
    unit: 'requests',
    unitSize: 1,
    fairness: true,
    target: FAIR_WAIT,
  },
};

export const WORKLOAD_NAMES = Object.keys(WORKLOADS) as WorkloadName[];
