import type { Snapshot } from '../../model/snapshot.ts';
import { isObject, parseJson } from '../../util/json.ts';
import { count, fail, object, type Shape, ShapeError, text } from '../../model/shape.ts';
import { quote } from '../../util/text.ts';
import { savedObjects } from './objects.ts';

// The saved snapshot's file. Later releases read it too, so a field keeps its name and meaning
// within a version. Unknown fields are ignored: adding an optional one needs no new version.

const FORMAT_VERSION = 1;

/** Who saved a snapshot. Only a process with the same values may use it. Absent text is empty. */
export interface Identity {
  bootId: string;
  server: string;
  /** Tells apart clusters that have the same address, as all k3s clusters do from inside a pod. */
  caSha256: string;
  nodeName: string;
  loadBalancerClass: string;
  /** Any Service names and `-l` are appended, so that a release without them sees a mismatch too. */
  namespace: string;
}

export interface SavedSnapshot {
  savedAt: Date;
  snapshot: Snapshot;
}

const MISMATCHES: [key: keyof Identity, other: string][] = [
  ['bootId', 'boot'],
  ['server', 'cluster'],
  ['caSha256', 'cluster'],
  ['nodeName', 'node'],
  ['loadBalancerClass', 'class'],
  ['namespace', 'namespace'],
];

export function encode({ savedAt, snapshot }: SavedSnapshot, identity: Identity): string {
  // Version 0.1 rejects a file whose k3s flags lack `noNetworkPolicy`.
  const nodes = snapshot.nodes.map((node) => ({
    ...node,
    k3s: node.k3s && { ...node.k3s, noNetworkPolicy: false },
  }));
  const objects = { ...snapshot, nodes, origin: undefined, stale: undefined };
  return `${JSON.stringify({ version: FORMAT_VERSION, identity, savedAt, snapshot: objects })}\n`;
}

const savedIdentity = object<Identity>({
  bootId: text,
  server: text,
  caSha256: text,
  nodeName: text,
  loadBalancerClass: text,
  namespace: text,
});

const time: Shape<Date> = (value) => {
  const date = new Date(text(value));
  return Number.isNaN(date.getTime()) ? fail('expected a time') : date;
};

/** The version is read first, since another one may have another shape. */
function readSaved(file: unknown, ours: Identity): SavedSnapshot {
  const { version } = object({ version: count })(file);
  if (version !== FORMAT_VERSION) {
    throw new Error(`its format version is ${version}, and this release reads ${FORMAT_VERSION}`);
  }
  const { identity } = object({ identity: savedIdentity })(file);
  for (const [key, other] of MISMATCHES) {
    if (identity[key] !== ours[key]) {
      throw new Error(`it is from another ${other}: its ${key} is ${quote(identity[key])}`);
    }
  }
  const { savedAt, snapshot } = object({ savedAt: time, snapshot: savedObjects })(file);
  return { savedAt, snapshot: { origin: 'cluster', ...snapshot } };
}

/** Throws an error whose message says why the text cannot be used. */
export function decode(json: string, ours: Identity): SavedSnapshot {
  const file = parseJson(json);
  if (!isObject(file)) throw new Error('it is damaged: not a JSON object');
  try {
    return readSaved(file, ours);
  } catch (error) {
    if (!(error instanceof ShapeError)) throw error;
    throw new Error(`it is damaged: ${error.message}`, { cause: error });
  }
}
