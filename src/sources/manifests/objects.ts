import { SERVICE_NAME_LABEL, SOURCE_RANGES_ANNOTATION } from '../../model/names.ts';
import { nameOf, type ObjectName } from '../../model/object-name.ts';
import type { Service, Slice } from '../../model/snapshot.ts';
import { isObject } from '../../util/json.ts';
import { quote } from '../../util/text.ts';
import type { Choice } from '../choice.ts';
import { readLabel, readName } from '../objects/common.ts';
import { type Field, suggestion } from '../objects/field.ts';
import { readService } from '../objects/service.ts';
import { MANAGED_BY_LABEL, mirrorEndpoints, readSlice } from '../objects/slice.ts';
import { type Kind, KINDS } from './schemas.ts';
import { checkSpelling, findSourceRangesKey } from './spelling.ts';

/** An extension's API group has a dot in it. Knative, for one, has a `Service` of its own. */
const EXTENSION_GROUP = /^[^/.]*\.[^/]*\//;
const SLICE_CONTROLLERS = /^endpointslice(?:mirroring)?-controller\.k8s\.io$/;

/** One object of a manifest, as what it adds to a snapshot. */
export interface Entry extends ObjectName {
  kind: Kind;
  service?: Service;
  slices: Slice[];
  /** For a slice that Kubernetes made: the key of the Endpoints that hold the same backends. */
  supersedes?: string;
}

export interface ReadOptions {
  /** For an object that names none. */
  namespace: string;
  choice?: Choice;
  /** Set where the user may expect a NetworkPolicy to be enforced. */
  warnOfPolicies?: boolean;
}

export interface ObjectReader extends ReadOptions {
  /** `message` is a function because only a file's first warnings are put into words. */
  warn: (field: Field, message: () => string, service?: ObjectName) => void;
}

export function keyOf(entry: Pick<Entry, 'kind' | 'namespace' | 'name'>): string {
  return `${entry.kind} ${nameOf(entry)}`;
}

function isExtension(kind: string, apiVersion: string): boolean {
  // A wrong pairing of EndpointSlice and its group is a mistake, which must not pass in silence.
  if (kind === 'EndpointSlice' || apiVersion.startsWith('discovery.k8s.io/')) return false;
  return EXTENSION_GROUP.test(apiVersion);
}

/** Source ranges that are misspelt or misplaced become an unreadable range, which admits nobody. */
function closedIfRangesAreStray(service: Service, object: Field): Service {
  const hasRanges =
    service.sourceRanges.length > 0 || service.annotations[SOURCE_RANGES_ANNOTATION];
  const key = hasRanges ? undefined : findSourceRangesKey(object.value);
  return key === undefined
    ? service
    : { ...service, sourceRanges: [`misspelt or misplaced ${key}`] };
}

function readEntry(object: Field, kind: Kind, { namespace, choice, warn }: ObjectReader): Entry {
  const version = object.get('apiVersion');
  const expected = kind === 'EndpointSlice' ? 'discovery.k8s.io/v1' : 'v1';
  if ((version.word() ?? expected) !== expected) version.fail(`must be ${expected} for ${kind}`);

  const name = readName(object, namespace);
  const serviceName = kind === 'EndpointSlice' ? readLabel(object, SERVICE_NAME_LABEL) : name.name;
  const service = serviceName ? { ...name, name: serviceName } : undefined;
  checkSpelling(object, kind, (field, message) => warn(field, message, service));

  const entry = { ...name, kind, slices: [] };
  if (kind === 'Service')
    return {
      ...entry,
      service: closedIfRangesAreStray(readService(object, namespace, choice), object),
    };
  if (kind === 'Endpoints') return { ...entry, slices: mirrorEndpoints(object, namespace) };
  const slice = readSlice(object, namespace);
  if (slice && service) {
    const isManaged = SLICE_CONTROLLERS.test(readLabel(object, MANAGED_BY_LABEL) ?? '');
    const supersedes = isManaged ? keyOf({ ...service, kind: 'Endpoints' }) : undefined;
    return { ...entry, slices: [slice], supersedes };
  }
  const cause = service
    ? 'host names are not resolved'
    : `it needs the label ${SERVICE_NAME_LABEL}`;
  warn(object.get('metadata'), () => `the slice is ignored: ${cause}`);
  return entry;
}

/** Whether a parsed document is one object, of a kind that svclb does not read. */
export function isIgnored(value: unknown): boolean {
  if (!isObject(value) || typeof value.kind !== 'string') return false;
  const { kind, apiVersion } = value;
  if (isExtension(kind, typeof apiVersion === 'string' ? apiVersion : '')) return true;
  return !kind.trim().endsWith('List') && !KINDS.some((known) => known === kind.trim());
}

/** The objects in a document. Throws a `FieldError` for a bad one. */
export function readObjects(field: Field, reader: ObjectReader, itemKind?: string): Entry[] {
  if (field.value === undefined || Array.isArray(field.value)) {
    return field.items().flatMap((item) => readObjects(item, reader, itemKind));
  }
  if (!isObject(field.value)) {
    field.fail(`expected a Kubernetes object, found the text ${quote(field.text() ?? '')}`);
  }

  const kindField = field.get('kind');
  const kind = kindField.word() ?? itemKind;
  if (kind === undefined) {
    // A folder may hold other YAML, such as a chart's values, which is no error.
    const isMeantAsObject = field.keys().some((key) => /^(?:kind|metadata|spec|items)$/i.test(key));
    if (isMeantAsObject) kindField.missing();
    reader.warn(field, () => 'ignored: it has no kind, so it is not a Kubernetes object');
    return [];
  }
  if (kind === 'NetworkPolicy' && reader.warnOfPolicies) {
    reader.warn(kindField, () => 'it is not enforced: svclb reads policies only from a cluster');
  }
  if (isExtension(kind, field.get('apiVersion').word() ?? '')) return [];
  if (kind.endsWith('List')) {
    // The API leaves the kind off the items of a typed list.
    return readObjects(field.get('items'), reader, kind.slice(0, -'List'.length) || undefined);
  }
  const known = KINDS.find((candidate) => candidate === kind);
  if (known !== undefined) return [readEntry(field, known, reader)];
  const hint = suggestion(kind, [...KINDS, 'List']);
  if (hint !== '') reader.warn(kindField, () => `${quote(kind)} is ignored${hint}`);
  return [];
}
