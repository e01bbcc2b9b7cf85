#!/usr/bin/env node
import { runCommandLine } from './cli/dispatch.ts';
import { DEFAULT_TIMINGS } from './timing/timings.ts';

// Exit by hand: a socket or a blocked stdout must not keep a finished command alive.
process.exit(await runCommandLine(process.argv.slice(2), process.env, DEFAULT_TIMINGS));
