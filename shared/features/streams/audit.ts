import type { Context } from "../../context.ts";
import type { Effect } from "../../effects/effect.ts";
import type { Stored } from "../../table/table.ts";
import { endOfChain } from "../../tasks/chains.ts";
import { auditTimeFor } from "../../tasks/endings.rules.ts";
import { findTask } from "../../tasks/task.store.ts";
import { needsStream } from "./stream.rules.ts";
import { HEAD, type Head, removeSomePages, streamOf } from "./stream.store.ts";

/** Removes a stream whose task has gone or never took it up, and otherwise sets the time of its next audit. */
export async function auditStream(ctx: Context, head: Stored<Head>): Promise<Effect[]> {
  const stream = streamOf(head.key);
  const first = await findTask(ctx.table, { namespace: stream.namespace, id: head.doc.taskId });
  const { task } = await endOfChain(ctx, first);
  if (task && needsStream(task, stream.id)) {
    await ctx.table.put(HEAD, head.key, { ...head.doc, auditAt: auditTimeFor(task, ctx.forRules()) }, head);
  } else if (await removeSomePages(ctx.table, stream)) ctx.wakeups.recheck(head.key);
  else await ctx.table.remove(head);
  return [];
}
