// A model's tokens reach a reader as server-sent events, across a broken connection: npx tsx examples/stream.ts
// In your own project, import from "taskberth/local" and "taskberth".
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { setTimeout } from "node:timers/promises";
import { startLocal } from "../infra/local/index.ts";
import { Client, type Context, Worker } from "../sdk/index.ts";
import { relay } from "./stream-relay.ts";

const activities = {
  async answer(text: string, ctx: Context) {
    for (const token of text.split(/(?= )/)) {
      await setTimeout(100);
      await ctx.emit(token);
    }
  },
};

const local = await startLocal();
const client = new Client<typeof activities>({ endpoint: local.endpoint });
const worker = new Worker({ endpoint: local.endpoint, queues: ["model"], activities, logger: false });
await worker.start();
const task = await client.submit({ queue: "model", activity: "answer", input: "Each word comes once, and in order." });

const server = createServer((request, response) => relay(task, request, response));
await once(server.listen(0, "127.0.0.1"), "listening");
const { port } = server.address() as AddressInfo;

/** Reads events, as a browser's EventSource does. */
async function* connect(lastEventId?: string): AsyncIterable<{ id?: string; event?: string; data?: string }> {
  const headers = new Headers(lastEventId ? { "last-event-id": lastEventId } : {});
  const { body } = await fetch(`http://127.0.0.1:${port}/`, { headers });
  let unfinished = "";
  for await (const text of body?.pipeThrough(new TextDecoderStream()) ?? []) {
    const events = (unfinished + text).split("\n\n");
    unfinished = events.pop() ?? "";
    for (const event of events) yield Object.fromEntries(event.split("\n").map((line) => line.split(/: (.*)/s)));
  }
}

// The first connection breaks after three tokens.
const tokens: string[] = [];
let lastEventId: string | undefined;
for await (const { id, data } of connect()) {
  if (data) tokens.push(JSON.parse(data).value);
  lastEventId = id ?? lastEventId;
  if (tokens.length === 3) break;
}
console.log(`before the break: ${tokens.join("")}`);

for await (const { event, data } of connect(lastEventId)) {
  if (event) console.log(`${event}: ${tokens.join("")}`);
  else if (data) tokens.push(JSON.parse(data).value);
}

server.close().closeAllConnections();
await worker.stop();
await client.close();
await local.stop();
