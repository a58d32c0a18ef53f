import type { Context } from "../../context.ts";
import { undeclaredRefusal } from "../../diagnosis/declarations.ts";
import { runEffects } from "../../effects/dispatcher.ts";
import { changeEndOfChain } from "../../matching/jobs.ts";
import { pausedFor } from "../../matching/queue.rules.ts";
import { readQueue } from "../../matching/queues.store.ts";
import { registerQueue } from "../../matching/queues.ts";
import { reviveError, TaskberthError } from "../../protocol/errors.ts";
import type { Move } from "../../protocol/tasks.ts";
import { quote } from "../../protocol/text.ts";
import { addressOf } from "../../tasks/address.rules.ts";
import { hasEnded, isIn, type Task, type TaskRef } from "../../tasks/task.rules.ts";
import { findTask } from "../../tasks/task.store.ts";
import { afterMove, withMove } from "./move.rules.ts";

/** Refuses a queue that a submit would refuse, and makes any other known. Gives how long it has been paused in all. */
async function prepareQueue(ctx: Context, task: Task, queue: string): Promise<number> {
  const address = addressOf({ ...task, queue });
  const refusal = await undeclaredRefusal(ctx, address);
  if (refusal) throw reviveError(refusal.error);
  const view = await readQueue(ctx.table, ctx.config, address);
  await registerQueue(ctx, view);
  return pausedFor(view.control, ctx.now());
}

function refuseUnlessWaiting(task: Task): void {
  if (!hasEnded(task) && !isIn(task, "running")) return;
  const { state } = task.status;
  const message = `Task ${quote(task.id)} is ${state}; only a task that waits can be moved.`;
  throw new TaskberthError("INVALID_STATE", message, { details: { state } });
}

/** Moves the task that a chain has reached. A repeat finds nothing to change, whatever has become of the task since. */
export async function moveTask(ctx: Context, ref: TaskRef, move: Move): Promise<{ moved: boolean }> {
  if (Object.values(move).every((value) => value === undefined)) {
    throw new TaskberthError("INVALID_REQUEST", "Invalid move: give a queue, node, requires, needs or priority.");
  }
  const last = await changeEndOfChain(ctx, await findTask(ctx.table, ref), () => undefined);
  const pausedMs = move.queue === undefined ? 0 : await prepareQueue(ctx, last.task, move.queue);
  const { changed, effects } = await changeEndOfChain(ctx, last.found, (task) => {
    const moved = withMove(task, move, ctx.config);
    if (moved) refuseUnlessWaiting(task);
    return moved && afterMove(task, moved, pausedMs, ctx.forRules());
  });
  await runEffects(ctx, [...last.effects, ...effects]);
  return { moved: changed };
}
