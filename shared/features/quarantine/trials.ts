// What quarantine adds to a hand-over: the trial of a worker, and the attempts that a task gets back.

import type { Context } from "../../context.ts";
import { inParallel } from "../../parallel.ts";
import { groupBy } from "../../protocol/collections.ts";
import { queueConfig } from "../../protocol/config.ts";
import type { Draft } from "../../tasks/task.rules.ts";
import type { Worker } from "../../workers/worker.rules.ts";
import { saveConduct } from "../../workers/worker.store.ts";
import { takeTrial, type Work } from "./conduct.rules.ts";
import type { Verdict } from "./verdicts.rules.ts";
import { readVerdicts } from "./verdicts.store.ts";

/** Takes a worker's trials for these activities. False where somebody else has changed its conduct since it was read. */
export async function claimTrials(ctx: Context, worker: Worker, works: readonly Work[]): Promise<boolean> {
  if (works.length === 0) return true;
  const conduct = works.reduce((before, work) => takeTrial(before, work, ctx.now()) ?? before, worker.conduct);
  return saveConduct(ctx.table, worker, conduct);
}

/** The verdicts on the activity of each task, where its queue quarantines workers. */
export async function verdictsFor(ctx: Context, tasks: readonly Draft[]): Promise<Map<Draft, Verdict[]>> {
  const watched = tasks.filter(({ namespace, queue }) => queueConfig(ctx.config, namespace, queue).quarantine);
  const activities = groupBy(watched, ({ namespace, queue, activity }) => JSON.stringify([namespace, queue, activity]));
  const entries = await inParallel(activities, async (alike) => {
    const verdicts = await readVerdicts(ctx.table, alike[0]);
    return alike.map((task) => [task, verdicts] as const);
  });
  return new Map(entries.flat());
}
