// A ledger posted in parallel, whose checkpoint stops at a bad entry: npx tsx examples/sequence.ts
// In your own project, import from "taskberth/local" and "taskberth".
import { setTimeout } from "node:timers/promises";
import { startLocal } from "../infra/local/index.ts";
import { Client, type Context, Worker } from "../sdk/index.ts";

const activities = {
  post: async (entry: { amount: number }, ctx: Context) =>
    entry.amount < 0 ? ctx.reject(`entry ${ctx.index} is negative`) : "posted",
};

const local = await startLocal();
const client = new Client<typeof activities>({ endpoint: local.endpoint });
const worker = new Worker({ endpoint: local.endpoint, queues: ["ledger"], activities, logger: false });
await worker.start();

async function reportWhenIdle(): Promise<void> {
  let ledger = await client.sequences.describe("ledger");
  while (ledger.running > 0) {
    await setTimeout(50);
    ledger = await client.sequences.describe("ledger");
  }
  console.log(`head ${ledger.head}, checkpoint ${ledger.checkpoint}, blocked at ${ledger.blockedAt ?? "nothing"}`);
}

await client.sequences.create({ name: "ledger", queue: "ledger", activity: "post", concurrency: 3 });
const entries = [10, 20, 30, -1, 50, 60].map((amount) => ({ amount }));
await client.sequences.append("ledger", entries, { expectedHead: 0 });
await reportWhenIdle();

await client.sequences.skip("ledger", 4);
await reportWhenIdle();

await worker.stop();
await client.close();
await local.stop();
