// The sections that time real processes.
import { setTimeout } from "node:timers/promises";
import { atMost, type Findings, figure, ratio, table } from "./report.ts";
import { type Rig, SETTLE_MS, startRig } from "./rig.ts";
import { byCallers, input, median, monotonicMs, times } from "./workload.ts";

const REPEATS = 3;
const TASKS = 1000;
const LATENCY_SAMPLES = 200;
const LATENCY_SETTLE_MS = 50;
const TRIPS = { count: 40, apartMs: 250, shortestMs: 2000, longestMs: 5000 };

interface Timings {
  /** Tasks a second. */
  batched?: number;
  callers: number;
  latencyMs: number;
  tripMs?: number;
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

async function latency({ producer, round }: Rig): Promise<number> {
  const samples = [];
  while (samples.length < LATENCY_SAMPLES) {
    samples.push(await round(1, ([input]) => producer.submit(input), LATENCY_SETTLE_MS));
  }
  return median(samples);
}

/** From a submit until its caller has the result, less the time that the handler takes. */
async function trip({ producer: { finish } }: Rig): Promise<number | undefined> {
  if (!finish) return undefined;
  const { count, apartMs, shortestMs, longestMs } = TRIPS;
  const samples = times(count, async (index) => {
    await setTimeout(index * apartMs);
    const takesMs = Math.round(shortestMs + ((longestMs - shortestMs) * index) / count);
    const sentAt = monotonicMs();
    await finish({ ...input(sentAt), takesMs });
    return monotonicMs() - sentAt - takesMs;
  });
  return median(await Promise.all(samples));
}

async function time(name: string, awsLatencies = false): Promise<Timings> {
  console.error(`Timing ${name}`);
  const rig = await startRig(name, awsLatencies);
  try {
    return { ...(await throughput(rig)), latencyMs: await latency(rig), tripMs: await trip(rig) };
  } finally {
    await rig.stop();
  }
}

const timings = (all: Record<string, Timings>) =>
  table(
    [
      "system",
      "tasks a second, in batches",
      "tasks a second, 32 callers",
      "submit to start, ms",
      "submit to result, ms",
      "requests a task, in batches",
    ],
    Object.entries(all).map(([name, { batched, callers, latencyMs, tripMs, requestsPerTask }]) => [
      name,
      batched ? figure(batched) : "no batch call",
      figure(callers),
      figure(latencyMs),
      tripMs === undefined ? "" : figure(tripMs),
      requestsPerTask ? figure(requestsPerTask) : "",
    ]),
  );

/** Taskberth alone, for work on its speed. */
export async function local(): Promise<Findings> {
  const ours = await time("taskberth");
  return { tables: [timings({ Taskberth: ours })] };
}

export async function latencies(): Promise<Findings> {
  const [ours, sqs] = [await time("taskberth", true), await time("sqs", true)];
  return { tables: [timings({ Taskberth: ours, "plain SQS": sqs })] };
}

export async function python(): Promise<Findings> {
  const [node, python] = [await time("taskberth"), await time("taskberth-python")];
  const rate = python.batched / node.batched;
  const rows = [
    {
      measure: "Python's rate in batches, against Node's",
      result: ratio(rate),
      target: "at least half",
      met: rate >= 0.5,
    },
    atMost("its requests a task, against Node's", python.requestsPerTask / node.requestsPerTask, 1.2, ratio),
  ];
  return { tables: [timings({ "Node workers": node, "Python workers": python }), rows] };
}

export async function peers(): Promise<Findings> {
  const [ours, temporal] = [await time("taskberth"), await time("temporal")];
  const all = { Taskberth: ours, Temporal: temporal, BullMQ: await time("bullmq"), "plain SQS": await time("sqs") };
  const row = (measure: string, value: number, target: string, met: (value: number) => boolean) => ({
    measure: `${measure}, against Temporal`,
    result: ratio(value),
    target,
    met: met(value),
  });
  const rows = [
    row("throughput with `submitMany`", ours.batched / temporal.callers, "at least 3 times", (value) => value >= 3),
    row("throughput with 32 callers", ours.callers / temporal.callers, "ahead", (value) => value > 1),
  ];
  return { tables: [timings(all), rows] };
}
