import type { Context } from "../../context.ts";
import type { Effect } from "../../effects/effect.ts";
import { releaseTasks } from "../../matching/jobs.ts";
import { SECOND } from "../../protocol/limits.ts";
import { quote } from "../../protocol/text.ts";
import { stillOwed } from "../../table/outbox.rules.ts";
import type { Stored } from "../../table/table.ts";
import { LOST } from "../../table/table.ts";
import { purgeInputs } from "./inputs.store.ts";
import type { SequenceRef } from "./sequence.rules.ts";
import { DELETION, type Deletion, deletionKey, SEQUENCE, sequenceKey } from "./sequence.store.ts";

const DELETION_GRACE_MS = 10 * SECOND;

/** The intent is stored first, so that a deletion that has begun is finished whatever dies. */
export async function beginDeletion(ctx: Context, ref: SequenceRef): Promise<Effect[]> {
  const sequence = (await ctx.table.get(SEQUENCE, sequenceKey(ref)))?.doc;
  if (!sequence) return [];
  const intent = { ...ref, incarnation: sequence.incarnation, dueAt: ctx.now() + DELETION_GRACE_MS };
  const { stored } = await ctx.table.change(DELETION, deletionKey(intent), (current) => current ?? intent);
  return stored ? carryOutDeletion(ctx, stored) : [];
}

/** Releases the tasks that the sequence keeps, and then removes the sequence, its inputs and at last the intent. */
export async function carryOutDeletion(ctx: Context, intent: Stored<Deletion>): Promise<Effect[]> {
  const { namespace, incarnation } = intent.doc;
  const effects: Effect[] = [];
  await ctx.table.untilHeld(`The sequence ${quote(intent.doc.name)}`, async () => {
    const stored = await ctx.table.get(SEQUENCE, sequenceKey(intent.doc));
    if (stored?.doc.incarnation !== incarnation) return undefined;
    const blocking = stored.doc.blocked.map(({ taskId }) => ({ namespace, id: taskId }));
    effects.push(...(await releaseTasks(ctx, [...blocking, ...stillOwed(stored.doc, "releaseTask")])));
    return (await ctx.table.remove(stored)) ? undefined : LOST;
  });

  let purged = false;
  while (!purged && ctx.hasTime()) purged = await purgeInputs(ctx, intent.doc);
  if (purged) await ctx.table.remove(intent);
  return effects;
}
