// The sections that time real processes: a server, two workers, and this one as the producer.
import { EventEmitter, once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { launch } from "../support/processes.ts";
import { type Findings, figure, results, table } from "./report.ts";
import { load } from "./systems/system.ts";
import { byCallers, input, median, monotonicMs, times, WORKERS } from "./workload.ts";

const REPEATS = 3;
const TASKS = 1000;
const LATENCY_SAMPLES = 60;
/** Lets the reports of one round finish before the next is timed. */
const SETTLE_MS = 300;
const PATIENCE_MS = 120_000;

interface Timings {
  /** Tasks a second. */
  batched?: number;
  callers: number;
  latencyMs: number;
  requestsPerTask?: number;
}

async function time(name: string, awsLatencies = false): Promise<Timings> {
  console.error(`Timing ${name}`);
  const system = await load(name);
  const folder = mkdtempSync(join(tmpdir(), "taskberth-bench-"));
  const server = await system.serve(folder, awsLatencies);
  const { address } = server;
  const workers = times(WORKERS, () =>
    launch(new URL("worker-process.ts", import.meta.url), { system: name, address }),
  );
  const waits: number[] = [];
  const news = new EventEmitter();
  for (const { child } of workers) {
    child.on("message", (message: { waits?: number[] }) => news.emit("ran", waits.push(...(message.waits ?? []))));
  }

  /** Gives the tasks a second, from the first submit to the start of the last handler. */
  async function round(
    count: number,
    send: (inputs: ReturnType<typeof input>[]) => Promise<unknown>,
    settleMs = SETTLE_MS,
  ) {
    await setTimeout(settleMs);
    waits.length = 0;
    const began = monotonicMs();
    await send(times(count, () => input(began)));
    const signal = AbortSignal.timeout(PATIENCE_MS);
    while (waits.length < count) {
      await once(news, "ran", { signal }).catch(() => {
        throw new Error(`${name} started only ${waits.length} of ${count} tasks in ${PATIENCE_MS / 1000} s.`);
      });
    }
    const perSecond = count / (Math.max(...waits) / 1000);
    if (count > 1) console.error(`  ${count} tasks: ${figure(perSecond)} a second`);
    return perSecond;
  }

  async function repeated(count: number, measure: () => Promise<number>) {
    const values = [];
    while (values.length < count) values.push(await measure());
    return median(values);
  }

  try {
    await Promise.all(workers.map(({ ready }) => ready));
    const { submit, submitMany, close } = await system.produce(address);
    const singly = (inputs) => byCallers(inputs, submit);
    await round(TASKS / 2, singly);
    const callers = await repeated(REPEATS, () => round(TASKS, singly));
    const before = await server.requests?.();
    const batched = submitMany && (await repeated(REPEATS, () => round(2 * TASKS, submitMany)));
    await setTimeout(SETTLE_MS);
    const requestsPerTask = server.requests && ((await server.requests()) - before) / (REPEATS * 2 * TASKS);
    const latencyMs = await repeated(LATENCY_SAMPLES, async () => 1000 / (await round(1, singly, 50)));
    await close();
    return { batched, callers, latencyMs, requestsPerTask };
  } finally {
    await Promise.all(workers.map((worker) => worker.kill()));
    await server.stop();
    rmSync(folder, { recursive: true, force: true });
  }
}

const timings = (all: Record<string, Timings>) =>
  table(
    [
      "system",
      "tasks a second, in batches",
      "tasks a second, 32 callers",
      "submit to start, ms",
      "requests a task, in batches",
    ],
    Object.entries(all).map(([name, { batched, callers, latencyMs, requestsPerTask }]) => [
      name,
      batched ? figure(batched) : "no batch call",
      figure(callers),
      figure(latencyMs),
      requestsPerTask ? figure(requestsPerTask) : "",
    ]),
  );

/** Taskberth alone, for work on its speed. */
export async function local(): Promise<Findings> {
  return { tables: [timings({ Taskberth: await time("taskberth") })] };
}

export async function latencies(): Promise<Findings> {
  return { tables: [timings({ Taskberth: await time("taskberth", true), "plain SQS": await time("sqs", true) })] };
}

export async function peers(): Promise<Findings> {
  const [ours, temporal] = [await time("taskberth"), await time("temporal")];
  const all = { Taskberth: ours, Temporal: temporal, BullMQ: await time("bullmq"), "plain SQS": await time("sqs") };
  const row = (measure: string, value: number, target: string, met: (value: number) => boolean) => ({
    measure: `${measure}, beside Temporal`,
    result: `${value.toFixed(2)} times`,
    target,
    met: met(value),
  });
  const rows = [
    row("throughput with `submitMany`", ours.batched / temporal.callers, "at least 3 times", (value) => value >= 3),
    row("throughput with 32 callers", ours.callers / temporal.callers, "ahead", (value) => value > 1),
    row("time from submit to start", ours.latencyMs / temporal.latencyMs, "no slower", (value) => value <= 1),
  ];
  return { tables: [timings(all), results(rows)] };
}
