// Stores named results for the run that holds a task, and gives them back to later runs.

import * as z from "zod";
import type { Context } from "../../context.ts";
import { runEffects } from "../../effects/dispatcher.ts";
import type { Effect } from "../../effects/effect.ts";
import { changeTask } from "../../matching/transitions.ts";
import { isoTime } from "../../protocol/clock.ts";
import { TaskberthError } from "../../protocol/errors.ts";
import { received } from "../../protocol/packing.ts";
import type { StepAnswer, StepsPage, stepReport, stepsRequest } from "../../protocol/steps.ts";
import type { TaskDescription } from "../../protocol/tasks.ts";
import { quote } from "../../protocol/text.ts";
import type { Stored } from "../../table/table.ts";
import { auditAnnex, doubtAnnex, type Head, openAnnex } from "../../tasks/annexes.ts";
import { inline, mustBePacked } from "../../tasks/fields.rules.ts";
import { forCaller } from "../../tasks/payloads.ts";
import { isHeldBy, type Task, type TaskIn } from "../../tasks/task.rules.ts";
import { findTask } from "../../tasks/task.store.ts";
import { annexIdOf, putStep, readSomeSteps, stepsPk } from "./step.store.ts";

/** An SDK stores a resume's value like this. One that cannot upload may need more than the limit of a payload for that. */
const answerToWait = z.strictObject({ timedOut: z.literal(false), value: z.unknown() });

function receivedResult(ctx: Context, sent: unknown): unknown {
  const answer = answerToWait.safeParse(sent).data;
  const checked = received(answer ? answer.value : sent, "result", { isPacked: ctx.isPacked && !answer });
  return answer ?? checked;
}

/** A task is written only for its first step or its first packed one, or where a step must count as a report of progress. */
function withStep(task: TaskIn<"running">, result: unknown, now: number): Task | undefined {
  const { stepsSince = task.run, status, options } = task;
  const readsPacked = task.readsPacked ?? (mustBePacked(inline(result)) || undefined);
  const isNews =
    task.stepsSince === undefined || readsPacked !== task.readsPacked || options.progressTimeout !== undefined;
  return isNews ? { ...task, stepsSince, readsPacked, status: { ...status, progressAt: now } } : undefined;
}

/** The task is read again after the write. If the run still holds it then, every later run will find the step. */
export async function storeStep(
  ctx: Context,
  namespace: string,
  { worker, token, taskId, name, result: sent }: z.output<typeof stepReport>,
): Promise<StepAnswer> {
  const result = receivedResult(ctx, sent);
  const ref = { namespace, id: taskId };
  const before = await findTask(ctx.table, ref);
  if (!isHeldBy(before.task, worker, token)) return { stored: false };

  if (before.task.stepsSince === undefined) await openAnnex(ctx, stepsPk(before.task), taskId, before.task);
  const { found, effects } = await changeTask(ctx, before, ({ task }) =>
    isHeldBy(task, worker, token) ? withStep(task, result, ctx.now()) : undefined,
  );
  await runEffects(ctx, effects);
  const { task } = found;
  if (!isHeldBy(task, worker, token)) return { stored: false };

  const earlier = await putStep(ctx, task, task.stepsSince ?? task.run, { name, result, storedAt: ctx.now() });
  const after = await findTask(ctx.table, ref);
  if (!after.task) await doubtAnnex(ctx, stepsPk(task), taskId);
  if (!isHeldBy(after.task, worker, token)) return { stored: false };
  return { stored: true, earlier: earlier && { name, result: forCaller(ctx, earlier.result) } };
}

export async function readSteps(
  ctx: Context,
  namespace: string,
  { worker, token, taskId, after }: z.output<typeof stepsRequest>,
): Promise<StepsPage> {
  const { task } = await findTask(ctx.table, { namespace, id: taskId });
  if (!isHeldBy(task, worker, token)) {
    throw new TaskberthError("INVALID_STATE", `Task ${quote(taskId)} cannot read its steps: this run is over.`);
  }
  const { steps, hasMore } = await readSomeSteps(ctx.table, task, after);
  const named = steps.map(({ name, result }) => ({ name, result: forCaller(ctx, result) }));
  return { steps: named, next: hasMore ? steps.at(-1)?.name : undefined };
}

/** What a description says of a task's steps. It is held to one read. */
export async function describeSteps(ctx: Context, task: Task): Promise<Pick<TaskDescription, "steps" | "moreSteps">> {
  const { steps, hasMore } = await readSomeSteps(ctx.table, task);
  if (steps.length === 0) return {};
  const inOrder = steps.toSorted((a, b) => a.storedAt - b.storedAt);
  return {
    steps: inOrder.map(({ name, storedAt }) => ({ name, storedAt: isoTime(storedAt) })),
    moreSteps: hasMore || undefined,
  };
}

/** Removes the steps of a task that has gone. */
export function auditSteps(ctx: Context, head: Stored<Head>): Promise<Effect[]> {
  return auditAnnex(ctx, head, async ({ task }, id) => (task && annexIdOf(task) === id ? task : undefined));
}
