import type { Context } from "../context.ts";
import { type Effect, effectsOf } from "../effects/effect.ts";
import { inParallel, together } from "../parallel.ts";
import { afterWrite } from "../table/outbox.ts";
import { withFollowUps } from "./follow-ups.rules.ts";
import { heldPayloads, newOwnership, ownPayloads, refsOf, replacePayloads } from "./payloads.rules.ts";
import { needsItem } from "./payloads.store.ts";
import { type Decision, type Draft, isIn, type Task } from "./task.rules.ts";
import { type Found, findTask, storedTask, TASK, taskKey } from "./task.store.ts";
import { traitsOf } from "./traits.rules.ts";

/** A decision about a task that is ready to be written, and the item that it was made on. */
export interface Change {
  found: Found;
  next: Draft;
  /** The payload items that were stored for it. */
  newRefs: string[];
}

/** The changes whose writes held, each with the item as written, and what those writes ask for. */
export interface Written {
  saved: { change: Change; found: Found }[];
  effects: Effect[];
}

/** Writes each change, unless its task has changed since it was found. */
export type Commit = (changes: readonly Change[]) => Promise<Written>;

export function allWritten(parts: readonly Written[]): Written {
  return { saved: parts.flatMap(({ saved }) => saved), effects: effectsOf(parts) };
}

/** Adds what a decision owes, and stores what must exist before it is written, such as its large payloads. */
export async function prepareChange(ctx: Context, found: Found, decision: Decision): Promise<Change> {
  const draft = withFollowUps(ctx.features.followUps, found.task, decision, ctx.forRules());
  const holder = { type: "task", namespace: draft.namespace, id: draft.id } as const;
  const moving = inParallel(heldPayloads(draft).filter(needsItem), async (payload) => {
    const item = await ctx.payloads.save(payload, newOwnership(holder, ctx.forRules()));
    return [payload, item] as const;
  });
  const [moved] = await together(moving, ctx.features.beforeWrite(ctx, found, draft));
  const items = new Map(moved);
  return { found, next: replacePayloads(draft, items), newRefs: refsOf([...items.values()]) };
}

function payloadsLetGo(found: Found, task: Task): Effect[] {
  const before = storedTask(found);
  const kept = refsOf(heldPayloads(task));
  const refs = before ? refsOf(ownPayloads(before)).filter((ref) => !kept.includes(ref)) : [];
  return refs.length > 0 ? [{ type: "removePayloads", refs }] : [];
}

async function save(ctx: Context, found: Found, task: Task, showsWrite?: (current?: Task) => boolean) {
  const stored = await ctx.table.put(TASK, taskKey(task), task, found.stored);
  if (stored) return { ref: found.ref, stored, task };
  const current = showsWrite && (await findTask(ctx.table, task));
  return current && showsWrite(current.task) ? current : undefined;
}

/**
 * Writes a task, unless its item has changed since the decision was made. A refusal can also be that of a resend whose
 * first try was applied. A caller that has to know gives `showsWrite`, which is then asked about the task as it stands.
 */
export async function writeTask(
  ctx: Context,
  change: Change,
  task: Task,
  showsWrite?: (current?: Task) => boolean,
): Promise<Written> {
  const before = change.found;
  const found = await save(ctx, before, task, showsWrite);
  if (!found?.stored) return { saved: [], effects: [] };
  const hasJustFailed = isIn(task, "failed") && !isIn(before.task, "failed");
  if (hasJustFailed && traitsOf(task).onRecord) ctx.meter.add("TasksFailed", 1, task);
  ctx.features.countWrite(ctx, before.task, task);
  const owed = afterWrite(TASK, before.stored?.doc, found.stored);
  const effects = [...owed, ...payloadsLetGo(before, task), ...ctx.features.afterWrite(before.task, task)];
  return { saved: [{ change, found }], effects };
}
