// What a handler may ask for while it runs.
import type * as z from "zod";
import type { Context } from "../context.ts";
import { runEffects } from "../effects/dispatcher.ts";
import { readOutcomes } from "../features/forks/outcomes.ts";
import { changeTask } from "../matching/transitions.ts";
import { TaskberthError } from "../protocol/errors.ts";
import { received } from "../protocol/packing.ts";
import { quote } from "../protocol/text.ts";
import type { childrenRequest, progressReport } from "../protocol/workers.ts";
import { extendAttempt } from "../tasks/attempts.rules.ts";
import { inline } from "../tasks/fields.rules.ts";
import { isHeldBy } from "../tasks/task.rules.ts";
import { findTask } from "../tasks/task.store.ts";

export async function storeProgress(ctx: Context, namespace: string, args: z.output<typeof progressReport>) {
  const progress = inline(received(args.details, "progress", { isPacked: ctx.isPacked, isSmall: true }));
  const found = await findTask(ctx.table, { namespace, id: args.taskId });
  const { changed, effects } = await changeTask(ctx, found, ({ task }) => {
    if (!isHeldBy(task, args.worker, args.token)) return undefined;
    const now = ctx.now();
    const heard = { ...task, progress: progress ?? task.progress, status: { ...task.status, progressAt: now } };
    return args.extendBy === undefined ? heard : extendAttempt(heard, now + args.extendBy);
  });
  await runEffects(ctx, effects);
  return { stored: changed };
}

export async function readChildren(ctx: Context, namespace: string, args: z.output<typeof childrenRequest>) {
  const { task } = await findTask(ctx.table, { namespace, id: args.taskId });
  const refuse = (why: string) =>
    new TaskberthError("INVALID_STATE", `Task ${quote(args.taskId)} cannot read children: ${why}.`);
  if (!isHeldBy(task, args.worker, args.token)) throw refuse("this run is over");
  if (!task.joins) throw refuse("it is not the join of a fork");
  return readOutcomes(ctx, { namespace, id: task.joins.id }, task.joins.counts.total, args.from);
}
