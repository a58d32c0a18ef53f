// A user's program on the last release's SDK. It starts two workers, and leaves a task in each state that waits, a full
// group and a fork that is partly done.
import { setTimeout } from "node:timers/promises";
import { pathToFileURL } from "node:url";
import { launched } from "../support/processes.ts";

let finish = () => {};
const finished = new Promise<void>((resolve) => {
  finish = resolve;
});
const runs: string[] = [];
const inGroup = { now: 0, most: 0 };

const { checkout, deployment, group, members } = launched<{
  checkout: string;
  deployment: string;
  group: { key: string; concurrency: number };
  members: string[];
}>({
  runs: () => runs,
  mostInGroup: () => inGroup.most,
  finish() {
    finish();
    return true;
  },
});
const { Client, Worker } = await import(pathToFileURL(`${checkout}/sdk/index.ts`).href);

const activities = {
  async echo(input, { taskId }) {
    runs.push(taskId);
    await finished;
    return input;
  },
  async member(input, ctx) {
    inGroup.most = Math.max(inGroup.most, ++inGroup.now);
    await activities.echo(input, ctx);
    inGroup.now--;
    return input;
  },
  split(parts: string[], ctx) {
    runs.push("split");
    const children = parts.map((input) => ({ activity: "part", input }));
    return ctx.fork(children, { concurrency: 2, join: { activity: "join" } });
  },
  async part(input: string) {
    runs.push(input);
    if (input !== "early") await finished;
    return input;
  },
  async join(_input, ctx) {
    runs.push("join");
    const results = [];
    for await (const { result } of ctx.children()) results.push(result);
    return results;
  },
};
const workers = [
  new Worker({ deployment, queues: ["render"], concurrency: 1, logger: false, activities }),
  // This one has slots to spare, so that only the group and the fork hold their tasks back.
  new Worker({ deployment, queues: ["bulk"], concurrency: 30, logger: false, activities }),
];
for (const worker of workers) await worker.start();

const client = new Client({ deployment });
const submit = (id: string, options = {}) =>
  client.submit({ id, queue: "render", activity: "echo", input: id.repeat(100), ...options });
async function untilRun(names: string[]) {
  while (!names.every((name) => runs.includes(name))) await setTimeout(50);
}

for (const id of members) await submit(id, { queue: "bulk", activity: "member", group });
const job = await submit("job", { queue: "bulk", activity: "split", input: ["early", "left", "right", "unborn"] });
const running = await submit("running");
await untilRun([...members.slice(0, group.concurrency), "right", "running"]);
const tasks = [
  running,
  job,
  await submit("behind"),
  await submit("unserved", { queue: "encode" }),
  await submit("delayed", { delay: "1m" }),
  await submit("tomorrow", { delay: "1d" }),
];
const descriptions = await Promise.all(tasks.map((task) => task.describe()));
process.send?.({ ready: { workers: workers.map(({ id }) => id), states: descriptions.map(({ state }) => state) } });
