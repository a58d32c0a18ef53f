// `npm run soak -- [TASKS]`: real processes, killed at random. Workers are killed throughout. The runtime is killed
// during the first half only, and one worker never, so that their memory can be watched over the second half.
import assert from "node:assert/strict";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { SQS } from "@aws-sdk/client-sqs";
import { awsSettings } from "../../sdk/connection/target.ts";
import { Client } from "../../sdk/index.ts";
import { systemClock } from "../../shared/protocol/clock.ts";
import { MINUTE, SECOND } from "../../shared/protocol/limits.ts";
import { DEFAULT_DEPLOYMENT, inboxPrefix } from "../../shared/protocol/names.ts";
import { launch } from "../support/processes.ts";
import type { Job, RunRecord } from "../support/worker-process.ts";

const TASKS = Number(process.argv[2] ?? 20_000);
const WAVE = 250;
const WAVES_AT_ONCE = 4;
const QUEUE = "soak";
/** Each wave also runs one fork, on a queue of its own. */
const FORK_QUEUE = "soak-forks";
const CHILDREN = 10;
const PATIENCE_MS = 5 * MINUTE;
/** Over the last 8,000 of 20,000 tasks this is about 1 KB a task. */
const HEAP_GROWTH_MIB = 8;
assert(Number.isInteger(TASKS / WAVE) && TASKS > 0, `The number of tasks must be a multiple of ${WAVE}.`);

process.env.AWS_EC2_METADATA_DISABLED = "true";
process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED = "true";
const began = Date.now();
const say = (text: string) =>
  console.log(`${String(Math.round((Date.now() - began) / SECOND)).padStart(4)} s  ${text}`);
const between = (min: number, max: number) => min + Math.floor(Math.random() * (max - min));

const folder = mkdtempSync(join(tmpdir(), "taskberth-soak-"));
const runsFile = join(folder, "runs.jsonl");
process.on("exit", (status) => status && console.error(`The data and the record of runs are kept in ${folder}.`));

const config = { workerLease: "4s", queues: [{ name: QUEUE }, { name: FORK_QUEUE }] };
const startRuntime = (port = 0) =>
  launch<string>(new URL("../support/runtime-process.ts", import.meta.url), {
    dataDir: join(folder, "data"),
    port,
    config,
  });
let runtime = startRuntime();
const endpoint = await runtime.ready;
const startWorker = () =>
  launch(new URL("../support/worker-process.ts", import.meta.url), {
    endpoint,
    queues: [FORK_QUEUE, QUEUE],
    concurrency: 16,
    runsFile,
  });
const survivor = startWorker();
const victims = [startWorker(), startWorker()];
const client = new Client({ endpoint });

const results = new Map<string, RunRecord>();
const kills = { workers: 0, runtime: 0 };
const memory: Record<string, NodeJS.MemoryUsage>[] = [];
let wavesDone = 0;

/** Kills are paced by progress, not by time, so that a slow machine is not killed faster than it can recover. */
async function afterMoreTasks(min: number, max: number) {
  const mark = results.size + between(min, max);
  while (results.size < Math.min(mark, TASKS)) await systemClock.sleep(100);
  await systemClock.sleep(between(0, SECOND));
}

async function killWorkers() {
  while (results.size < TASKS) {
    const index = between(0, victims.length);
    await Promise.all([victims[index].ready, afterMoreTasks(100, 700)]);
    await victims[index].kill();
    kills.workers++;
    victims[index] = startWorker();
  }
}

async function killRuntime() {
  for (;;) {
    await afterMoreTasks(200, 1500);
    if (results.size >= TASKS / 2) return;
    await runtime.kill();
    kills.runtime++;
    runtime = startRuntime(Number(new URL(endpoint).port));
    await runtime.ready;
  }
}

function request(index: number) {
  const input: Job = { takesMs: between(0, 40), failsOnce: index % 50 === 0 };
  const delay = index % 20 === 1 ? between(100, 2000) : undefined;
  return { id: `task-${index}`, queue: QUEUE, activity: "job", input, delay, maxWorkerLosses: 1000 };
}

/** A task is sent again only if its submit failed: once accepted, it must finish with no help. */
async function runWave(first: number) {
  const requests = Array.from({ length: WAVE }, (_, offset) => request(first + offset));
  const parts = Array.from({ length: CHILDREN }, (_, offset) => first + offset);
  // The join reads from the runtime, and fails an attempt if that is down for long.
  const patient = { maxWorkerLosses: 1000, retry: { maxAttempts: 20 } };
  const fork = { id: `fork-${first}`, queue: FORK_QUEUE, activity: "split", input: parts, ...patient };
  for (let left = [fork, ...requests]; left.length > 0; ) {
    const answers = await client.submitMany(left);
    for (const answer of answers) if (!answer.ok && !answer.error.retryable) throw answer.error;
    left = left.filter((_, index) => !answers[index].ok);
  }
  await Promise.all(
    requests.map(async ({ id }) =>
      results.set(id, (await client.task(id).result({ timeout: PATIENCE_MS })) as RunRecord),
    ),
  );
  assert.deepEqual(await client.task(fork.id).result({ timeout: PATIENCE_MS }), parts);
  const done = ++wavesDone * WAVE;
  if (done % 1000 === 0) say(`${done} done; killed ${kills.workers} workers, and the runtime ${kills.runtime} times`);
  if (done >= 0.6 * TASKS) memory.push({ runtime: await runtime.ask("memory"), worker: await survivor.ask("memory") });
}

async function checkOutcomes() {
  assert.equal(results.size, TASKS);
  const lines = readFileSync(runsFile, "utf8").trimEnd().split("\n");
  const started = new Map<string, number>();
  for (const { taskId, run, pid } of lines.map((line): RunRecord => JSON.parse(line))) {
    assert(!started.has(`${taskId} ${run}`), `Run ${run} of ${taskId} was started twice.`);
    assert(run <= results.get(taskId).run, `${taskId} ran again after the run that gave its result.`);
    started.set(`${taskId} ${run}`, pid);
  }
  const stored = new Set<string>();
  for await (const { id, state, result } of client.tasks.list({ queue: QUEUE })) {
    const first = results.get(id);
    assert.deepEqual({ id, state, result }, { id, state: "completed", result: first }, `${id} has two outcomes.`);
    assert.equal(started.get(`${id} ${first.run}`), first.pid, `The result of ${id} comes from no recorded run.`);
    stored.add(id);
  }
  assert.equal(stored.size, TASKS, "Some tasks are missing from the listing.");
  say(`${TASKS} tasks have one outcome each, from ${lines.length} runs`);
}

async function checkNothingIsLeft() {
  await Promise.all(victims.map((victim) => victim.kill()));
  const sqs = new SQS(awsSettings({ deployment: DEFAULT_DEPLOYMENT, endpoint }, {}));
  for (const deadline = Date.now() + PATIENCE_MS; ; await systemClock.sleep(500)) {
    const { workers, backlog } = await client.queues.describe(QUEUE);
    const { QueueUrls = [] } = await sqs.listQueues({ QueueNamePrefix: inboxPrefix(DEFAULT_DEPLOYMENT) });
    const left = JSON.stringify({
      slots: workers.map(({ slotsInUse }) => slotsInUse),
      backlog: backlog.size,
      inboxes: QueueUrls.length,
    });
    if (left === JSON.stringify({ slots: [0], backlog: 0, inboxes: 1 }))
      return say("one idle worker and its inbox remain");
    assert(Date.now() < deadline, `Left over: ${left}`);
  }
}

function checkMemory() {
  for (const name of ["runtime", "worker"]) {
    // The least of a few samples leaves out the work that happened to be under way.
    const mib = (samples: typeof memory, kind: string) => Math.min(...samples.map((one) => one[name][kind])) / 2 ** 20;
    const [heap, rss] = ["heapUsed", "rss"].map((kind) =>
      [memory.slice(0, 4), memory.slice(-4)].map((some) => mib(some, kind)),
    );
    const span = (pair: number[]) => `${pair.map((value) => value.toFixed(1)).join(" to ")} MiB`;
    say(`${name}, over the last 40% of the tasks: heap ${span(heap)}, resident ${span(rss)}`);
    assert(heap[1] - heap[0] <= HEAP_GROWTH_MIB, `The ${name}'s heap grew by more than ${HEAP_GROWTH_MIB} MiB.`);
  }
}

async function runWaves() {
  const waves = Array.from({ length: TASKS / WAVE }, (_, index) => index * WAVE).values();
  await Promise.all(
    Array.from({ length: WAVES_AT_ONCE }, async () => {
      for (const first of waves) await runWave(first);
    }),
  );
}

await Promise.all([runWaves(), killWorkers(), killRuntime()]);
await checkOutcomes();
await checkNothingIsLeft();
checkMemory();
await client.close();
await survivor.kill();
await runtime.kill();
rmSync(folder, { recursive: true });
say(`passed, with ${kills.workers} workers killed, and the runtime ${kills.runtime} times`);
