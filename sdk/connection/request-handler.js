// @ts-check
// This is JavaScript because the heartbeat thread imports it too.
import { HttpsProxyAgent } from "https-proxy-agent";

/** The AWS SDK's own figure for a direct connection. */
const MAX_SOCKETS = 50;

/** The handler's only entry says that requests are waiting for a socket, which is how a burst is meant to go. */
const logger = { debug() {}, info() {}, warn() {}, error() {} };

/**
 * The `requestHandler` setting of one AWS client.
 *
 * @param {string | undefined} proxy
 * @param {AbortSignal} [closed] Ends the tunnels that the proxy has not yet answered, which the agent would leave open.
 */
export function requestHandler(proxy, closed) {
  if (proxy === undefined) return { logger };
  const agent = new HttpsProxyAgent(proxy, { keepAlive: true, maxSockets: MAX_SOCKETS, signal: closed });
  return { logger, httpAgent: agent, httpsAgent: agent };
}
