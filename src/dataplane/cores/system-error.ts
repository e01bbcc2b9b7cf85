import { getSystemErrorName } from 'node:util';

/** `status` is a negative errno, as libuv gives it. */
export function systemError(call: string, status: number): Error {
  const code = getSystemErrorName(status);
  return Object.assign(new Error(`${call} ${code}`), { code });
}
