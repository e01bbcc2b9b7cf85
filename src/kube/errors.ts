import { codeOf, messageOf } from '../util/errors.ts';
import { objectOr, textOr } from '../util/json.ts';
import { printable } from '../util/text.ts';

const MAX_CAUSE = 400;
const MAX_RETRY_AFTER_S = 60;

/** Text from a server or a plugin, as one bounded line. */
export function oneLine(text: string): string {
  return printable(text.trim().slice(0, MAX_CAUSE).replace(/\s+/g, ' '));
}

/** An HTTP error status from the API server. */
export class ApiError extends Error {
  override readonly name = 'ApiError';
  readonly status: number;
  /** The `reason` of the server's Status, such as `Conflict` or `AlreadyExists`. */
  readonly reason: string | undefined;
  /** How long the server asked us to wait, or 0. */
  readonly retryAfterMs: number;

  /** `body` is the server's Status object, or its plain text. */
  constructor(status: number, body?: unknown, retryAfter?: string) {
    const { message, reason, details } = objectOr(body);
    super(oneLine(`HTTP ${status} ${textOr(message) ?? textOr(body) ?? ''}`));
    this.status = status;
    this.reason = textOr(reason);
    const seconds = Number(retryAfter ?? objectOr(details).retryAfterSeconds);
    this.retryAfterMs = seconds > 0 ? Math.min(seconds, MAX_RETRY_AFTER_S) * 1000 : 0;
  }
}

/** Getting the kubeconfig's credentials failed. The message says what to do. */
export class CredentialsError extends Error {
  override readonly name = 'CredentialsError';
}

export function hasStatus(error: unknown, ...statuses: number[]): error is ApiError {
  return error instanceof ApiError && statuses.includes(error.status);
}

function adviceFor(error: unknown, ifForbidden: string | undefined): string {
  if (hasStatus(error, 401)) return 'log in again, or renew the token or client certificate';
  if (hasStatus(error, 403)) {
    const grant = "grant that in this account's Role or ClusterRole";
    return ifForbidden === undefined ? grant : `${printable(ifForbidden)}, or else ${grant}`;
  }
  if (hasStatus(error, 404)) return 'check that this address is a Kubernetes API server';
  if (hasStatus(error, 429)) return 'the server is overloaded; svclb waits as long as it asks';
  if (error instanceof ApiError) return "check the API server's own log and its etcd";
  const code = codeOf(error) ?? '';
  if (/CERT|SIGNATURE|TLS|SSL|EPROTO/.test(code)) {
    return "check the kubeconfig's certificates and server name, and this host's clock";
  }
  return 'check that the cluster is up and that this host can reach it';
}

/**
 * Why a request failed and what to do about it, in one line. After a 403, `ifForbidden` is advised
 * before asking for more rights.
 */
export function explainFailure(error: unknown, ifForbidden?: string): string {
  if (error instanceof CredentialsError) return error.message;
  // A name with several addresses fails with an AggregateError, which has only a code.
  return `${oneLine(messageOf(error) || (codeOf(error) ?? 'failed'))}; ${adviceFor(error, ifForbidden)}`;
}
