import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import type { Health } from "../../sdk/index.ts";
import { Failure } from "../output/failure.ts";

/** Answers a request for any path with the worker's health: 200 while it is well, and otherwise 503. */
export async function serveHealth(health: () => Health, port: number, host = "127.0.0.1") {
  const server = createServer((_request, response) => {
    const answer = health();
    response.writeHead(answer.ok ? 200 : 503, { "content-type": "application/json", "cache-control": "no-store" });
    response.end(JSON.stringify(answer));
  });
  await once(server.listen(port, host), "listening").catch((error: Error) => {
    const message = `The health check cannot listen (${error.message}). Check --health-port and --health-host.`;
    throw new Failure({ code: "UNAVAILABLE", message });
  });
  const bound = server.address() as AddressInfo;
  return {
    url: `http://${bound.family === "IPv6" ? `[${bound.address}]` : bound.address}:${bound.port}`,
    stop: () => server.close().closeAllConnections(),
  };
}
