import type { Context } from "../../context.ts";
import type { Effect, WithEffects } from "../../effects/effect.ts";
import { createTasks, newTask } from "../../matching/create.ts";
import { NOT_ACCEPTING } from "../../matching/waiting.rules.ts";
import { inParallel } from "../../parallel.ts";
import type { Timetable } from "../../protocol/cron/occurrences.ts";
import { timetableOf } from "../../protocol/cron/timetable.ts";
import { asTaskberthError, type ErrorData } from "../../protocol/errors.ts";
import { quote } from "../../protocol/text.ts";
import { afterWrite } from "../../table/outbox.ts";
import type { Stored } from "../../table/table.ts";
import { currentTask, endOfChain } from "../../tasks/chains.ts";
import { isDraining } from "../../tasks/drain.store.ts";
import { errorData } from "../../tasks/endings.rules.ts";
import { isOver, type Task } from "../../tasks/task.rules.ts";
import { findTask } from "../../tasks/task.store.ts";
import { occurrenceTaskId, selectOccurrences } from "./occurrences.rules.ts";
import {
  isActive,
  type Run,
  recordSelection,
  recordStarts,
  type Schedule,
  type ScheduleRef,
} from "./schedule.rules.ts";
import { SCHEDULE, scheduleKey } from "./schedule.store.ts";

export function runOf({ id, createdAt }: Task, time: number, manual: boolean): Run {
  return { taskId: id, time, startedAt: createdAt, manual, unfinished: id };
}

/** Makes sure that each run has its task. */
export async function startRuns(
  ctx: Context,
  schedule: Schedule,
  runs: { id: string; time: number }[],
  manual = false,
): Promise<WithEffects<{ runs: Run[] }>> {
  const { namespace, name, queue, activity, options } = schedule;
  const input = await ctx.payloads.load(schedule.input);
  const tasks = runs.map(({ id, time }) =>
    newTask({ namespace, id, queue, activity, input, options, origin: { type: "schedule", name, time } }),
  );
  const { creations, effects } = await createTasks(ctx, tasks);
  const started = creations.map(({ task }, index) => {
    if (task.digest !== tasks[index]?.digest && !task.erasedUntil) {
      const fields = { namespace, schedule: name, taskId: task.id };
      ctx.log.warn("An occurrence's task exists with a different input; the occurrence counts as started", fields);
    }
    return runOf(task, runs[index]?.time ?? task.createdAt, manual);
  });
  return { runs: started, effects };
}

/** The runs, with what is now known of their chains. */
function followRuns(ctx: Context, { namespace, runs }: Schedule): Promise<Run[]> {
  return inParallel(runs, async (run) => {
    if (run.unfinished === undefined) return run;
    const last = await endOfChain(ctx, await findTask(ctx.table, { namespace, id: run.unfinished }));
    const current = currentTask(last);
    return { ...run, unfinished: current && isOver(current) ? undefined : last.task?.id };
  });
}

/** Records the fate of every occurrence that is due. Undefined where somebody else changed the schedule first. */
async function reach(ctx: Context, stored: Stored<Schedule>, timetable: Timetable) {
  const { doc: schedule, key } = stored;
  const runs = schedule.overlap === "skip" ? await followRuns(ctx, schedule) : schedule.runs;
  const now = ctx.now();
  const runUnfinished = runs.some(({ unfinished }) => unfinished !== undefined);
  const selection = selectOccurrences(timetable, schedule, schedule, { now, runUnfinished });
  const written = await ctx.table.put(SCHEDULE, key, recordSelection({ ...schedule, runs }, selection, now), stored);
  for (const time of written ? selection.dropped : []) {
    const taskId = occurrenceTaskId(schedule.name, time);
    ctx.log.error(`Dropped ${quote(taskId)}: too many occurrences are waiting`, {
      namespace: schedule.namespace,
      taskId,
    });
  }
  return written;
}

async function startWaiting(
  ctx: Context,
  schedule: Schedule,
): Promise<WithEffects<{ runs: Run[]; error?: ErrorData }>> {
  if (schedule.waiting.length === 0 || !isActive(schedule)) return { runs: [], error: schedule.error, effects: [] };
  try {
    if (await isDraining(ctx.table)) return { runs: [], error: NOT_ACCEPTING, effects: [] };
    const wanted = schedule.waiting.map((time) => ({ id: occurrenceTaskId(schedule.name, time), time }));
    return await startRuns(ctx, schedule, wanted);
  } catch (cause) {
    ctx.fault(`Could not start the schedule ${quote(schedule.name)}; it will be tried again`, cause);
    return { runs: [], error: asTaskberthError(cause).toJSON(), effects: [] };
  }
}

/** A schedule that this runtime cannot read says so, and is tried again. */
async function readTimetable(ctx: Context, stored: Stored<Schedule>): Promise<Timetable | undefined> {
  const { doc: schedule, key } = stored;
  try {
    return timetableOf(schedule);
  } catch (cause) {
    const message = `The schedule ${quote(schedule.name)} cannot be evaluated (${cause}). Define it again.`;
    ctx.fault(message, cause);
    const broken = { ...schedule, error: errorData("INVALID_STATE", message), wakeAt: ctx.now() + schedule.redriveMs };
    await ctx.table.put(SCHEDULE, key, broken, stored);
    return undefined;
  }
}

/** An occurrence is written down as waiting before its task is made, so no crash can lose it. */
export async function wakeSchedule(ctx: Context, found: Stored<Schedule>): Promise<Effect[]> {
  const timetable = await readTimetable(ctx, found);
  if (!timetable) return [];
  const reached = isActive(found.doc) ? await reach(ctx, found, timetable) : found;
  // A writer that leaves the schedule due sends no message for it.
  if (!reached) return wakeIfDue(ctx, found.doc);
  if (reached.doc.waiting.length === 0) return afterWrite(SCHEDULE, found.doc, reached);

  const { effects, ...started } = await startWaiting(ctx, reached.doc);
  const record = (current?: Schedule) => current && recordStarts(current, started, ctx.now());
  const { stored } = await ctx.table.change(SCHEDULE, reached.key, record, { known: { stored: reached } });
  return [...effects, ...(stored ? afterWrite(SCHEDULE, found.doc, stored) : [])];
}

/** Deals with an occurrence whose wake-up is late or missing, as must be done before a change could pass over it. */
export async function wakeIfDue(ctx: Context, ref: ScheduleRef): Promise<Effect[]> {
  const stored = await ctx.table.get(SCHEDULE, scheduleKey(ref));
  return stored?.doc.wakeAt !== undefined && stored.doc.wakeAt <= ctx.now() ? wakeSchedule(ctx, stored) : [];
}
