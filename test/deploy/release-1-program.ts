// A user's program on release 1's SDK: it starts a worker, and leaves a task in each state that waits.
import { setTimeout } from "node:timers/promises";
import { pathToFileURL } from "node:url";
import { launched } from "../support/processes.ts";

let finish = () => {};
const finished = new Promise<void>((resolve) => {
  finish = resolve;
});
const runs: string[] = [];

const { checkout, deployment } = launched<{ checkout: string; deployment: string }>({
  runs: () => runs,
  finish() {
    finish();
    return true;
  },
});
const { Client, Worker } = await import(pathToFileURL(`${checkout}/sdk/index.ts`).href);

const worker = new Worker({
  deployment,
  queues: ["render"],
  concurrency: 1,
  logger: false,
  activities: {
    async echo(input, { taskId }) {
      runs.push(taskId);
      await finished;
      return input;
    },
  },
});
await worker.start();

const client = new Client({ deployment });
const submit = (id: string, options = {}) =>
  client.submit({ id, queue: "render", activity: "echo", input: id.repeat(100), ...options });
const running = await submit("running");
while (runs.length === 0) await setTimeout(50);
const tasks = [
  running,
  await submit("behind"),
  await submit("unserved", { queue: "encode" }),
  await submit("delayed", { delay: "1m" }),
  await submit("tomorrow", { delay: "1d" }),
];
const descriptions = await Promise.all(tasks.map((task) => task.describe()));
process.send?.({ ready: { worker: worker.id, states: descriptions.map(({ state }) => state) } });
