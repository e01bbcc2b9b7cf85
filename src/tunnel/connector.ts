import { connect, type TLSSocket } from 'node:tls';
import { urlToHttpOptions } from 'node:url';
import type { ConnectOptions } from '../kube/connect-options.ts';

/** Makes TLS connections to one API server with one set of certificates, and resumes the last session. */
export class Connector {
  readonly options: ConnectOptions;
  readonly #server: URL;
  #session: Buffer | undefined;

  constructor(server: string, options: ConnectOptions) {
    this.options = options;
    this.#server = new URL(server);
  }

  connect(): TLSSocket {
    const { hostname, port = 443 } = urlToHttpOptions(this.#server);
    const address = { host: hostname ?? undefined, port: Number(port) };
    return connect({ ...this.options, ...address, session: this.#session })
      .setNoDelay()
      .on('session', (session) => (this.#session = session))
      .on('error', () => (this.#session = undefined));
  }
}
