// What happens when a message says that an item is due.

import type { Context } from "../context.ts";
import type { Effect } from "../effects/effect.ts";
import { inParallel, PARALLEL_CALLS } from "../parallel.ts";
import { present } from "../protocol/collections.ts";
import type { Due } from "./due.ts";
import { TIMER_REACH_MS } from "./due.ts";
import type { Key } from "./keys.ts";
import { emptyOutbox } from "./outbox.ts";
import type { ItemType, Stored } from "./table.ts";
import { wakeTimeOf } from "./table.ts";

/** Reads the items that a message names, and does what each is due for. */
export type Waker = (ctx: Context, timers: readonly Due[]) => Promise<Effect[]>;

/** Must move each item's due time on or clear it. Until it does, every sweep wakes the item again. */
type Act<Item> = (ctx: Context, due: readonly Item[]) => Promise<Effect[]>;

export const hasCome = (ctx: Context, time: number | undefined) => time !== undefined && time <= ctx.now();

/** Sends a timer again that came too early. If its item's time has been moved, whoever moved it has sent another. */
export function resendIfEarly(ctx: Context, { key, at }: Due, dueAt: number | undefined): void {
  if (dueAt === at && !hasCome(ctx, at) && at - ctx.now() <= TIMER_REACH_MS) ctx.wakeups.due(key, at);
}

export function documentWaker<Doc>(type: ItemType<Doc>, act?: Act<Stored<Doc>>): Waker {
  return async (ctx, timers) => {
    const items = await ctx.table.getMany(
      type,
      timers.map(({ key }) => key),
    );
    for (const [index, stored] of items.entries()) {
      if (stored) resendIfEarly(ctx, timers[index] as Due, wakeTimeOf(type, stored.doc));
    }
    const found = items.filter(present);
    const owing = found.filter(({ doc }) => hasCome(ctx, type.outbox?.(doc)?.dueAt));
    const due = found.filter(({ doc }) => hasCome(ctx, type.dueAt?.(doc)));
    const effects = act ? await act(ctx, due) : [];
    return [...owing.flatMap((stored) => emptyOutbox(type, stored)), ...effects];
  };
}

/** Gives each item its turn while there is time, and sends timers for the rest. */
export function whileThereIsTime<Item extends { key: Key }>(
  act: (ctx: Context, item: Item) => Promise<Effect[]>,
): Act<Item> {
  return async (ctx, due) => {
    const effects = await inParallel(due, async (item, index) => {
      if (index < PARALLEL_CALLS || ctx.hasTime()) return act(ctx, item);
      ctx.wakeups.due(item.key, ctx.now());
      return [];
    });
    return effects.flat();
  };
}
