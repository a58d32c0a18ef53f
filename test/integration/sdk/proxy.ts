import { once } from "node:events";
import { createServer } from "node:http";
import { connect } from "node:net";
import { pipeline } from "node:stream";
import { onTestFinished } from "vitest";

/** A proxy that notes each tunnel asked of it, and leads all of them to the same loopback `endpoint`. */
export async function startProxy(endpoint: string) {
  const tunnels = [];
  const server = createServer().on("connect", (request, socket) => {
    tunnels.push({ to: request.url, authorization: request.headers["proxy-authorization"], socket });
    socket.write("HTTP/1.1 200 Connection established\r\n\r\n");
    pipeline(socket, connect(Number(new URL(endpoint).port), "127.0.0.1"), socket, () => {});
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => {
    server.close();
    for (const { socket } of tunnels) socket.destroy();
  });
  return { url: `http://127.0.0.1:${server.address().port}`, tunnels };
}
