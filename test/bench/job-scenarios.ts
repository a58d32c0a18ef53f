// Workloads of forks, in the simulated world.
import { SECOND } from "../../shared/protocol/limits.ts";
import type { World } from "../support/world/index.ts";
import { forgetTableReplies } from "./fleet-scenarios.ts";
import { Meter } from "./meter.ts";
import { allRun, inWorld } from "./scenarios.ts";
import { accepted, input, QUEUE, times } from "./workload.ts";

export interface JobLoad {
  tasks: number;
  workers: number;
  slots: number;
  /** The fork's own. */
  concurrency?: number;
}

/** By then a fork has been removed, and its children's retention has begun. */
const CLEAN_UP = "150s";

/** Handlers take a random time of up to two seconds. `split` forks, and its join reads every outcome. */
async function startFleet(world: World, { tasks, workers, slots, concurrency }: JobLoad) {
  forgetTableReplies(world);
  const dice = world.dice("load");
  const activities = {
    noop: () => world.sleep(dice.between(0, 2 * SECOND)),
    split: (_input, ctx) =>
      ctx.fork(
        times(tasks, () => ({ activity: "noop", input: input() })),
        { concurrency, join: { activity: "join" } },
      ),
    async join(_input, ctx) {
      for await (const _ of ctx.children());
    },
  };
  const fleet = await Promise.all(
    times(workers, () => world.worker({ queues: [QUEUE], concurrency: slots, activities })),
  );
  return { fleet, client: world.client({ role: "producer" }) };
}

/** Meters `work` and the clean-up after it, less what the same fleet costs in that time when it is idle. */
async function netCost(world: World, work: () => Promise<unknown>) {
  await world.sleep("1m");
  const [meter, began] = [new Meter(world), world.now];
  await work();
  await world.sleep(CLEAN_UP);
  // Whole minutes hold the same number of sweeps and heartbeats.
  const minutes = Math.ceil((world.now - began) / (60 * SECOND));
  await world.sleep(began + minutes * 60 * SECOND - world.now);
  const busy = meter.stop();
  if (world.table.dump().some(({ pk }) => /^F[KL]#/.test(pk.S))) throw new Error("A fork has not been removed.");
  const idle = new Meter(world);
  await world.sleep(minutes * 60 * SECOND);
  return busy.minus(idle.stop());
}

/** One fork, from its parent's submit to its removal. The parent and the join are counted among the children's costs. */
export function asChildren(load: JobLoad) {
  return inWorld(async (world) => {
    const { client } = await startFleet(world, load);
    const ledger = await netCost(world, async () => {
      await client.submit({ queue: QUEUE, activity: "split" });
      await allRun(world, load.tasks + 2);
    });
    const [parent, ...others] = world.runs;
    const join = others.pop();
    const lastEnd = others.reduce((latest, { endedAt }) => Math.max(latest, endedAt), 0);
    return { tasks: load.tasks, ledger, joinMs: join.startedAt - lastEnd, spanMs: join.startedAt - parent.endedAt };
  });
}

/**
 * The same work without a fork, as one `submitMany`. Where the fork has a concurrency, the work trickles in, so each task
 * is submitted as another ends.
 */
export function asPlainTasks(load: JobLoad) {
  return inWorld(async (world) => {
    const { client } = await startFleet(world, load);
    const { tasks, concurrency = tasks } = load;
    const request = () => ({ queue: QUEUE, activity: "noop", input: input() });
    const ledger = await netCost(world, async () => {
      accepted(await client.submitMany(times(concurrency, request)));
      const ended = () => world.runs.filter(({ endedAt }) => endedAt).length;
      for (let sent = concurrency; sent < tasks; sent++) {
        while (sent - ended() >= concurrency) await world.sleep(10);
        void client.submit(request());
      }
      await allRun(world, tasks);
    });
    return { tasks, ledger };
  });
}

/** An hour in which parents wait, each for a child that is suspended. No worker is left. */
export function whileWaiting(parents: number) {
  return inWorld(async (world) => {
    const activities = {
      split: (_input, ctx) => ctx.fork([{ activity: "wait" }]),
      wait: (_input, ctx) => ctx.suspend(),
    };
    const worker = await world.worker({ queues: [QUEUE], concurrency: 32, activities });
    const client = world.client({ role: "producer" });
    accepted(await client.submitMany(times(parents, () => ({ queue: QUEUE, activity: "split" }))));
    await allRun(world, 2 * parents);
    await worker.stop();
    await world.sleep("30m");
    const meter = new Meter(world);
    await world.sleep("1h");
    return { ledger: meter.stop() };
  });
}
