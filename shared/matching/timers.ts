// What happens to a task when a time that it has set comes.

import type { Context } from "../context.ts";
import { type Effect, effectsOf } from "../effects/effect.ts";
import { inParallel, together } from "../parallel.ts";
import { quote } from "../protocol/text.ts";
import type { Stored } from "../table/table.ts";
import { errorData, fail, type RuleContext } from "../tasks/endings.rules.ts";
import { ownPayloads, refsOf } from "../tasks/payloads.rules.ts";
import { awake, type Draft, hasEnded, isIn, type Task } from "../tasks/task.rules.ts";
import { type Found, foundIn, storedTask, type TaskItem } from "../tasks/task.store.ts";
import type { Parked } from "./lanes.ts";
import { changeTasks } from "./transitions.ts";
import { enforceWaits } from "./waits.ts";

/** Makes a delayed task ready, once its time is up. A suspended one fails then, unless it waits in a step. */
function afterWait(task: Task | undefined, rules: RuleContext): Draft | undefined {
  if (isIn(task, "delayed") && task.status.until <= rules.now) return awake(task, "time");
  if (!isIn(task, "suspended") || (task.status.until ?? Number.POSITIVE_INFINITY) > rules.now) return undefined;
  if (task.status.step !== undefined) return awake(task, "time");
  const message = `Task ${quote(task.id)} was not resumed within the timeout of its suspend.`;
  return fail(task, errorData("TIMED_OUT", message, { clock: "suspend", key: task.status.key }), rules);
}

/** Removes a task that is past its retention. Its payloads go first, because only the task leads to them. */
async function removeIfEnded(ctx: Context, found: Found): Promise<void> {
  const task = storedTask(found);
  if (!task || !found.stored || !hasEnded(task)) return;
  await ctx.payloads.remove(refsOf(ownPayloads(task)));
  await ctx.table.remove(found.stored);
}

/** Does whatever the tasks were due for. */
export async function wakeTasks(ctx: Context, due: readonly Stored<TaskItem>[]): Promise<Effect[]> {
  const founds = due.map((stored) => foundIn(stored, ctx.now()));
  const parked = founds.filter((found): found is Parked => isIn(found.task, "parked"));
  const [enforced, woken] = await together(
    enforceWaits(ctx, parked),
    changeTasks(ctx, founds, ({ task }) => afterWait(task, ctx.forRules())),
    inParallel(founds, (found) => removeIfEnded(ctx, found)),
  );
  return effectsOf([enforced, woken]);
}
