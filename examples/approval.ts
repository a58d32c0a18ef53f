// Holds a venue while a manager decides, and releases it however that ends badly: npx tsx examples/approval.ts
// In your own project, import from "taskberth/local" and "taskberth".
import { setTimeout } from "node:timers/promises";
import { startLocal } from "../infra/local/index.ts";
import { Client, type Context, Worker } from "../sdk/index.ts";

// These stand in for two services. The one that gives prices fails every other request.
const held = new Set<string>();
const requests = { reserve: 0, price: 0 };
function reserve(venue: string): void {
  requests.reserve += 1;
  held.add(venue);
}
function askPrice(): number {
  requests.price += 1;
  if (requests.price % 2 === 1) throw new Error("503 Service Unavailable");
  return 900;
}

const activities = {
  // This runs from its first line after the failure and after the wait, but no stored step runs again.
  async book(venue: string, ctx: Context) {
    await ctx.step("reserve", () => reserve(venue));
    const price = await ctx.step("price", askPrice);
    const answer = await ctx.step.waitFor<boolean>("manager", { timeout: "7d" });
    if (answer.timedOut) return ctx.reject("Nobody answered in a week.");
    if (!answer.value) return ctx.reject("The price was declined.");
    return `booked for ${price}`;
  },
  // A job may end before it has reserved anything, so this must do no harm then.
  release(venue: string, ctx: Context) {
    held.delete(venue);
    return `as it ${ctx.ended?.state === "failed" ? "failed" : "was cancelled"}: ${ctx.ended?.error.message}`;
  },
};

const local = await startLocal({ config: { queues: [{ name: "venues", taskEvents: true }] } });
const { endpoint } = local;
const client = new Client<typeof activities>({ endpoint });
const worker = new Worker({ endpoint, queues: ["venues"], activities, logger: false });
await worker.start();

/** Submits a booking, and gives its handle once it waits for the manager. */
async function requestBooking(venue: string) {
  const cleanup = { activity: "release", input: venue };
  const job = await client.submit({ queue: "venues", activity: "book", id: venue, input: venue, cleanup });
  for await (const { state } of job.watch()) if (state === "suspended") break;
  return job;
}

/** Says how a booking ended, and on which day of it. */
async function report(venue: string): Promise<void> {
  const job = client.task(venue);
  const result = await job.result().catch(() => undefined);
  const { createdAt, finishedAt = createdAt, cleanup } = await job.describe();
  const day = Math.floor((Date.parse(finishedAt) - Date.parse(createdAt)) / 86_400_000);
  if (cleanup?.id === undefined) return console.log(`${venue}: ${result} on day ${day}`);
  console.log(`${venue}: released on day ${day}, ${await client.task(cleanup.id).result()}`);
}

const approved = await requestBooking("approved");
await local.advance("6d");
await approved.resume(true, { key: "manager" });
await report("approved");

await requestBooking("ignored");
await local.advance("7d");
await report("ignored");

const declined = await requestBooking("declined");
await local.advance("2d");
await declined.resume(false, { key: "manager" });
await report("declined");

const withdrawn = await requestBooking("withdrawn");
await local.advance("3d");
await withdrawn.cancel();
await report("withdrawn");

console.log(`reserved ${requests.reserve} times, asked for a price ${requests.price} times; still held: ${[...held]}`);

// An event is published just after its task has ended.
const endsOfJobs = () => local.taskEvents().filter(({ detail }) => detail.endsJob);
while (endsOfJobs().length < 4) await setTimeout(20);
const endings = endsOfJobs().map(({ type, detail }) => `${detail.root} ${type}`);
console.log(`jobs ended: ${endings.join(", ")}`);

await worker.stop();
await client.close();
await local.stop();
