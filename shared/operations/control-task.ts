import type { Context } from "../context.ts";
import { runEffects } from "../effects/dispatcher.ts";
import { withoutWindow } from "../features/claims/claims.rules.ts";
import { beginAgain } from "../features/cleanup/retry.ts";
import { reviveInJob } from "../features/forks/members.rules.ts";
import { findChildWaitingOn } from "../features/forks/outcomes.ts";
import type { Unblocking } from "../features/sequences/operations.ts";
import { taskToRetry } from "../features/sequences/operations.ts";
import type { SequenceRef } from "../features/sequences/sequence.rules.ts";
import { changeEndOfChain } from "../matching/jobs.ts";
import { TaskberthError } from "../protocol/errors.ts";
import { received } from "../protocol/packing.ts";
import type { Resumed, TaskState } from "../protocol/tasks.ts";
import { quote } from "../protocol/text.ts";
import { endOfChain } from "../tasks/chains.ts";
import { cancel, revive } from "../tasks/endings.rules.ts";
import { inline } from "../tasks/fields.rules.ts";
import { type Resume, resume, suspensionOf, wakes } from "../tasks/resumes.rules.ts";
import { awake, type Draft, isIn, type Task, type TaskRef } from "../tasks/task.rules.ts";
import { findTask } from "../tasks/task.store.ts";
import { traitsOf } from "../tasks/traits.rules.ts";

async function changeJob(ctx: Context, ref: TaskRef, decide: (task: Task) => Draft | undefined) {
  const changed = await changeEndOfChain(ctx, await findTask(ctx.table, ref), decide);
  await runEffects(ctx, changed.effects);
  return changed;
}

/** A running task is cancelled at once; its slot is freed when its worker reports that the handler has stopped. */
export async function cancelTask(ctx: Context, ref: TaskRef): Promise<{ state: TaskState }> {
  const { task } = await changeJob(ctx, ref, (current) => cancel(current, ctx.forRules()));
  return { state: task.status.state };
}

export async function resumeTask(
  ctx: Context,
  ref: TaskRef,
  request: Omit<Resume, "value"> & { value?: unknown },
): Promise<Resumed> {
  const { key } = request;
  const value = inline(received(request.value, "value", ctx));
  const resumeIt = (task: Task) => resume(task, { ...request, value });
  const last = await endOfChain(ctx, await findTask(ctx.table, ref));
  const isKept = key !== undefined && last.task?.resumes?.pending.some((early) => early.key === key);
  if (last.task?.fork && (isKept || resumeIt(last.task))) await refuseIfForChild(ctx, last.task, key);
  const { before, task, effects } = await changeEndOfChain(ctx, last, resumeIt);
  await runEffects(ctx, effects);
  if (before) return { outcome: wakes(before, key) ? "woken" : "kept" };
  return { outcome: "repeated", suspension: wakes(task, key) ? suspensionOf(task) : undefined };
}

/** A parent keeps a resume for its join, which would never start while a child waits for that very resume. */
async function refuseIfForChild(ctx: Context, parent: Task, key: string | undefined): Promise<void> {
  const child = await findChildWaitingOn(ctx, parent, key);
  if (!child) return;
  const what = key === undefined ? "a resume" : `the key ${quote(key)}`;
  const message = `Task ${quote(parent.id)} waits for its children, and it is the child ${quote(child.id)} that waits for ${what}. Resume that task.`;
  throw new TaskberthError("INVALID_STATE", message, { details: { state: parent.status.state, childId: child.id } });
}

function wrongState({ id, status: { state } }: Task, rule: string): TaskberthError {
  return new TaskberthError("INVALID_STATE", `Task ${quote(id)} is ${state}; ${rule}.`, { details: { state } });
}

const canBeRetried = (task: Task) => (isIn(task, "failed") || isIn(task, "cancelled")) && !traitsOf(task).runsOnce;

export async function retryTask(
  ctx: Context,
  ref: TaskRef,
  requestId: string,
  changes: { input?: unknown; fresh?: boolean } = {},
): Promise<void> {
  const { fresh } = changes;
  const input = inline(received(changes.input, "input", ctx));
  const isPlain = !input && !fresh;
  let wasRetriable = false;
  const { task: last, changed } = await changeJob(ctx, ref, (task) => {
    if (task.retriedBy === requestId) return undefined;
    if (task.skipped) throw wrongState(task, "its sequence has skipped it and gone on, so it cannot be retried");
    if (task.cleanupTask) return undefined;
    if (canBeRetried(task)) {
      wasRetriable = true;
      return reviveInJob(task, revive(task, requestId, { input, fresh }), !isPlain, ctx.forRules());
    }
    // Somebody else's retry came between this one's read and its write, and has done all that a plain one asks.
    if (wasRetriable && isPlain) return undefined;
    throw wrongState(task, "only a failed or cancelled task can be retried");
  });
  if (changed || !last.cleanupTask) return;
  const startOver = (first: Task, revived: Draft) => reviveInJob(first, revived, true, ctx.forRules());
  await runEffects(ctx, await beginAgain(ctx, last, { requestId, input, startOver }));
}

/** Ends a delay, a sleep or the wait between two attempts. */
export async function runTaskNow(ctx: Context, ref: TaskRef, requestId: string): Promise<void> {
  let wasDelayed = false;
  await changeJob(ctx, ref, (task) => {
    if (task.ranNowBy === requestId) return undefined;
    if (isIn(task, "delayed")) {
      wasDelayed = true;
      const released = withoutWindow(task, ctx.now()) ?? awake(task, "time");
      return { ...released, ranNowBy: requestId };
    }
    // Its time came between this request's read and its write.
    if (wasDelayed && !isIn(task, "cancelled")) return undefined;
    throw wrongState(task, "only a delayed task can be run now");
  });
}

/** Retries the task of an item that blocks a sequence. */
export async function retryItem(ctx: Context, ref: SequenceRef, request: Unblocking): Promise<void> {
  const id = await taskToRetry(ctx, ref, request);
  if (id !== undefined) await retryTask(ctx, { namespace: ref.namespace, id }, request.requestId);
}
