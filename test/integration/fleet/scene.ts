import { job, serve } from "../../support/stage.ts";
import type { World } from "../../support/world/index.ts";
import { submitAll } from "../dispatch/scene.ts";

export { upTo } from "../../../shared/protocol/collections.ts";

/** A task whose handler takes `ms` on a healthy worker. */
export const work = (ms: number, more = {}) => job({ activity: "work", input: ms, ...more });

export const submitWork = (world: World, count: number, ms = 300, more = {}) =>
  submitAll(world.client(), count, () => work(ms, more));

export const healthy = (world: World, more = {}) => serve(world, { work: (ms) => world.sleep(ms) }, more);

/** A worker whose `work` throws at once while `isBroken` says so. */
export function broken(world: World, more = {}, isBroken = (_input: number): boolean => true) {
  return serve(
    world,
    { work: (ms) => (isBroken(ms) ? Promise.reject(new Error("device lost")) : world.sleep(ms)) },
    more,
  );
}

export const several = <T>(count: number, start: (index: number) => Promise<T>) =>
  Promise.all(Array.from({ length: count }, (_, index) => start(index)));

/** Waits for the tasks to end, and counts those that failed. */
export async function failuresAmong(tasks): Promise<number> {
  const results = await Promise.allSettled(tasks.map((task) => task.result()));
  return results.filter(({ status }) => status === "rejected").length;
}

export const eventsOf = (world: World, type: string) =>
  world.events.filter((event) => event.type === type).map(({ detail }) => detail);

export const everQuarantined = (world: World) => eventsOf(world, "WorkerQuarantined").map(({ worker }) => worker);

export const runsOn = (world: World, worker) => world.runs.filter((run) => run.worker === worker);
export const runsOf = (world: World, task) => world.runs.filter(({ taskId }) => taskId === task.id);

export async function describeWorker(world: World, { id }) {
  for await (const worker of world.client().workers.list()) if (worker.id === id) return worker;
  throw new Error(`There is no worker ${id}.`);
}
