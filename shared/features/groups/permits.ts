// Frees permits, and finds those that no task holds any more.

import type { Context } from "../../context.ts";
import type { Effect } from "../../effects/effect.ts";
import { firstDraft } from "../../matching/create.ts";
import { inParallel } from "../../parallel.ts";
import { SECOND } from "../../protocol/limits.ts";
import { type Owed, stillOwed } from "../../table/outbox.rules.ts";
import { BUSY_ITEM_ATTEMPTS } from "../../table/outbox.ts";
import { continuedAs } from "../../tasks/chains.rules.ts";
import { hasEnded } from "../../tasks/task.rules.ts";
import { type Found, fenceTask, findTask, findTasks } from "../../tasks/task.store.ts";
import { readWorker } from "../../workers/worker.store.ts";
import { endOfChain } from "../chains/chains.ts";
import { fileIfDue } from "./filing.ts";
import { type Group, groupOf, hasRoomForLine } from "./group.rules.ts";
import { freePermits, groupContended, readGroup, type StoredGroup } from "./group.store.ts";
import { type HeldPermit, PERMITS_PER_WRITE, withoutPermits } from "./permits.rules.ts";
import { findPermits, readPermits } from "./permits.store.ts";
import { changeGroup } from "./writes.ts";

/** A function that has not written the task of a permit by then is taken for dead. */
const GRANT_MS = 30 * SECOND;

async function isUnused(ctx: Context, permit: HeldPermit, found: Found): Promise<boolean> {
  const { id, slot } = permit;
  if (slot) return !(await readWorker(ctx.table, slot.worker))?.slots.some(({ token }) => token === slot.token);
  const { task, stored } = found;
  if (task?.permit?.id === id || stillOwed(task, "keepPermit").some(({ permitId }) => permitId === id)) return false;
  if (stored?.rev !== permit.from) return true;
  // The task has not been written since the grant. Once it is fenced, it never will be with this permit.
  return ctx.now() - permit.grantedAt > GRANT_MS && fenceTask(ctx.table, found);
}

/**
 * Frees permits without contending for the group, and gives it as it then is. If that makes room for its line, `me`
 * becomes its settler, unless it has one.
 */
export async function free(ctx: Context, read: StoredGroup | undefined, done: readonly HeldPermit[], me: string) {
  let [stored, left] = [read, done];
  for (let losses = 0; stored && left.length > 0; ) {
    const { group } = stored;
    const some = left.slice(0, PERMITS_PER_WRITE);
    const next = withoutPermits(group, some);
    const settler = hasRoomForLine(next, ctx.now()) ? { id: me, since: Math.floor(ctx.now()) } : undefined;
    const saved = await freePermits(ctx.table, group, some, settler);
    if (saved) {
      await fileIfDue(ctx, group, next, saved);
      [stored, left] = [saved, left.slice(some.length)];
    } else {
      if (++losses === BUSY_ITEM_ATTEMPTS) throw groupContended(group);
      stored = await readGroup(ctx.table, group);
      left = await findAgain(ctx, stored, left);
    }
  }
  return stored;
}

/** Where these permits are in a later reading of their group. Those that were freed or tied to a slot are left out. */
async function findAgain(ctx: Context, stored: StoredGroup | undefined, permits: readonly HeldPermit[]) {
  const slots = new Map(permits.map(({ id, slot }) => [id, slot?.token]));
  const found = stored ? await findPermits(ctx.table, stored.group, [...slots.keys()]) : [];
  return found.filter(({ id, slot }) => slots.get(id) === slot?.token);
}

/** Frees those permits, of the tasks named or of all, that are no longer in use, and gives the group as it then is. */
export async function freeUnused(ctx: Context, stored: StoredGroup, taskIds: readonly string[] | "all", me: string) {
  const { group } = stored;
  const held = await readPermits(ctx.table, group);
  const permits = held.filter(({ taskId }) => taskIds === "all" || taskIds.includes(taskId));
  if (permits.length === 0) return stored;
  const refs = permits.map(({ taskId }) => ({ namespace: group.namespace, id: taskId }));
  const founds = await findTasks(ctx.table, refs);
  const verdicts = await inParallel(permits, (permit, index) => isUnused(ctx, permit, founds[index] as Found));
  const unused = permits.filter((_, index) => verdicts[index]);
  // `keepPermits` may have tied one of them to a slot before its task was read, which only a later reading shows.
  const later = await readGroup(ctx.table, group);
  return free(ctx, later, await findAgain(ctx, later, unused), me);
}

/** Whether the chain whose turn it is has ended, or has gone on outside the group. */
export async function isTurnOver(ctx: Context, { namespace, key }: Group, turn: string): Promise<boolean> {
  const { task } = await endOfChain(ctx, await findTask(ctx.table, { namespace, id: turn }));
  if (!task) return true;
  if (continuedAs(task) === undefined) return hasEnded(task) || groupOf(task)?.key !== key;
  return !stillOwed(task, "createTask").some((owed) => groupOf(firstDraft(ctx, owed.task))?.key === key);
}

/** Ties permits to the slots of handlers that may still be running. Those slots may be free already, so each is looked at. */
export async function keepPermits(ctx: Context, owed: readonly Owed<"keepPermit">[]): Promise<Effect[]> {
  const effects = await inParallel(owed, async ({ group: ref, permitId, slot }): Promise<Effect[]> => {
    const { taskId } = await changeGroup(ctx, ref, async (group) => {
      const [held] = await findPermits(ctx.table, group, [permitId]);
      if (!held || held.slot) return { group, taskId: held?.taskId };
      // A page never changes, so the record of a filed permit comes back into the group's item.
      const { id, place: _, ...permit } = held;
      const without = withoutPermits(group, [held]);
      const permits = new Map(without.permits).set(id, { ...permit, slot, unstarted: undefined });
      return { group: { ...without, permits }, taskId: permit.taskId };
    });
    return taskId === undefined ? [] : [{ type: "settleGroup", group: ref, doubtful: [taskId] }];
  });
  return effects.flat();
}
