// One task, end to end, on this machine: npx tsx examples/quickstart.ts
// In your own project, import from "taskberth/local" and "taskberth".
import { startLocal } from "../infra/local/index.ts";
import { Client, Worker } from "../sdk/index.ts";

const activities = {
  greet: async (input: { name: string }) => `Hello, ${input.name}!`,
};

const local = await startLocal();
const client = new Client<typeof activities>({ endpoint: local.endpoint });

// Nobody serves the queue yet, so the task waits, and says why.
const task = await client.submit({ queue: "greetings", activity: "greet", input: { name: "Ada" } });
const { state, reason } = await task.describe();
console.log(`${state}: ${reason}`);

const worker = new Worker({ endpoint: local.endpoint, queues: ["greetings"], activities });
await worker.start();
console.log(`result: ${await task.result()}`);

await worker.stop();
await client.close();
await local.stop();
