// An annex is a set of items that belong to a task and are too many for the task to list, such as a stream's pages. They
// share a partition key with a head, which is written before them and removed after them.

import * as z from "zod";
import type { Context } from "../context.ts";
import type { Effect } from "../effects/effect.ts";
import { expr } from "../table/expression.ts";
import { type Key, splitKey } from "../table/keys.ts";
import type { ItemType, Stored } from "../table/table.ts";
import { OUTLASTS_FUNCTION_MS } from "../wiring.ts";
import { auditTimeFor } from "./endings.rules.ts";
import { removeWithHolds } from "./payloads.ts";
import type { Task } from "./task.rules.ts";
import { type Found, findTask } from "./task.store.ts";

const headSchema = z.object({ taskId: z.string(), auditAt: z.number() });
export type Head = z.output<typeof headSchema>;
export const HEAD: ItemType<Head> = { schema: headSchema, dueAt: ({ auditAt }) => auditAt };

/** The other items of an annex have sort keys that come after this. */
const HEAD_SK = "H";

const headKey = (pk: string): Key => ({ pk, sk: HEAD_SK });

/** Writes the head of an annex, which leads an audit to `taskId`. Its key is of a prefix, a namespace and an id. */
export function openAnnex(ctx: Context, pk: string, taskId: string, writer: Task): Promise<void> {
  return ctx.table.putAll(HEAD, [{ key: headKey(pk), doc: { taskId, auditAt: auditTimeFor(writer, ctx.forRules()) } }]);
}

/** Has an annex audited at once, by a writer who finds that its task has not taken what it wrote. */
export async function doubtAnnex(ctx: Context, pk: string, taskId: string): Promise<void> {
  await ctx.table.change(HEAD, headKey(pk), () => ({ taskId, auditAt: ctx.now() }));
}

/** Brings the last audit of an annex forward to when no write to it can still be under way. */
export async function closeAnnex(ctx: Context, pk: string): Promise<void> {
  const auditAt = Math.ceil(ctx.now() + OUTLASTS_FUNCTION_MS);
  await ctx.table.change(HEAD, headKey(pk), (head) => head && { ...head, auditAt });
}

/** Removes about a megabyte of items. False where there were none left. */
export async function removeSome(ctx: Context, pk: string): Promise<boolean> {
  const keys = [expr`pk = ${pk}`, expr`sk > ${HEAD_SK}`];
  const items = await ctx.table.requests.query({ keys, enough: ({ length }) => length > 0 });
  await removeWithHolds(ctx, items);
  return items.length > 0;
}

/** Removes an annex that no task needs, and otherwise sets the time of its next audit. */
export async function auditAnnex(
  ctx: Context,
  head: Stored<Head>,
  findOwner: (named: Found, id: string) => Promise<Task | undefined>,
): Promise<Effect[]> {
  const [, namespace = "", id = ""] = splitKey(head.key.pk);
  const owner = await findOwner(await findTask(ctx.table, { namespace, id: head.doc.taskId }), id);
  if (owner) await ctx.table.put(HEAD, head.key, { ...head.doc, auditAt: auditTimeFor(owner, ctx.forRules()) }, head);
  else if (await removeSome(ctx, head.key.pk)) ctx.wakeups.recheck(head.key);
  else await ctx.table.remove(head);
  return [];
}
