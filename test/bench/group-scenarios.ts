// Workloads of tasks in groups, in the simulated world.
import type { GroupOptions } from "../../sdk/index.ts";
import { SECOND } from "../../shared/protocol/limits.ts";
import type { World } from "../support/world/index.ts";
import { forgetTableReplies } from "./fleet-scenarios.ts";
import { Meter } from "./meter.ts";
import { allRun, inWorld } from "./scenarios.ts";
import { accepted, input, median, QUEUE, times } from "./workload.ts";

type Limits = Omit<GroupOptions, "key">;

const inGroup = (tenant: number, limits?: Limits) => ({
  queue: QUEUE,
  activity: "noop",
  input: input(),
  group: limits && { key: `tenant-${tenant}`, ...limits },
});

export interface GroupLoad {
  tasks: number;
  /** The tasks take the keys in turn. */
  keys: number;
  /** Without limits, the tasks have no group. */
  limits?: Limits;
  /** Tasks arrive one at a time, at random, at this rate. Without it they come in one `submitMany`. */
  perSecond?: number;
  /** Handlers take a random time up to this. */
  handlerMs?: number;
  workers?: number;
  slots?: number;
}

/** Runs tasks to their end. The meter runs on until the idle groups have been removed. */
export function throughGroups({
  tasks,
  keys,
  limits,
  perSecond,
  handlerMs = 2 * SECOND,
  workers = 8,
  slots = 32,
}: GroupLoad) {
  return inWorld(async (world) => {
    forgetTableReplies(world);
    const dice = world.dice("load");
    const noop = handlerMs > 0 ? () => world.sleep(dice.between(0, handlerMs)) : async () => {};
    await Promise.all(
      times(workers, () => world.worker({ queues: [QUEUE], concurrency: slots, activities: { noop } })),
    );
    const client = world.client({ role: "producer" });
    const requests = times(tasks, (index) => inGroup(index % keys, limits));
    const meter = new Meter(world);
    if (perSecond) {
      const arrival = () => world.sleep(dice.between(0, (tasks / perSecond) * SECOND));
      await Promise.all(requests.map((request) => arrival().then(() => client.submit(request))));
    } else accepted(await client.submitMany(requests));
    await allRun(world, tasks);
    await world.sleep("3m");

    const { runs } = world;
    return {
      tasks,
      ledger: meter.stop(),
      keys: meter.keys,
      perSecond: (tasks * SECOND) / (runs[tasks - 1].startedAt - runs[0].startedAt),
      handOverMs: median(runs.slice(1).map((run, index) => run.startedAt - runs[index].endedAt)),
    };
  });
}

async function timeToStart(world: World, tenant: number): Promise<number> {
  const [sentAt, runs] = [world.now, world.runs.length];
  await world.client({ role: "producer" }).submit(inGroup(tenant, { concurrency: 1 }));
  const { startedAt } = await world.until(() => world.runs[runs]);
  await world.sleep(SECOND);
  return startedAt - sentAt;
}

/** An hour in which tasks wait behind one whose handler goes on, and then the time that other keys' tasks take to start. */
export function behindOneKey(waiting: number) {
  return inWorld(async (world) => {
    forgetTableReplies(world);
    const activities = { noop: async () => {}, long: () => world.sleep("3h") };
    await world.worker({ queues: [QUEUE], concurrency: 4, activities });
    const client = world.client({ role: "producer" });
    await client.submit({ ...inGroup(0, { concurrency: 1 }), activity: "long", timeout: "4h" });
    accepted(await client.submitMany(times(waiting, () => inGroup(0, { concurrency: 1 }))));
    await world.sleep("10m");
    const meter = new Meter(world);
    await world.sleep("1h");
    const ledger = meter.stop();

    const waits: number[] = [];
    for (let tenant = 1; tenant <= 9; tenant++) waits.push(await timeToStart(world, tenant));
    return { ledger, otherKeyMs: median(waits) };
  });
}
