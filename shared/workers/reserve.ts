import type { Context } from "../context.ts";
import { quarantinesIn } from "../features/quarantine/conduct.rules.ts";
import { batches } from "../protocol/batches.ts";
import { roomByBank } from "./banks.rules.ts";
import { reserveInBank, reserveSlots, SLOTS_PER_WRITE } from "./slots.store.ts";
import { type Claimant, type Profile, roomFor, roomOf, type Slot, wasRead } from "./worker.rules.ts";
import { readWorker } from "./worker.store.ts";

/** Tasks whose slots one write reserves. */
export interface Portion<Task> {
  tasks: Task[];
  bank?: number;
  /** For a bank: these are the last of the worker's free slots. */
  fills?: boolean;
}

/** Splits tasks, in order, into portions. A worker with banks is read for that, unless it just has been. Tasks beyond its room are left out. */
export async function portionsFor<Task>(
  ctx: Context,
  profile: Profile,
  tasks: Task[],
  claimant: Claimant,
): Promise<Portion<Task>[]> {
  if (profile.banks === undefined) {
    const portions = batches(tasks, SLOTS_PER_WRITE).map((batch) => ({ tasks: batch }));
    // A write that gives out units is conditional on the worker as it was read, so only one can hold.
    return profile.resources ? portions.slice(0, 1) : portions;
  }
  const worker = wasRead(profile) ? profile : await readWorker(ctx.table, profile.id);
  if (!worker || (!wasRead(profile) && quarantinesIn(worker.conduct).length > 0)) return [];
  const now = ctx.now();
  const fitting = tasks.slice(0, roomFor(worker, claimant, now));
  const portions: Portion<Task>[] = [];
  let taken = 0;
  for (const { bank, room } of roomByBank(worker)) {
    const some = fitting.slice(taken, taken + room);
    taken += some.length;
    if (some.length > 0) portions.push({ tasks: some, bank, fills: taken === roomOf(worker, now) });
  }
  return portions;
}

/** Reserves a portion's slots, all or none, and says whether the worker was then without a free one. */
export async function reserve(
  ctx: Context,
  worker: Profile,
  { tasks: slots, bank, fills = false }: Portion<Slot>,
  claimant: Claimant,
) {
  if (bank === undefined) {
    const reserved = await reserveSlots(ctx.table, worker, slots, claimant);
    if (reserved) return { held: true, full: reserved.room === 0 };
  } else if (await reserveInBank(ctx.table, worker, bank, slots)) {
    return { held: true, full: fills };
  }
  // The refusal may be that of a resend whose first try was applied.
  const current = await readWorker(ctx.table, worker.id);
  const held = current?.slots.some(({ token }) => token === slots[0]?.token) ?? false;
  return { held, full: !current || roomOf(current, ctx.now()) === 0 };
}
