// Webhooks that honour Retry-After for three days, played in seconds on the local clock: npx tsx examples/webhook.ts
// In your own project, import from "taskberth/local" and "taskberth".
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { startLocal } from "../infra/local/index.ts";
import { Client, type Context, Worker } from "../sdk/index.ts";

/** Retry-After holds a number of seconds or a date. Without a usable one, the task's own backoff applies. */
function waitAskedBy({ headers }: Response): number | undefined {
  const value = headers.get("retry-after") ?? "";
  const ms = /^\d+$/.test(value) ? Number(value) * 1000 : Date.parse(value) - Date.now();
  return ms > 0 ? ms : undefined;
}

const activities = {
  async deliver({ url, event }: { url: string; event: object }, ctx: Context) {
    // A handler runs at least once, so the receiver is given a key by which to know a repeat.
    const headers = { "content-type": "application/json", "idempotency-key": ctx.taskId };
    const response = await fetch(url, { method: "POST", headers, body: JSON.stringify(event), signal: ctx.signal });
    await response.body?.cancel();
    if (response.ok) return response.status;
    const message = `The receiver answered ${response.status}.`;
    if (response.status !== 429 && response.status < 500) return ctx.reject(message);
    return ctx.retry({ after: waitAskedBy(response), error: new Error(message) });
  },
};

// Both receivers ask for ten hours of peace. One is back for the third request, and the other never is.
const requests = new Map<string | undefined, number>();
const receivers = createServer(({ url }, response) => {
  const count = (requests.get(url) ?? 0) + 1;
  requests.set(url, count);
  if (url === "/recovers" && count === 3) response.writeHead(204).end();
  else response.writeHead(503, { "retry-after": String(10 * 60 * 60) }).end();
});
await once(receivers.listen(0, "127.0.0.1"), "listening");
const { port } = receivers.address() as AddressInfo;

const local = await startLocal();
const client = new Client<typeof activities>({ endpoint: local.endpoint });
const worker = new Worker({ endpoint: local.endpoint, queues: ["webhooks"], activities, logger: false });
await worker.start();

for (const receiver of ["recovers", "stays-down"]) {
  await client.submit({
    id: receiver,
    queue: "webhooks",
    activity: "deliver",
    input: { url: `http://127.0.0.1:${port}/${receiver}`, event: { type: "order.paid" } },
    tags: { order: "A-17" },
    timeout: "30s",
    retry: { for: "3d", maxDelay: "1h" },
  });
}
await local.advance("3d");

const tasks = client.tasks.list({ tags: { order: "A-17" }, order: "oldest" });
for await (const { id, state, attempt, createdAt, finishedAt = createdAt } of tasks) {
  const hours = Math.round((Date.parse(finishedAt) - Date.parse(createdAt)) / 3_600_000);
  console.log(`${id}: ${state} at attempt ${attempt}, after ${hours} hours`);
}

await worker.stop();
await client.close();
await local.stop();
receivers.close();
