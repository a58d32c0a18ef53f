// Workloads of tasks that require labels or need units, in the simulated world.
import { SECOND } from "../../shared/protocol/limits.ts";
import type { World } from "../support/world/index.ts";
import { forgetTableReplies } from "./fleet-scenarios.ts";
import { Meter } from "./meter.ts";
import { allRun, inWorld } from "./scenarios.ts";
import { accepted, input, QUEUE, times } from "./workload.ts";

const VRAM = 1000;
const HANDLER_MS = { shortest: SECOND, longest: 19 * SECOND };
const MEAN_HANDLER_MS = (HANDLER_MS.shortest + HANDLER_MS.longest) / 2;

export interface PlacedLoad {
  tasks: number;
  workers: number;
  slots?: number;
  /** How many units each worker has, of which every task then needs one. */
  units?: number;
  /** The tasks draw from this many requirements, all of which every worker meets. With 0 they require nothing. */
  requirements?: number;
  /** This many further requirements, which no worker meets, each have a task waiting throughout. */
  unserved?: number;
  /** Tasks arrive one at a time, at random, and keep this share of the fleet busy. Without it they come in one batch. */
  busy?: number;
}

const request = (options = {}) => ({ queue: QUEUE, activity: "job", input: input(), ...options });
const atLeast = (min: number) => ({ requires: { vram: { min } } });

/** The workers start at random, so that their heartbeats are not in step. */
function startFleet(world: World, { workers, slots = 1, units }: PlacedLoad) {
  const [starts, handlers] = [world.dice("starts"), world.dice("handlers")];
  const activities = { job: () => world.sleep(handlers.between(HANDLER_MS.shortest, HANDLER_MS.longest)) };
  const offer = { labels: { vram: VRAM }, resources: units && { gpu: units } };
  const start = () => world.worker({ queues: [QUEUE], concurrency: slots, activities, ...offer });
  return Promise.all(times(workers, () => world.sleep(starts.between(0, 30 * SECOND)).then(start)));
}

/** Runs tasks to their end. The meter runs on until their idle addresses have been removed. */
export function placed(load: PlacedLoad) {
  const { tasks, workers, slots = 1, units, requirements = 0, unserved = 0, busy } = load;
  return inWorld(async (world) => {
    forgetTableReplies(world);
    await startFleet(world, load);
    const client = world.client({ role: "producer" });
    if (unserved > 0) {
      accepted(await client.submitMany(times(unserved, (index) => request(atLeast(VRAM + 1 + index)))));
      await world.sleep("20m");
    }
    const [arrivals, choices] = [world.dice("arrivals"), world.dice("requirements")];
    const requests = times(tasks, () =>
      request({ ...(requirements > 0 && atLeast(choices.between(1, requirements))), needs: units && { gpu: 1 } }),
    );

    const meter = new Meter(world);
    if (busy) {
      const spanMs = (tasks * MEAN_HANDLER_MS) / (busy * workers * (units ?? slots));
      await Promise.all(requests.map((one) => world.sleep(arrivals.between(0, spanMs)).then(() => client.submit(one))));
    } else accepted(await client.submitMany(requests));
    await allRun(world, tasks);
    await world.sleep(HANDLER_MS.longest);
    await Promise.all(world.workers.map((worker) => worker.stop()));
    await world.sleep("70s");
    return { tasks, ledger: meter.stop() };
  });
}

/** One task parks beside workers that have free slots, and whose units are all taken. Gives what its submit read. */
export function besideTakenUnits(workers: number) {
  return inWorld(async (world) => {
    const options = { concurrency: 2, resources: { gpu: 1 }, activities: { job: () => world.sleep("10m") } };
    await Promise.all(times(workers, () => world.worker({ queues: [QUEUE], ...options })));
    const client = world.client({ role: "producer" });
    const submit = () => client.submit(request({ needs: { gpu: 1 } }));
    for (let sent = 0; sent < workers; sent++) await submit();
    await allRun(world, workers);
    const meter = new Meter(world);
    await submit();
    return { ledger: meter.stop().of("submit") };
  });
}

/** A batch goes to three workers whose handlers take half a second, and one whose handler throws at once. */
export function withBrokenWorker(tasks: number) {
  return inWorld(async (world) => {
    const start = (job: () => Promise<void>) => world.worker({ queues: [QUEUE], concurrency: 1, activities: { job } });
    await Promise.all(times(3, () => start(() => world.sleep(500))));
    const broken = await start(() => Promise.reject(new Error("device lost")));
    const [meter, began] = [new Meter(world), world.now];
    const handles = accepted(await world.client({ role: "producer" }).submitMany(times(tasks, () => request())));
    const results = await Promise.allSettled(handles.map((task) => task.result()));
    const quarantine = world.events.find(({ type }) => type === "WorkerQuarantined");
    return {
      tasks,
      ledger: meter.stop(),
      failed: results.filter(({ status }) => status === "rejected").length,
      wastedRuns: world.runs.filter(({ worker }) => worker === broken).length,
      quarantinedAfterMs: quarantine && quarantine.at - began,
    };
  });
}
