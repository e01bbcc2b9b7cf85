import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { messageOf } from '../../src/util/errors.ts';
import { onCleanup } from '../../test/support/index.ts';

// Calls into a child process, one at a time, so that load and backends have their own event loops.

type Methods = Record<string, (...args: never[]) => unknown>;
type Call = { method: string; args: never[] };
type Reply = { value?: unknown; error?: string };

export interface Remote<Api extends Methods> {
  pid: number;
  call<Method extends keyof Api>(
    method: Method,
    ...args: Parameters<Api[Method]>
  ): Promise<Awaited<ReturnType<Api[Method]>>>;
}

/** The path of one of the bundles that run.js makes. */
export function bundlePath(name: string): string {
  return fileURLToPath(new URL(`${name}.js`, import.meta.url));
}

/** `prefix` is a command to run it under, such as `unshare --net`. */
export async function startRemote<Api extends Methods>(
  name: string,
  prefix: readonly string[] = [],
): Promise<Remote<Api>> {
  const [program, ...programArgs] = [...prefix, process.execPath, bundlePath(name)];
  const child = spawn(program, programArgs, { stdio: ['ignore', 'ignore', 'inherit', 'ipc'] });
  onCleanup(() => child.kill());
  child.on('exit', () => child.emit('message', { error: `the ${name} process ended` }));
  const nextReply = async <Value>(): Promise<Value> => {
    const [reply] = (await once(child, 'message')) as [Reply];
    if (reply.error !== undefined) throw new Error(reply.error);
    return reply.value as Value;
  };
  await nextReply();
  return {
    pid: child.pid ?? Number.NaN,
    call(method, ...args) {
      child.send({ method, args });
      return nextReply();
    },
  };
}

/** The child's side. It exits with its parent, so no load outlives a run. */
export function serve(api: Methods): void {
  const answer = async ({ method, args }: Call): Promise<void> => {
    try {
      process.send?.({ value: await api[method]?.(...args) });
    } catch (error) {
      process.send?.({ error: messageOf(error) });
    }
  };
  process.on('message', (call: Call) => void answer(call));
  process.on('disconnect', () => process.exit());
  process.send?.({});
}
