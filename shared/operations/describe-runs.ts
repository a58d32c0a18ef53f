import type { Context } from "../context.ts";
import { inParallel } from "../parallel.ts";
import { isoTime } from "../protocol/clock.ts";
import { toPlain } from "../protocol/packing.ts";
import type { TaskDescription } from "../protocol/tasks.ts";
import { type RestOfError, runsOf } from "../tasks/runs.rules.ts";
import type { Task } from "../tasks/task.rules.ts";

async function readErrors(ctx: Context, { history = [] }: Task): Promise<Map<number, RestOfError>> {
  const rests = await inParallel(history, async ({ run, rest }) => {
    const wire = await ctx.payloads.load(rest);
    return [run, (toPlain(wire) ?? {}) as RestOfError] as const;
  });
  return new Map(rests);
}

/** Whole errors may take a read each, so a listing makes do with short ones. */
export async function describeRuns(
  ctx: Context,
  task: Task,
  errors: "short" | "whole",
): Promise<Pick<TaskDescription, "attempts" | "runs" | "runsDropped" | "endedWaits">> {
  const runs = runsOf(task, errors === "whole" ? await readErrors(ctx, task) : undefined);
  const attempts = (task.history ?? []).map(({ attempt, run, worker, startedAt, endedAt, error }) => ({
    attempt,
    run,
    worker,
    startedAt: isoTime(startedAt),
    endedAt: isoTime(endedAt),
    error,
  }));
  const endedWaits = task.endedWaits?.map(([from, to]) => ({ from: isoTime(from), to: isoTime(to) }));
  return { attempts, runs, endedWaits, runsDropped: task.run - runs.length };
}
