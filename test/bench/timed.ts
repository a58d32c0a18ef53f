// The sections that time real processes.
import { setTimeout } from "node:timers/promises";
import { type Findings, figure, results, table } from "./report.ts";
import { type Rig, SETTLE_MS, startRig } from "./rig.ts";
import { byCallers, median } from "./workload.ts";

const REPEATS = 3;
const TASKS = 1000;
const LATENCY_TURNS = 5;
const SAMPLES_A_TURN = 40;
/** Temporal is slower for its first tasks after a pause, and the pause is the benchmark's doing. */
const UNCOUNTED_A_TURN = 40;
const LATENCY_SETTLE_MS = 50;

interface Timings {
  /** Tasks a second. */
  batched?: number;
  callers: number;
  latencyMs: number;
  requestsPerTask?: number;
}

async function repeated(measure: () => Promise<number>) {
  const values = [];
  while (values.length < REPEATS) {
    values.push(await measure());
    console.error(`  ${figure(values.at(-1))} tasks a second`);
  }
  return median(values);
}

async function throughput({ server, producer: { submit, submitMany }, round }: Rig) {
  const rate = async (count: number, send) => count / ((await round(count, send)) / 1000);
  const singly = (inputs) => byCallers(inputs, submit);
  await round(TASKS / 2, singly);
  const callers = await repeated(() => rate(TASKS, singly));
  const before = await server.requests?.();
  const batched = submitMany && (await repeated(() => rate(2 * TASKS, submitMany)));
  await setTimeout(SETTLE_MS);
  const requestsPerTask = server.requests && ((await server.requests()) - before) / (REPEATS * 2 * TASKS);
  return { batched, callers, requestsPerTask };
}

/** The systems take turns, since a machine's speed drifts by more than they differ. */
async function latency(rigs: Rig[]): Promise<number[]> {
  const samples = rigs.map((): number[] => []);
  for (let turn = 0; turn < LATENCY_TURNS; turn++) {
    for (const [at, { producer, round }] of rigs.entries()) {
      const one = () => round(1, ([input]) => producer.submit(input), LATENCY_SETTLE_MS);
      for (let sample = 0; sample < UNCOUNTED_A_TURN; sample++) await one();
      for (let sample = 0; sample < SAMPLES_A_TURN; sample++) samples[at].push(await one());
    }
  }
  return samples.map(median);
}

/** Times each system's throughput in the order given, and then the latencies of all. */
async function time(names: string[], awsLatencies = false): Promise<Timings[]> {
  const rigs: Rig[] = [];
  try {
    const rates = [];
    for (const name of names) {
      console.error(`Timing ${name}`);
      rigs.push(await startRig(name, awsLatencies));
      rates.push(await throughput(rigs.at(-1)));
    }
    console.error("Timing single tasks");
    return (await latency(rigs)).map((latencyMs, at) => ({ ...rates[at], latencyMs }));
  } finally {
    await Promise.all(rigs.map((rig) => rig.stop()));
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
  const [ours] = await time(["taskberth"]);
  return { tables: [timings({ Taskberth: ours })] };
}

export async function latencies(): Promise<Findings> {
  const [ours, sqs] = await time(["taskberth", "sqs"], true);
  return { tables: [timings({ Taskberth: ours, "plain SQS": sqs })] };
}

export async function peers(): Promise<Findings> {
  // Temporal comes last, since its server is not quite idle between rounds.
  const [ours, bullmq, sqs, temporal] = await time(["taskberth", "bullmq", "sqs", "temporal"]);
  const all = { Taskberth: ours, Temporal: temporal, BullMQ: bullmq, "plain SQS": sqs };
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
