import { hasTooManyLines } from '../../kube/yaml-size.ts';
import type { SourceWarning } from '../../model/snapshot.ts';
import { InputError, messageOf } from '../../util/errors.ts';
import { printable } from '../../util/text.ts';
import { Field, FieldError } from '../objects/field.ts';
import { documentsOf } from './documents.ts';
import {
  type Entry,
  isIgnored,
  type ObjectReader,
  readObjects,
  type ReadOptions,
} from './objects.ts';
import { type Cost, checkFileCost, LineError, lineFinder, parseDocument } from './yaml.ts';

const MAX_WARNINGS = 100;
const MAX_DOCUMENTS = 200_000;
const MAX_FILE_LINES = 5_000_000;

/** Likely causes of an error that the parser's own words would not lead to. */
const HINTS: [RegExp, string][] = [
  [/\{\{[- ]/, 'if this is a template, render it first'],
  [/^```/m, 'remove the ``` lines'],
  [/^ *\/\//m, 'a comment starts with #, not //'],
  [/\u00a0/, 'the text has no-break spaces, as from a web page: replace them with plain ones'],
];

export interface ParsedFile {
  entries: Entry[];
  warnings: SourceWarning[];
  /** The documents with no warning, by their text, so that the next read need not parse them. */
  cache: Map<string, { entries: Entry[]; cost: Cost }>;
}

/** Throws an `InputError` that reads `path:line: cause`. */
export function parseManifest(
  path: string,
  content: string,
  options: ReadOptions,
  previous?: ParsedFile,
): ParsedFile {
  if (hasTooManyLines(content, MAX_FILE_LINES)) {
    const cause = `the file has over ${MAX_FILE_LINES} lines and escapes; split it into several`;
    throw new InputError(printable(`${path}:1: ${cause}`));
  }
  const file: ParsedFile = { entries: [], warnings: [], cache: new Map() };
  const total: Cost = { values: 0, aliased: 0 };
  let [documentCount, warningCount, linesAbove] = [0, 0, 0];

  for (const text of documentsOf(content)) {
    const lineOf = lineFinder(text);
    const at = (line: number, cause: string): string =>
      printable(`${path}:${linesAbove + line}: ${cause}`);
    const warn: ObjectReader['warn'] = (field, message, service) => {
      if (++warningCount > MAX_WARNINGS) return;
      file.warnings.push({ message: at(lineOf(field), field.describe(message())), service });
    };
    try {
      if (++documentCount > MAX_DOCUMENTS) {
        throw new Error(`the file has over ${MAX_DOCUMENTS} documents`);
      }
      const warningsBefore = warningCount;
      let document = previous?.cache.get(text);
      if (document === undefined) {
        const { value, cost } = parseDocument(text, isIgnored);
        document = { cost, entries: readObjects(new Field(value), { ...options, warn }) };
      }
      if (warningCount === warningsBefore) file.cache.set(text, document);
      for (const entry of document.entries) file.entries.push(entry);
      total.values += document.cost.values;
      total.aliased += document.cost.aliased;
      checkFileCost(total, 1);
    } catch (error) {
      const syntaxLine = error instanceof LineError ? error.line : 1;
      const line = error instanceof FieldError ? lineOf(error.field) : syntaxLine;
      const hints = HINTS.filter(([sign]) => sign.test(text)).map(([, hint]) => hint);
      throw new InputError(at(line, [messageOf(error), ...hints].join('; ')));
    }
    linesAbove += text.split('\n').length - 1;
  }

  const unshown = warningCount - MAX_WARNINGS;
  if (unshown > 0) file.warnings.push({ message: printable(`${path}: ${unshown} more warnings`) });
  return file;
}
