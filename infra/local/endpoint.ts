import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { TaskberthError } from "../../shared/protocol/errors.ts";
import { MINUTE } from "../../shared/protocol/limits.ts";
import { type LocalBucket, objectKeyIn, refuseTransfer } from "./bucket.ts";
import { type Reply, readCall, refusal, replyHeaders, replyText, type Service } from "./calls.ts";

export interface Endpoint {
  url: string;
  close(): Promise<void>;
}

const HOST = "127.0.0.1";
const LOOPBACK_NAME = /^(127\.0\.0\.1|localhost|\[::1\])(:\d+)?$/i;
/** Not Sec-Fetch-Mode, which Node's own `fetch` sends too. */
const BROWSER_HEADERS = ["origin", "referer", "sec-fetch-site", "sec-fetch-dest"];
/** DynamoDB's limit, the largest of the services'. */
const REQUEST_BYTES = 16 * 1024 * 1024;

/** Serves every service on one loopback port. */
export async function listen(port: number, serve: Service, bucket: LocalBucket): Promise<Endpoint> {
  const server = createServer({ keepAliveTimeout: 5 * MINUTE }, (request, response) => {
    const gone = new AbortController();
    response.on("close", () => response.writableEnded || gone.abort());
    const key = isFromPage(request) ? undefined : objectKeyIn(request.url ?? "");
    const isTransfer = key !== undefined && ["PUT", "GET"].includes(request.method ?? "");
    const answered = isTransfer
      ? transfer(key, request, response)
      : answer(request, serve, gone.signal).then((reply) =>
          response.writeHead(reply.status, replyHeaders(reply)).end(replyText(reply)),
        );
    answered.catch(() => response.destroy());
  });

  /** A transfer is announced as a call without its body, so that it can be held up or failed like any other. */
  async function transfer(Key: string, request: IncomingMessage, response: ServerResponse): Promise<void> {
    const action = request.method === "PUT" ? "PutObject" : "GetObject";
    const { status } = await serve({ service: "s3", action, input: { Key }, caller: "outside" });
    if (status >= 300) return refuseTransfer(response, status, "ServiceUnavailable", "The bucket is not being served.");
    await bucket.transfer(Key, request, response);
  }

  await once(server.listen(port, HOST), "listening").catch((cause: NodeJS.ErrnoException) => {
    const why = cause.code === "EADDRINUSE" ? "is already in use" : `cannot be opened (${cause.code})`;
    const message = `Port ${port} on ${HOST} ${why}. Choose another port, or 0 for any free one.`;
    throw new TaskberthError("INVALID_STATE", message, { details: { port }, cause });
  });
  return {
    url: `http://${HOST}:${(server.address() as AddressInfo).port}`,
    async close() {
      const closed = once(server.close(), "close");
      server.closeAllConnections();
      await closed;
    },
  };
}

/** A page can reach loopback directly, or under a name of its own that it points there. */
const isFromPage = ({ headers }: IncomingMessage): boolean =>
  BROWSER_HEADERS.some((name) => name in headers) || !LOOPBACK_NAME.test(headers.host ?? "");

async function answer(request: IncomingMessage, serve: Service, gone: AbortSignal): Promise<Reply> {
  const { headers, method, url: path = "/" } = request;
  if (isFromPage(request)) {
    const message = `The local runtime takes no requests from web pages, and only under the names ${HOST} and localhost.`;
    return refusal("AccessDeniedException", message, 403);
  }
  if (method !== "POST") {
    return refusal("UnknownOperationException", "This is a Taskberth endpoint: give it to the SDK or the CLI.", 405);
  }
  const chunks: Buffer[] = [];
  let bytes = 0;
  request.on("data", (chunk: Buffer) => {
    bytes += chunk.length;
    if (bytes <= REQUEST_BYTES) chunks.push(chunk);
  });
  await once(request, "end");
  if (bytes > REQUEST_BYTES) {
    return refusal("RequestTooLargeException", `The request must be at most ${REQUEST_BYTES} bytes.`, 413);
  }
  const call = readCall({ path, headers, body: Buffer.concat(chunks).toString() }, "outside", gone);
  return "status" in call ? call : serve(call);
}
