import type { Context } from "../../context.ts";
import type { Effect, WithEffects } from "../../effects/effect.ts";
import { newTask } from "../../matching/create.ts";
import { changeTask } from "../../matching/transitions.ts";
import { NOT_ACCEPTING } from "../../matching/waiting.rules.ts";
import { enforceWaits } from "../../matching/waits.ts";
import { TaskberthError } from "../../protocol/errors.ts";
import type { GroupOptions } from "../../protocol/groups.ts";
import type { TextMap } from "../../protocol/metadata.ts";
import type { Requirement } from "../../protocol/offers.ts";
import { received } from "../../protocol/packing.ts";
import type { Options } from "../../protocol/tasks.ts";
import { afterAttemptLimit } from "../../tasks/attempts.rules.ts";
import { isDraining } from "../../tasks/drain.store.ts";
import { fail } from "../../tasks/endings.rules.ts";
import type { NewTask } from "../../tasks/fields.rules.ts";
import { isIn } from "../../tasks/task.rules.ts";
import type { Found } from "../../tasks/task.store.ts";
import { traitsOf } from "../../tasks/traits.rules.ts";

export interface Call extends Requirement {
  requestId: string;
  kind: "call" | "query";
  queue: string;
  activity: string;
  input?: unknown;
  headers?: TextMap;
  node?: string;
  group?: GroupOptions;
  tags?: TextMap;
  affinity?: Options["affinity"];
  timeout: number;
}

/** The task behind a `call` or `query`. */
export function taskOfCall(ctx: Context, namespace: string, call: Call): NewTask {
  const { requestId, kind, queue, activity, headers, node, requires, needs, group, tags, affinity, timeout } = call;
  if (group && kind === "query") {
    const message = "Invalid query: it passes every limit, so it takes no group. Use a call.";
    throw new TaskberthError("INVALID_REQUEST", message, { details: { field: "group" } });
  }
  const input = received(call.input, "input", ctx);
  const request = { kind, deadline: ctx.now() + timeout };
  const options = { node, requires, needs, group, tags, affinity, timeout };
  return newTask({ namespace, id: `call:${requestId}`, queue, activity, input, headers, options, request });
}

type Checked = WithEffects<{ found: Found }>;

async function timeOutIfDue(ctx: Context, found: Found): Promise<Checked> {
  const result = await changeTask(ctx, found, ({ task }) => afterAttemptLimit(task, ctx.forRules()));
  const { before } = result;
  const abort: Effect[] = isIn(before, "running") ? [{ type: "abortRun", task: before, reason: "TIMED_OUT" }] : [];
  return { found: result.found, effects: [...result.effects, ...abort] };
}

/**
 * Ends a call that is overdue, or that is still parked when the deployment is drained. This is done when its caller asks
 * for the answer, because a waiting caller is more punctual than a timer. Any other task is left as it is.
 */
export async function endCallIfDue(ctx: Context, found: Found): Promise<Checked> {
  const { task } = found;
  if (!task || traitsOf(task).deadline === undefined) return { found, effects: [] };
  if (!isIn(task, "parked")) return timeOutIfDue(ctx, found);
  if (await isDraining(ctx.table)) {
    return changeTask(ctx, found, ({ task }) =>
      isIn(task, "parked") ? fail(task, NOT_ACCEPTING, ctx.forRules()) : undefined,
    );
  }
  if ((task.status.checkAt ?? 0) > ctx.now()) return { found, effects: [] };
  const { founds, effects } = await enforceWaits(ctx, [{ ...found, task }]);
  return { found: founds[0] ?? found, effects };
}
