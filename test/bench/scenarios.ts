// Workloads in the simulated world, where calls take AWS's typical latencies and every count repeats exactly.
import type { Duration } from "../../shared/protocol/duration.ts";
import { DYNAMODB_LIMITS } from "../support/world/capacity.ts";
import { type Call, simulate, type World } from "../support/world/index.ts";
import { Meter, type Usage } from "./meter.ts";
import { accepted, input, QUEUE, SLOTS, times, WORKERS } from "./workload.ts";

const request = () => ({ queue: QUEUE, activity: "noop", input: input() });

export const inWorld = <T>(body: (world: World) => Promise<T>, partitions = 1) =>
  simulate({ config: { queues: [{ name: QUEUE, partitions }] } }, body);

/** How many tasks a second would fill a DynamoDB partition that bears `usage` for `tasks` of them. */
export const ceiling = (usage: Partial<Usage>, tasks: number) =>
  Math.min(...Object.entries(DYNAMODB_LIMITS.key).map(([what, limit]) => (limit * tasks) / (usage[what] ?? 0)));

function startWorkers(world: World, count: number, noop = async () => {}) {
  return Promise.all(times(count, () => world.worker({ queues: [QUEUE], concurrency: SLOTS, activities: { noop } })));
}

async function submitMany(world: World, tasks: number) {
  return accepted(await world.client({ role: "producer" }).submitMany(times(tasks, request)));
}

/** Waits until `tasks` have started and the short ones are reported. Throws if any ran twice. */
export async function allRun(world: World, tasks: number) {
  await world.until(() => world.runs.length >= tasks, { within: "1h" });
  await world.sleep("2s");
  const ran = new Set(world.runs.map(({ taskId }) => taskId)).size;
  if (ran !== tasks || world.runs.length !== tasks) throw new Error(`${world.runs.length} runs of ${tasks} tasks.`);
}

export interface BacklogOptions {
  tasks: number;
  workers?: number;
  /** Otherwise the workers start once every task is parked. */
  workersFirst?: boolean;
  /** Handlers take a random time up to this, so that they do not finish in step. */
  handlerMs?: number;
  fetchResults?: boolean;
}

/** `submitMany`, until every task has been reported. */
export function throughBacklog({ tasks, workers = WORKERS, ...options }: BacklogOptions) {
  return inWorld(async (world) => {
    const { handlerMs } = options;
    const dice = world.dice("handlers");
    const start = () =>
      startWorkers(world, workers, handlerMs ? () => world.sleep(dice.between(0, handlerMs)) : undefined);
    if (options.workersFirst) await start();
    const meter = new Meter(world);
    const handles = await submitMany(world, tasks);
    if (!options.workersFirst) await start();
    await allRun(world, tasks);
    if (options.fetchResults) await Promise.all(handles.map((task) => task.result()));
    return { tasks, ledger: meter.stop() };
  });
}

/** The most calls of which each was sent after the one before was answered. */
function inSeries(calls: Call[]): number {
  let [count, free] = [0, 0];
  for (const { sentAt, answeredAt } of calls.toSorted((a, b) => a.answeredAt - b.answeredAt)) {
    if (sentAt >= free) [count, free] = [count + 1, answeredAt];
  }
  return count;
}

/** One `submit` at a time to idle workers, about five a second. */
export function bySyncMatch(tasks: number) {
  return inWorld(async (world) => {
    await startWorkers(world, WORKERS);
    const client = world.client({ role: "producer" });
    async function one() {
      const [from, sentAt, runs] = [world.calls.length, world.now, world.runs.length];
      await client.submit(request());
      const { startedAt } = await world.until(() => world.runs[runs]);
      await world.sleep(150);
      const before = world.calls.slice(from).filter((call) => call.role === "submit" && call.arrivedAt < startedAt);
      return { series: 1 + inSeries(before), latencyMs: startedAt - sentAt };
    }
    await one();
    const meter = new Meter(world);
    const samples = [];
    while (samples.length < tasks) samples.push(await one());
    return { tasks, ledger: meter.stop(), samples };
  });
}

/** A stretch in which nothing is submitted or run, after ten minutes to settle. */
export function atRest({ workers = 0, parked = 0, span = "1h" as Duration }) {
  return inWorld(async (world) => {
    await startWorkers(world, workers);
    if (parked > 0) await submitMany(world, parked);
    await world.sleep("10m");
    const [meter, began] = [new Meter(world), world.now];
    await world.sleep(span);
    const emitted = world.metrics.filter(({ at }) => at >= began);
    const metrics = new Set(emitted.map(({ name, dimensions }) => JSON.stringify([name, dimensions]))).size;
    return { ledger: meter.stop(), metrics };
  });
}
