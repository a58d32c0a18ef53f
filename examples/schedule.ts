// A nightly report, run once by hand: npx tsx examples/schedule.ts
// In your own project, import from "taskberth/local" and "taskberth".
import { startLocal } from "../infra/local/index.ts";
import { Client, type Context, Worker } from "../sdk/index.ts";

const activities = {
  // Report on `ctx.scheduledTime`, not on the clock: a run may start late, or be a retry.
  report: async (input: { team: string }, ctx: Context) => ({ team: input.team, upTo: ctx.scheduledTime }),
};

const local = await startLocal();
const client = new Client<typeof activities>({ endpoint: local.endpoint });
const worker = new Worker({ endpoint: local.endpoint, queues: ["reports"], activities });
await worker.start();

const { next } = await client.schedules.put({
  name: "nightly",
  cron: "30 2 * * mon-fri",
  timeZone: "Europe/Riga",
  queue: "reports",
  activity: "report",
  input: { team: "billing" },
  overlap: "skip",
});
console.log(`next: ${next.join(" ")}`);

const run = await client.schedules.trigger("nightly");
console.log(`triggered: ${JSON.stringify(await run.result())}`);

await worker.stop();
await client.close();
await local.stop();
