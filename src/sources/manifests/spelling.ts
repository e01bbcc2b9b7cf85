import {
  ANNOTATION_PREFIX,
  ANNOTATIONS,
  PROXY_NAME_LABEL,
  SERVICE_NAME_LABEL,
  SOURCE_RANGES_ANNOTATION,
} from '../../model/names.ts';
import { isObject } from '../../util/json.ts';
import { nearest } from '../../util/nearest.ts';
import { quote } from '../../util/text.ts';
import type { Field } from '../objects/field.ts';
import { type Kind, type Schema, SCHEMAS } from './schemas.ts';

// Source ranges that are ignored in silence open a port to everyone, so they are looked for anywhere.
const LIKE_SOURCE_RANGES = /source.?range/i;
const SOURCE_RANGES_FIELD = 'loadBalancerSourceRanges';

const KNOWN_KEYS = {
  annotations: [SOURCE_RANGES_ANNOTATION, ...ANNOTATIONS] as string[],
  labels: [SERVICE_NAME_LABEL, PROXY_NAME_LABEL],
};

type Warn = (field: Field, message: () => string) => void;

function keysOf(field: Field): string[] {
  return isObject(field.value) ? field.keys() : [];
}

/** Each field's name with its full path. Of fields that share a name, the shallowest wins. */
function pathsOf(schema: Schema, prefix = ''): Map<string, string> {
  const fields = Object.entries(schema);
  return new Map([
    ...fields.flatMap(([name, inner]) => (inner ? [...pathsOf(inner, `${prefix}${name}.`)] : [])),
    ...fields.map(([name]): [string, string] => [name, prefix + name]),
  ]);
}

/** Suggests a field beside this one, else an annotation, else a field at another indentation. */
function unknownField(name: string, schema: Schema, kind: Kind): string {
  const paths = pathsOf(SCHEMAS[kind]);
  const annotation = nearest(name, KNOWN_KEYS.annotations);
  const field = LIKE_SOURCE_RANGES.test(name) ? SOURCE_RANGES_FIELD : nearest(name, paths.keys());
  const likely =
    (paths.has(name) ? undefined : nearest(name, Object.keys(schema))) ??
    (annotation && `metadata.annotations[${quote(annotation)}]`) ??
    paths.get(field ?? '');
  return `unknown field, ignored${likely === undefined ? '' : `; did you mean ${likely}?`}`;
}

function checkFields(field: Field, schema: Schema, kind: Kind, warn: Warn): void {
  for (const entry of Array.isArray(field.value) ? field.items() : [field]) {
    for (const name of keysOf(entry)) {
      const child = entry.get(name);
      if (!Object.hasOwn(schema, name)) warn(child, () => unknownField(name, schema, kind));
      else if (schema[name]) checkFields(child, schema[name], kind, warn);
    }
  }
}

function isLikeSourceRanges(name: string): boolean {
  return LIKE_SOURCE_RANGES.test(name) && !name.includes('ingress');
}

function likelyKey(name: string): string | undefined {
  if (isLikeSourceRanges(name)) return SOURCE_RANGES_ANNOTATION;
  const withOurPrefix = name.replace(/^svclb[^/]*\/|^svclb[.:_-]/i, ANNOTATION_PREFIX);
  return nearest(withOurPrefix, [...KNOWN_KEYS.annotations, ...KNOWN_KEYS.labels]);
}

/** The first key at any depth that is meant for source ranges, and has a value. */
export function findSourceRangesKey(value: unknown): string | undefined {
  if (typeof value !== 'object' || value === null) return undefined;
  for (const [name, inner] of Object.entries(value) as [string, unknown][]) {
    const isEmpty = (Array.isArray(inner) ? inner.join() : (inner ?? '')) === '';
    if (isEmpty || name === 'managedFields') continue;
    // The cheap test spares most keys the comparison.
    const isTypo =
      /load.?bal/i.test(name) && nearest(name, [SOURCE_RANGES_FIELD, SOURCE_RANGES_ANNOTATION]);
    const found = isTypo || isLikeSourceRanges(name) ? name : findSourceRangesKey(inner);
    if (found !== undefined) return found;
  }
  return undefined;
}

/** Warns of unknown fields, and of labels and annotations that are misspelt or misplaced. */
export function checkSpelling(object: Field, kind: Kind, warn: Warn): void {
  checkFields(object, SCHEMAS[kind], kind, warn);

  for (const section of ['annotations', 'labels'] as const) {
    const keys = object.get('metadata').get(section);
    for (const name of keys.keys()) {
      // The planner checks every annotation under our prefix.
      const isOurs = section === 'annotations' && name.startsWith(ANNOTATION_PREFIX);
      const likely = isOurs || KNOWN_KEYS[section].includes(name) ? undefined : likelyKey(name);
      if (likely === undefined) continue;
      const what = KNOWN_KEYS.labels.includes(likely) ? 'label' : 'annotation';
      warn(keys.get(name), () => `ignored; did you mean the ${what} ${likely}?`);
    }
  }

  if (kind !== 'Service') return;
  // The selector takes any key, so a field that is indented too far can hide in it.
  const selector = object.get('spec').get('selector');
  for (const name of keysOf(selector).filter((key) => LIKE_SOURCE_RANGES.test(key))) {
    warn(selector.get(name), () => `ignored; did you mean spec.${SOURCE_RANGES_FIELD}?`);
  }
}
