import type { Context } from "../context.ts";
import { objectName } from "../objects/objects.store.ts";
import { inParallel } from "../parallel.ts";
import { present } from "../protocol/collections.ts";
import { objectIn, toPlain } from "../protocol/packing.ts";
import type { JobOptions } from "../protocol/tasks.ts";
import { quote } from "../protocol/text.ts";
import { digest } from "../table/digest.rules.ts";
import type { Item } from "../table/expression.ts";
import { type Key, keyId } from "../table/keys.ts";
import { keyOf } from "../table/requests.ts";
import { LOST } from "../table/table.ts";
import { inline, type NewTask, type Payload } from "./fields.rules.ts";
import { firstPayloads, heldPayloads, newOwnership, refsOf } from "./payloads.rules.ts";
import type { TaskRef } from "./task.rules.ts";
import { type Found, fenceTask, findTask, storedTask } from "./task.store.ts";

/** A task just past its retention counts, since by another function's clock it may still be retried. */
export function refsHeldIn(found: Found): string[] {
  const task = storedTask(found);
  return task ? refsOf(heldPayloads(task)) : [];
}

/** Removes those of the payloads that the task did not come to hold. It is fenced first, in case a write is still on its way. */
export async function discardPayloads(ctx: Context, task: TaskRef, refs: readonly string[]): Promise<void> {
  const unheld = await ctx.table.untilHeld(`Task ${quote(task.id)}`, async () => {
    const found = await findTask(ctx.table, task);
    const others = refs.filter((ref) => !refsHeldIn(found).includes(ref));
    return others.length === 0 || (await fenceTask(ctx.table, found)) ? others : LOST;
  });
  await inParallel(unheld, (ref) => ctx.payloads.removeUnlessPassedOn(ref, { link: 0 }));
}

/**
 * Names a new task as the holder of the payloads that its parent stored for it. This comes after the task is created
 * and before the parent's outbox is cleared, so that whichever of the two is named does hold them.
 */
export async function passPayloadsOn(ctx: Context, task: NewTask): Promise<void> {
  const holder = { type: "task", namespace: task.namespace, id: task.id } as const;
  await inParallel(refsOf(firstPayloads(task)), (ref) => ctx.payloads.passOn(ref, holder, task.chain?.link ?? 1));
}

/** A payload as text, for another task to hold. */
export async function copyPayload(ctx: Context, payload: Payload | undefined): Promise<Payload | undefined> {
  return inline(await ctx.payloads.load(payload));
}

/** A payload as the caller of this invocation can read it. Throws where it cannot. */
export const forCaller = (ctx: Context, wire: unknown): unknown => (ctx.isPacked ? wire : toPlain(wire));

/** The options of a schedule or a sequence, as the caller can read them. */
export function optionsForCaller(ctx: Context, { cleanup, ...options }: JobOptions<number>): JobOptions<number> {
  return { ...options, cleanup: cleanup && { ...cleanup, input: forCaller(ctx, cleanup.input) } };
}

/** Throws unless the objects among these payloads can be held. A batch asks first, so that one bad entry fails alone. */
export async function requireUploads(ctx: Context, namespace: string, wires: readonly unknown[]): Promise<void> {
  const forms = wires.map(objectIn).filter(present);
  await inParallel(forms, (form) => ctx.objects.confirm(objectName(namespace, form.object), form));
}

/**
 * Holds the objects among the payloads that an item is to have in its document. The item keeps the names of the holds as
 * its `holds`, and is removed by `removeWithHolds`. A repeat makes the same holds.
 */
export async function holdObjects(
  ctx: Context,
  item: Key & { namespace: string },
  wires: readonly unknown[],
): Promise<string[] | undefined> {
  const objects = wires.filter(objectIn).map(inline).filter(present);
  if (objects.length === 0) return undefined;
  const ownership = newOwnership({ type: "item", ...item }, ctx.forRules());
  return refsOf(await inParallel(objects, (payload) => ctx.payloads.save(payload, ownership, digest(keyId(item)))));
}

export const holdsOf = (item: Item | undefined): string[] => JSON.parse(item?.doc?.S ?? "{}").holds ?? [];

/** Removes items that may hold objects. Their holds go first, because only the items lead to those. */
export async function removeWithHolds(ctx: Context, items: readonly Item[]): Promise<void> {
  await ctx.payloads.remove(items.flatMap(holdsOf));
  await ctx.table.removeAll(items.map(keyOf));
}
