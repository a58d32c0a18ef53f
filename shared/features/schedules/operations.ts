import type { Context } from "../../context.ts";
import { requireDeclared } from "../../diagnosis/declarations.ts";
import { runEffects } from "../../effects/dispatcher.ts";
import { NOT_ACCEPTING } from "../../matching/waiting.rules.ts";
import { inParallel } from "../../parallel.ts";
import { withReceivedCleanup } from "../../protocol/cleanup.ts";
import { isoTime } from "../../protocol/clock.ts";
import { nextOccurrences } from "../../protocol/cron/occurrences.ts";
import { timetableOf } from "../../protocol/cron/timetable.ts";
import { reviveError, TaskberthError } from "../../protocol/errors.ts";
import { received } from "../../protocol/packing.ts";
import { SCHEDULE_LIMITS, type ScheduleDefinition, type ScheduleDescription } from "../../protocol/schedules.ts";
import type { Page } from "../../protocol/tasks.ts";
import { quote } from "../../protocol/text.ts";
import { LOST } from "../../table/table.ts";
import { isDraining } from "../../tasks/drain.store.ts";
import { inline, mustBePacked, type Payload } from "../../tasks/fields.rules.ts";
import { newOwnership, refsOf } from "../../tasks/payloads.rules.ts";
import { forCaller, optionsForCaller } from "../../tasks/payloads.ts";
import { findTask } from "../../tasks/task.store.ts";
import { manualTaskId } from "./occurrences.rules.ts";
import { runOf, startRuns, wakeIfDue } from "./occurrences.ts";
import { define, isActive, pausedIf, type Schedule, type ScheduleRef, withRuns } from "./schedule.rules.ts";
import { listSchedules, SCHEDULE, scheduleKey } from "./schedule.store.ts";

const NEXT_TIMES = 5;

function found(schedule: Schedule | undefined, { namespace, name }: ScheduleRef): Schedule {
  if (schedule) return schedule;
  const message = `There is no schedule ${quote(name)} in namespace ${quote(namespace)}.`;
  throw new TaskberthError("NOT_FOUND", message, { details: { name } });
}

const read = async (ctx: Context, ref: ScheduleRef) =>
  found((await ctx.table.get(SCHEDULE, scheduleKey(ref)))?.doc, ref);

function refuseDeclared(ctx: Context, { namespace, name }: ScheduleRef): void {
  if (!ctx.config.schedules.some((declared) => declared.name === name && declared.namespace === namespace)) return;
  const message = `The schedule ${quote(name)} is declared in the configuration. Change it there, or pause it.`;
  throw new TaskberthError("INVALID_STATE", message, { details: { name } });
}

export async function saveDefinition(ctx: Context, namespace: string, written: ScheduleDefinition, declared: boolean) {
  const ref = { namespace, name: written.name };
  const sending = { isPacked: ctx.isPacked && !declared };
  const definition = withReceivedCleanup(written, sending);
  await runEffects(ctx, await wakeIfDue(ctx, ref));
  const ownership = newOwnership({ type: "schedule", ...ref }, ctx.forRules());
  const payload = inline(received(definition.input, "input", sending));
  const seen: string[] = [];
  const { stored } = await ctx.table.change(SCHEDULE, scheduleKey(ref), async (current) => {
    // Stored afresh for each try: another writer may have replaced, and removed, what an earlier try stored.
    const input = payload && (await ctx.payloads.save(payload, ownership));
    seen.push(...refsOf([current?.input, input]));
    return define(current, definition, { namespace, input, declared }, ctx.now());
  });
  const replaced = seen.filter((each) => !refsOf([stored?.doc.input]).includes(each));
  await ctx.attempt("remove a schedule's old input", () => ctx.payloads.remove(replaced));
  return found(stored?.doc, ref);
}

export async function removeSchedule(ctx: Context, ref: ScheduleRef, { onlyDeclared = false } = {}): Promise<void> {
  const input = await ctx.table.untilHeld(`The schedule ${quote(ref.name)}`, async () => {
    const stored = await ctx.table.get(SCHEDULE, scheduleKey(ref));
    if (!stored || (onlyDeclared && !stored.doc.declared)) return undefined;
    return (await ctx.table.remove(stored)) ? stored.doc.input : LOST;
  });
  await ctx.payloads.remove(refsOf([input]));
}

export async function putSchedule(ctx: Context, namespace: string, definition: ScheduleDefinition) {
  refuseDeclared(ctx, { namespace, name: definition.name });
  await requireDeclared(ctx, { namespace, ...definition });
  const schedule = await saveDefinition(ctx, namespace, definition, false);
  return describe(ctx, schedule, schedule.input);
}

export async function deleteSchedule(ctx: Context, ref: ScheduleRef): Promise<void> {
  refuseDeclared(ctx, ref);
  await removeSchedule(ctx, ref);
}

export async function pauseSchedule(ctx: Context, ref: ScheduleRef, paused: boolean): Promise<void> {
  await runEffects(ctx, await wakeIfDue(ctx, ref));
  await ctx.table.change(SCHEDULE, scheduleKey(ref), (current) => pausedIf(found(current, ref), paused, ctx.now()));
}

export async function triggerSchedule(ctx: Context, ref: ScheduleRef, requestId: string): Promise<{ id: string }> {
  const schedule = await read(ctx, ref);
  const id = manualTaskId(ref.name, requestId);
  const { task } = await findTask(ctx.table, { namespace: ref.namespace, id });
  if (!task && (await isDraining(ctx.table))) throw reviveError(NOT_ACCEPTING);
  const { runs, effects } = task
    ? { runs: [runOf(task, task.createdAt, true)], effects: [] }
    : await startRuns(ctx, schedule, [{ id, time: ctx.now() }], true);
  await runEffects(ctx, effects);
  await ctx.table.change(SCHEDULE, scheduleKey(ref), (current) => current && withRuns(current, runs));
  return { id };
}

export async function describeSchedule(ctx: Context, ref: ScheduleRef): Promise<ScheduleDescription> {
  const schedule = await read(ctx, ref);
  return describe(ctx, schedule, schedule.input);
}

export async function describeSchedules(
  ctx: Context,
  namespace: string,
  cursor?: string,
): Promise<Page<ScheduleDescription>> {
  const page = await listSchedules(ctx.table, namespace, cursor);
  const inlineInput = ({ input }: Schedule) => (input && "json" in input ? input : undefined);
  return { ...page, items: await inParallel(page.items, (schedule) => describe(ctx, schedule, inlineInput(schedule))) };
}

/** None for a schedule that cannot be evaluated, whose `error` says why. */
function nextTimes(schedule: Schedule, now: number): number[] {
  try {
    return isActive(schedule)
      ? nextOccurrences(timetableOf(schedule), Math.max(schedule.reached, now), NEXT_TIMES)
      : [];
  } catch {
    return [];
  }
}

async function describe(ctx: Context, schedule: Schedule, stored: Payload | undefined): Promise<ScheduleDescription> {
  const { name, namespace, cron, timeZone, queue, activity, overlap, declared, enabled, paused } = schedule;
  const input = stored?.size === undefined ? forCaller(ctx, await ctx.payloads.load(stored)) : undefined;
  const options = optionsForCaller(ctx, schedule.options);
  return {
    ...{ name, namespace, cron, timeZone, queue, activity, input, options, overlap, declared, enabled, paused },
    packedPayloads: mustBePacked(schedule.input) || undefined,
    large: stored?.size === undefined ? undefined : { input: stored.size },
    catchUpMs: schedule.catchUpMs ?? null,
    redriveIntervalMs: schedule.redriveMs,
    next: nextTimes(schedule, ctx.now()).map(isoTime),
    waiting: schedule.waiting.map(isoTime),
    error: schedule.error,
    recentRuns: schedule.runs.slice(-SCHEDULE_LIMITS.history).map(({ taskId, time, startedAt, manual }) => ({
      taskId,
      scheduledTime: isoTime(time),
      startedAt: isoTime(startedAt),
      manual,
    })),
    recentSkips: schedule.skips.map(({ reason, from, to }) => ({ reason, from: isoTime(from), to: isoTime(to) })),
  };
}
