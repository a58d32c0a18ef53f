// Workloads of many small workers, in the simulated world. Each takes its size, so that a test can run it small.
// They use the public SDK and the world's records only, so they hold for any design of the control plane.
import { itemBytes } from "../../infra/local/dynamodb-limits.ts";
import { LIMITS, MINUTE, SECOND } from "../../shared/protocol/limits.ts";
import { simulate, type World } from "../support/world/index.ts";
import { Meter } from "./meter.ts";
import { allRun, inWorld } from "./scenarios.ts";
import { accepted, input, median, QUEUE, times } from "./workload.ts";

const HANDLER_MS = { shortest: SECOND, longest: MINUTE };
const BUSY_SHARE = 0.8;
/** Workers start at random within this time, so that their heartbeats are not in step. */
const START_SPREAD_MS = 30 * SECOND;
/** A handler that is given this long outlasts every scenario. */
const ENDLESS_MS = 50 * MINUTE;

/** A task whose handler takes `takesMs`. */
const job = (world: World, takesMs: number, options = {}) => ({
  queue: QUEUE,
  activity: "job",
  input: { ...input(world.now), takesMs },
  ...options,
});

function startWorker(world: World, options: { concurrency: number; node?: string; queues?: string[] }) {
  const activities = { job: ({ takesMs }) => world.sleep(takesMs) };
  return world.worker({ queues: [QUEUE], activities, ...options });
}

/** Calls `act` `count` times, each at a random moment of the next `spanMs`. */
function atRandom<T>(world: World, stream: string, count: number, spanMs: number, act: (index: number) => Promise<T>) {
  const dice = world.dice(stream);
  return Promise.all(times(count, (index) => world.sleep(dice.between(0, spanMs - 1)).then(() => act(index))));
}

const startFleet = (world: World, workers: number, optionsOf: (index: number) => { concurrency: number }) =>
  atRandom(world, "starts", workers, START_SPREAD_MS, (index) => startWorker(world, optionsOf(index)));

async function submitAll(world: World, jobs: ReturnType<typeof job>[]) {
  return accepted(await world.client({ role: "producer" }).submitMany(jobs));
}

/** The world keeps every answer, and DynamoDB's would fill the memory in a large fleet. The meter needs none of them. */
export function forgetTableReplies(world: World): void {
  let next = 0;
  world.intercept(() => {
    for (; next < world.calls.length && world.calls[next].sentAt < world.now - SECOND; next++) {
      if (world.calls[next].service === "dynamodb") world.calls[next].reply = undefined;
    }
    return undefined;
  });
}

/**
 * Tasks arrive one at a time, at random, and keep the fleet 80% busy. The warm-up lasts as long as the longest handler.
 * After it, everything is metered for the fewest whole minutes in which `tasks` arrive.
 */
export function steadyFleet({ workers = 50, slots = 1, tasks: atLeast = 1500 }) {
  const meanMs = (HANDLER_MS.shortest + HANDLER_MS.longest) / 2;
  const arrivalsIn = (ms: number) => Math.round((BUSY_SHARE * workers * slots * ms) / meanMs);
  const spanMs = Math.ceil(atLeast / arrivalsIn(MINUTE)) * MINUTE;
  return inWorld(async (world) => {
    forgetTableReplies(world);
    await startFleet(world, workers, () => ({ concurrency: slots }));
    const client = world.client({ role: "producer" });
    const dice = world.dice("handlers");
    const submit = () => client.submit(job(world, dice.between(HANDLER_MS.shortest, HANDLER_MS.longest)));
    async function load(stream: string, ms: number) {
      const [handles] = await Promise.all([atRandom(world, stream, arrivalsIn(ms), ms, submit), world.sleep(ms)]);
      return handles;
    }

    const warmUp = await load("warm-up", HANDLER_MS.longest);
    const [meter, began] = [new Meter(world), world.now];
    const measured = await load("arrivals", spanMs);
    const ledger = meter.stop();
    const ended = world.now;
    const overlap = ({ startedAt, endedAt = ended }) => Math.max(0, endedAt - Math.max(began, startedAt));
    const busyMs = world.runs.reduce((sum, run) => sum + overlap(run), 0);

    await allRun(world, warmUp.length + measured.length);
    const ids = new Set(measured.map(({ id }) => id));
    const waits = world.runs.filter(({ taskId }) => ids.has(taskId)).map((run) => run.startedAt - run.input.sentAt);
    const busy = busyMs / (workers * slots * (ended - began));
    return { tasks: measured.length, ledger, keys: meter.keys, latencyMs: median(waits), busy };
  });
}

/** Workers of one slot all register at one instant, as they do when a fleet scales up for the tasks that wait for it. */
export function registeringAtOnce({ workers = 20 }) {
  return inWorld(async (world) => {
    const waiting = times(workers, () => job(world, ENDLESS_MS));
    await submitAll(world, waiting);
    await world.sleep("2s");
    const meter = new Meter(world);
    await Promise.all(times(workers, () => startWorker(world, { concurrency: 1 })));
    await allRun(world, workers);
    return { ledger: meter.stop() };
  });
}

/**
 * One task passes its `scheduleToStartTimeout` beside a full fleet. Heartbeats and lease checks go on meanwhile, so the
 * usage of the same seconds in a world where the task has longer to wait is taken away.
 */
export async function oneExpiry({ workers = 20 }) {
  const expiresAfterMs = 23 * SECOND;
  const around = (scheduleToStartTimeout: number, expected: string) =>
    inWorld(async (world) => {
      await startFleet(world, workers, () => ({ concurrency: 1 }));
      const endless = times(workers, () => job(world, ENDLESS_MS));
      await submitAll(world, endless);
      await allRun(world, workers);
      const [task] = await submitAll(world, [job(world, 0, { scheduleToStartTimeout })]);
      await world.sleep(expiresAfterMs - SECOND);
      const meter = new Meter(world);
      await world.sleep("4s");
      const ledger = meter.stop();
      const { state } = await task.describe();
      if (state !== expected) throw new Error(`The task is ${state}, and should be ${expected}.`);
      return ledger;
    });
  const withExpiry = await around(expiresAfterMs, "failed");
  const without = await around(ENDLESS_MS, "parked");
  return { ledger: withExpiry.minus(without) };
}

/** Every worker is a node of its own, busy for 10 to 20 s more, and gets one more task. Metered until all have run. */
export function toBusyNodes({ nodes = 20 }) {
  return inWorld(async (world) => {
    forgetTableReplies(world);
    const node = (index: number) => ({ node: `node-${index}` });
    await startFleet(world, nodes, (index) => ({ concurrency: 1, ...node(index) }));
    const dice = world.dice("handlers");
    const first = times(nodes, (index) => job(world, dice.between(12 * SECOND, 22 * SECOND), node(index)));
    await submitAll(world, first);
    await allRun(world, nodes);
    const meter = new Meter(world);
    const second = times(nodes, (index) => job(world, 0, node(index)));
    await submitAll(world, second);
    await allRun(world, 2 * nodes);
    return { tasks: nodes, ledger: meter.stop() };
  });
}

/** Short tasks go one at a time, about five a second, to one worker that has nine slots in ten taken. */
export function onLargeWorker({ slots = 32, tasks = 100 }) {
  return inWorld(async (world) => {
    const busy = Math.floor(0.9 * slots);
    await startWorker(world, { concurrency: slots });
    const endless = times(busy, () => job(world, ENDLESS_MS));
    await submitAll(world, endless);
    await allRun(world, busy);
    const client = world.client({ role: "producer" });
    const meter = new Meter(world);
    for (let sent = 0; sent < tasks; sent++) {
      await client.submit(job(world, 0));
      await world.sleep(150);
    }
    await allRun(world, busy + tasks);
    return { tasks, ledger: meter.stop() };
  });
}

/** Fills one worker with tasks whose ids are as long as they may be, and counts those that start. */
export function withLongIds({ slots = LIMITS.concurrency }) {
  return inWorld(async (world) => {
    let largestItemBytes = 0;
    world.table.watchers.add((_, item) => {
      largestItemBytes = Math.max(largestItemBytes, item ? itemBytes(item) : 0);
    });
    await startWorker(world, { concurrency: slots });
    const meter = new Meter(world);
    // A backslash takes twice its room wherever it is escaped.
    const jobs = times(slots, (index) => job(world, ENDLESS_MS, { id: String(index).padEnd(LIMITS.idBytes, "\\") }));
    // A refusal does not end this scenario, since it is what the scenario looks for: it shows in `started`.
    await world.client({ role: "producer" }).submitMany(jobs);
    await world.sleep("10s");
    const started = new Set(world.runs.map(({ taskId }) => taskId)).size;
    return { tasks: slots, ledger: meter.stop(), started, largestItemBytes };
  });
}

/** Lists a whole namespace by a filter that only its oldest task passes. Each queue has completed `tasksEach` tasks. */
export function rareListing({ queues = 20, tasksEach = 10 }) {
  const names = times(queues, (index) => `queue-${index}`);
  return simulate({ config: { queues: names.map((name) => ({ name })) } }, async (world) => {
    await Promise.all(names.map((name) => startWorker(world, { concurrency: tasksEach, queues: [name] })));
    const [rare] = await submitAll(world, [job(world, 0, { queue: names[0], fairnessKey: "rare" })]);
    for (const queue of names) {
      const common = times(tasksEach, () => job(world, 0, { queue }));
      await submitAll(world, common);
    }
    await allRun(world, queues * tasksEach + 1);
    await Promise.all(world.workers.map((worker) => worker.stop()));

    const meter = new Meter(world);
    const found = [];
    for await (const { id } of world.client().tasks.list({ fairnessKey: "rare" })) found.push(id);
    if (found.join() !== rare.id) throw new Error(`The listing gave [${found}], and should give ${rare.id}.`);
    return { ledger: meter.stop().of("admin") };
  });
}
