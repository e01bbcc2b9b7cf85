// src/main.ts with other timings. short-timings.ts bundles it, and fills them in.
import { runCommandLine } from '../../src/cli/dispatch.ts';
import type { Timings } from '../../src/timing/timings.ts';

declare const TIMINGS: Timings;

process.exit(await runCommandLine(process.argv.slice(2), process.env, TIMINGS));
