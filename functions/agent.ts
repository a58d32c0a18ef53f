import { type ClientRequest, Agent as HttpAgent } from "node:http";
import { Agent as HttpsAgent } from "node:https";
import type { Duplex } from "node:stream";

/** Longer than the time between a lone worker's heartbeats, so that each of them does not pay for a TLS handshake. */
const MAX_IDLE_MS = 30_000;

/** Time spent waiting for a socket counts against a request's timeout. Lambda allows 1,024 descriptors in all. */
const MAX_SOCKETS = 200;

/** Node calls `addRequest` to give each request its socket, though its types leave the method out. */
type AgentClass = new (
  ...options: ConstructorParameters<typeof HttpAgent>
) => HttpAgent & { addRequest(request: ClientRequest, options: object): void };

/**
 * Lambda closes idle connections without telling the function, and a request that reuses one is reset. After a burst
 * the pool holds more such sockets than a call has attempts, so the agent has to get rid of them itself.
 */
function createAgent(Base: typeof HttpAgent): HttpAgent {
  class Agent extends (Base as unknown as AgentClass) {
    readonly #idleSince = new WeakMap<Duplex, number>();

    override keepSocketAlive(socket: Duplex) {
      this.#idleSince.set(socket, Date.now());
      return super.keepSocketAlive(socket);
    }

    /** A timer would not do: it stands still while the container is frozen, and may fire after the next request. */
    override addRequest(request: ClientRequest, options: object): void {
      this.#dropIdleSince(Date.now() - MAX_IDLE_MS);
      super.addRequest(request, options);
    }

    /** The newest idle socket is reused first. If it has gone bad, the others probably have too. */
    override reuseSocket(socket: Duplex, request: ClientRequest): void {
      request.once("error", () => this.#dropIdleSince(Date.now()));
      super.reuseSocket(socket, request);
    }

    #dropIdleSince(time: number): void {
      const idle = Object.values(this.freeSockets).flatMap((sockets) => sockets ?? []);
      for (const socket of idle) if ((this.#idleSince.get(socket) ?? 0) <= time) socket.destroy();
    }
  }
  return new Agent({ keepAlive: true, maxSockets: MAX_SOCKETS });
}

/** The agents of one AWS client. It uses the plain one only where its endpoint is set to an `http:` URL. */
export const createAgents = () => ({ httpAgent: createAgent(HttpAgent), httpsAgent: createAgent(HttpsAgent) });
