import type { Context } from "../context.ts";
import type { Effect, EffectOf, OutboxOwner, OwedEffect, WithEffects } from "../effects/effect.ts";
import type { Key } from "./keys.ts";
import { clearOwed, type HasOutbox } from "./outbox.rules.ts";
import type { Changed, ChangeOptions, Decide, ItemType, Stored } from "./table.ts";

/** A busy item fills its outbox again while it is being emptied. After this many rounds, a timer carries on. */
const MOST_ROUNDS = 4;

/** Asks for whatever an item owes to be run. */
export function emptyOutbox<Doc>(itemType: ItemType<Doc>, stored: Stored<Doc>, round = 0): Effect[] {
  if (!itemType.outbox?.(stored.doc)) return [];
  // The type has just shown that this document has an outbox, which is all that the dispatcher uses of it.
  const owner = { itemType, stored } as OutboxOwner;
  return [{ type: "emptyOutbox", ...owner, round }];
}

/**
 * What a write asks for on behalf of its item's outbox. Only the writer that begins an outbox empties it. It goes on
 * with whatever others add meanwhile, so that a busy item's effects are run once, and in batches.
 */
export function afterWrite<Doc>(itemType: ItemType<Doc>, before: Doc | undefined, stored: Stored<Doc>): Effect[] {
  const alreadyBegun = before !== undefined && itemType.outbox?.(before) !== undefined;
  return alreadyBegun ? [] : emptyOutbox(itemType, stored);
}

/** `Table.change`, for an item that may come to owe effects. */
export async function changeItem<Doc extends HasOutbox>(
  ctx: Context,
  itemType: ItemType<Doc>,
  key: Key,
  decide: Decide<Doc>,
  options?: ChangeOptions<Doc>,
): Promise<WithEffects<Changed<Doc>>> {
  const result = await ctx.table.change(itemType, key, decide, options);
  const { stored, changed, before } = result;
  return { ...result, effects: changed && stored ? afterWrite(itemType, before, stored) : [] };
}

/** Takes effects that have run out of their outbox, and asks for any that were added meanwhile. */
export async function clearOutbox(
  ctx: Context,
  { itemType, stored, round }: EffectOf<"emptyOutbox">,
  done: readonly OwedEffect[],
): Promise<Effect[]> {
  const ranAll = done.length === stored.doc.outbox?.effects.length;
  const leaveToTimer = ranAll && (round + 1 >= MOST_ROUNDS || !ctx.hasTime());
  const clear = (doc?: HasOutbox) => doc && clearOwed(doc, done, { now: ctx.now(), leaveToTimer });
  const cleared = await ctx.table.change(itemType, stored.key, clear, { known: { stored } });
  return cleared.stored && ranAll && !leaveToTimer ? emptyOutbox(itemType, cleared.stored, round + 1) : [];
}
