import { type JsonObject, objectOr, parseJson, textOr } from '../util/json.ts';
import { CredentialsError } from './errors.ts';
import type { IssuedCredential } from './exec-plugin.ts';

/**
 * The ID token of an `oidc` auth-provider. It is never refreshed here: an issuer may replace the
 * refresh token at each use, and only kubectl writes the new one to the kubeconfig.
 */
export function readIdToken(config: JsonObject): IssuedCredential {
  const token = textOr(config['id-token']);
  const [, payload = ''] = token?.split('.') ?? [];
  const { exp } = objectOr(parseJson(Buffer.from(payload, 'base64url').toString()));
  const lifetime = typeof exp === 'number' ? exp * 1000 - Date.now() : Infinity;
  if (token !== undefined && lifetime > 0)
    return { token, expiresAt: performance.now() + lifetime };
  throw new CredentialsError(
    `the kubeconfig's OIDC token ${token === undefined ? 'is missing' : 'has expired'}; ` +
      'run kubectl once on this context to renew it, as in "kubectl get services"',
  );
}
