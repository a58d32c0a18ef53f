import { quote } from "../../protocol/text.ts";
import { attemptLimit, timeOut } from "../../rules/attempts.ts";
import { errorData, fail } from "../../rules/endings.ts";
import { hasEnded, isIn, payloadRefs, type TaskIn } from "../../rules/task.ts";
import type { Stored } from "../../store/table.ts";
import { type Found, type TaskItem, taskIn } from "../../store/tasks.ts";
import type { Context } from "../context.ts";
import { enforceWait } from "../queues/waits.ts";
import { payDebts } from "./debts.ts";
import { changeTask } from "./transitions.ts";

function suspendedTooLong({ id, status }: TaskIn<"suspended">) {
  const message = `Task ${quote(id)} was not resumed within the timeout of its suspend.`;
  return errorData("TIMED_OUT", message, { clock: "suspend", key: status.key });
}

/** Times a running attempt out if it is past its limit. */
export function enforceAttempt(ctx: Context, found: Found) {
  return changeTask(ctx, found, ({ task }) => {
    if (!isIn(task, "running")) return undefined;
    const { clock, at } = attemptLimit(task);
    return at <= ctx.now() ? timeOut(task, clock, ctx.terms()) : undefined;
  });
}

/** Does whatever a task was due for. */
export async function wakeTask(ctx: Context, stored: Stored<TaskItem>): Promise<void> {
  const item = stored.doc;
  if (!("id" in item)) return;
  const found = { ref: item, stored, task: taskIn(item, ctx.now()) };
  if (isIn(item, "parked")) return void (await enforceWait(ctx, found));
  if (item.owed) return payDebts(ctx, [found]);
  if (hasEnded(item)) {
    await ctx.payloads.remove(payloadRefs(item));
    return void (await ctx.table.remove(stored));
  }
  await changeTask(ctx, found, ({ task }) => {
    const now = ctx.now();
    if (isIn(task, "delayed") && task.status.until <= now) return { ...task, status: { state: "ready" } };
    if (!isIn(task, "suspended") || (task.status.until ?? Number.POSITIVE_INFINITY) > now) return undefined;
    return fail(task, suspendedTooLong(task), ctx.terms());
  });
}
