// What `npm start` runs: a local deployment, three worker processes, and two tasks.
import { type ChildProcess, fork } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { setTimeout } from "node:timers/promises";
import { styleText } from "node:util";
import { startLocal } from "../../infra/local/index.ts";
import { Client } from "../../sdk/index.ts";

const READING_PAUSE_MS = process.stdout.isTTY ? 1500 : 0;
const PATIENCE_MS = 60_000;

const say = (text: string) => console.log(`   ${text}`);

async function chapter(title: string) {
  await setTimeout(READING_PAUSE_MS);
  console.log(`\n${process.stdout.isTTY ? styleText("bold", title) : title}`);
}

async function waitFor<Value>(look: () => Promise<Value>, wanted: (value: Value) => boolean): Promise<Value> {
  for (const deadline = Date.now() + PATIENCE_MS; ; await setTimeout(100)) {
    const value = await look();
    if (wanted(value)) return value;
    if (Date.now() > deadline) throw new Error(`The demo is stuck at ${JSON.stringify(value)}`);
  }
}

const local = await startLocal({ config: { workerLease: "2s", queues: [{ name: "media" }] } });
const client = new Client({ endpoint: local.endpoint });
const workers: ChildProcess[] = [];

function startWorker(name: string, activity: string) {
  const env = {
    ...process.env,
    TASKBERTH_ENDPOINT: local.endpoint,
    AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED: "true",
  };
  const worker = fork(new URL("worker.ts", import.meta.url), [name, activity], { env, silent: true });
  if (worker.stdout) createInterface(worker.stdout).on("line", (line) => say(`  ${line}`));
  worker.stderr?.pipe(process.stderr);
  workers.push(worker);
  say(`Started ${name} (process ${worker.pid}), which can ${activity}.`);
  return worker;
}

async function showReason(id: string, expected: string) {
  const { state, reason, census } = await waitFor(
    () => client.task(id).describe(),
    (task) => task.reason === expected,
  );
  say(`"${id}" is ${state}: ${reason}`);
  say(`Workers in the pool: ${census?.workersInPool}. Able to render: ${census?.compatibleWorkers}.`);
}

async function story() {
  console.log(`Taskberth is running at ${local.endpoint}: its real Lambda handlers, on local DynamoDB and SQS.`);
  const render = (scene: string, frames: number) =>
    client.submit({ id: scene, queue: "media", activity: "render", input: { scene, frames } });

  await chapter("1. A task with no worker is parked, and says why.");
  const intro = await render("intro", 2);
  await showReason(intro.id, "NO_LIVE_POLLERS");

  await chapter("2. The wrong worker joins, and the reason changes.");
  startWorker("worker-a", "thumbnail");
  await showReason(intro.id, "POLLERS_INCOMPATIBLE");

  await chapter("3. The right worker joins, and takes the task at once.");
  const doomed = startWorker("worker-b", "render");
  say(`Result: ${await intro.result({ timeout: PATIENCE_MS })}`);

  await chapter("4. A worker is killed in mid-task, and another carries on from its last progress.");
  const finale = await render("finale", 6);
  await waitFor(
    () => finale.describe(),
    ({ progress }) => Number(progress) >= 2,
  );
  doomed.kill("SIGKILL");
  say("Killed worker-b with SIGKILL. Its lease is 2 s here, and it is expired after two.");
  startWorker("worker-c", "render");
  say(`Result: ${await finale.result({ timeout: PATIENCE_MS })}`);
  const { attempt, workerLosses } = await finale.describe();
  say(`Workers lost: ${workerLosses}. Attempts used: ${attempt}.`);

  await chapter("The events, as they went to the bus:");
  for await (const { time, type, detail } of client.events.list()) {
    say(`${time.slice(11, 19)}  ${type}  ${type === "DispatchParked" ? detail.reason : ""}`.trimEnd());
  }
  console.log("\nTo try it yourself: npm run taskberth -- dev");
}

async function cleanUp() {
  const alive = workers.filter(({ exitCode, signalCode }) => exitCode === null && signalCode === null);
  await Promise.all(alive.map((worker) => worker.kill() && once(worker, "exit")));
  await client.close();
  await local.stop();
}

const interrupted = once(process, "SIGINT").then(() => 130);
process.exit(await Promise.race([story().then(() => 0), interrupted]).finally(cleanUp));
