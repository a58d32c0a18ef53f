import { job } from "../../support/stage.ts";
import type { World } from "../../support/world/index.ts";

/** Submits `count` tasks in one go, and gives their handles. */
export async function submitAll(client, count: number, fields = (_index: number) => ({})) {
  const answers = await client.submitMany(Array.from({ length: count }, (_, index) => job(fields(index))));
  return answers.map(({ task, error }) => {
    if (error) throw error;
    return task;
  });
}

export const results = (tasks) => Promise.all(tasks.map((task) => task.result()));

/** The address events on the bus, as "type reason". */
export const announcements = (world: World) =>
  world.events.filter(({ type }) => type.startsWith("Dispatch")).map(({ type, detail }) => `${type} ${detail.reason}`);

export const inputsRun = (world: World) => world.runs.map(({ input }) => input);

/** The most runs that any one worker had at once. */
export function peakLoad(world: World): number {
  const loadAt = (start) =>
    world.runs.filter(
      (run) => run.worker === start.worker && run.startedAt <= start.startedAt && run.endedAt > start.startedAt,
    ).length;
  return Math.max(...world.runs.map(loadAt));
}

export const lastGauge = (world: World, name: string) =>
  world.metrics.findLast((metric) => metric.name === name && !metric.dimensions.Queue)?.value;

export const total = (world: World, name: string, queue?: string) =>
  world.metrics
    .filter((metric) => metric.name === name && metric.dimensions.Queue === queue)
    .reduce((sum, { value }) => sum + value, 0);
