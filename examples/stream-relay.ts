// Relays a job's stream to a browser as server-sent events. examples/stream.ts runs it.
// In your own project, import from "taskberth".
//
//   const events = new EventSource(`/answers/${id}`);
//   events.onmessage = ({ data }) => show(JSON.parse(data)); // { value, restarted }
//   events.addEventListener("completed", () => events.close());
//   events.addEventListener("failed", () => events.close());
import { once } from "node:events";
import type { IncomingMessage, ServerResponse } from "node:http";
import { type Task, TaskberthError } from "../sdk/index.ts";

/** Proxies close a connection that stays silent. */
const KEEP_ALIVE_MS = 15_000;
/** These tell of this server's own client, and say nothing of the job. */
const OWN_TROUBLE = ["ACCESS_DENIED", "NO_CREDENTIALS", "DEPLOYMENT_NOT_FOUND", "INVALID_STATE"];

/**
 * Only the events `completed` and `failed` end the stream. After any other break the browser comes back by itself, and
 * sends the id of the last event that it has, which is that chunk's cursor. Check first that this user may read the task.
 */
export async function relay(task: Task, request: IncomingMessage, response: ServerResponse): Promise<void> {
  const after = request.headers["last-event-id"]?.toString();
  const gone = new AbortController();
  const { signal } = gone;
  response.on("close", () => gone.abort());
  response.writeHead(200, { "content-type": "text/event-stream", "cache-control": "no-store" }).flushHeaders();
  const keepAlive = setInterval(() => response.write(":\n\n"), KEEP_ALIVE_MS);
  try {
    for await (const { value, cursor, restarted } of task.stream({ after, signal })) {
      const hasRoom = response.write(`id: ${cursor}\ndata: ${JSON.stringify({ value, restarted })}\n\n`);
      if (!hasRoom) await once(response, "drain", { signal });
    }
    response.end("event: completed\ndata: {}\n\n");
  } catch (error) {
    if (error instanceof TaskberthError && !OWN_TROUBLE.includes(error.code)) {
      response.end(`event: failed\ndata: ${JSON.stringify({ code: error.code })}\n\n`);
    } else {
      if (!signal.aborted) console.error(`Could not relay ${task.id}: ${error}`);
      response.end();
    }
  } finally {
    clearInterval(keepAlive);
  }
}
