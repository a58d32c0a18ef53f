// Finds the permits that no task holds any more.

import type { Context } from "../../context.ts";
import type { Effect } from "../../effects/effect.ts";
import { firstDraft } from "../../matching/create.ts";
import { inParallel } from "../../parallel.ts";
import { SECOND } from "../../protocol/limits.ts";
import { stillOwed } from "../../table/outbox.rules.ts";
import { continuedAs } from "../../tasks/chains.rules.ts";
import { endOfChain } from "../../tasks/chains.ts";
import { isOver } from "../../tasks/task.rules.ts";
import type { Found } from "../../tasks/task.store.ts";
import { fenceTask, findTask, withTasks } from "../../tasks/task.store.ts";
import { readWorker } from "../../workers/worker.store.ts";
import type { Group, GroupRef, Permit } from "./group.rules.ts";
import { groupOf, isInLine } from "./group.rules.ts";
import { groupKey } from "./group.store.ts";
import type { AdvanceLine, KeepPermit } from "./permits.rules.ts";
import { advancing, holdsPermit, permitIdFor } from "./permits.rules.ts";
import { changeGroup } from "./writes.ts";

/** A function that has not written the task of a permit by then is taken for dead. */
const GRANT_MS = 30 * SECOND;

interface Examined {
  id: string;
  permit: Permit;
  found: Found;
}

/**
 * A check takes back a permit whose task has not been written with it, by fencing the task. One that is in the line keeps
 * its place there, so that is done at once. Any other could be overtaken by the rest of its batch, so it is given time.
 */
async function takeBackUnclaimed(ctx: Context, group: GroupRef, { permit, found }: Examined): Promise<boolean> {
  const givenUpAt = permit.grantedAt + GRANT_MS;
  if (isInLine(found.task) || ctx.now() >= givenUpAt) return fenceTask(ctx.table, found);
  ctx.wakeups.remind(groupKey(group), givenUpAt);
  return false;
}

async function isSpent(ctx: Context, group: GroupRef, examined: Examined, isCheck: boolean): Promise<boolean> {
  const { id, permit, found } = examined;
  const { slot } = permit;
  if (slot) return !(await readWorker(ctx.table, slot.worker))?.slots.some(({ token }) => token === slot.token);
  if (holdsPermit(found.task, id)) return false;
  const hasMovedOn = permitIdFor(found) !== id;
  return hasMovedOn || (isCheck && takeBackUnclaimed(ctx, group, examined));
}

/** The permits that the requests say are spent, and those that turn out to be. A check looks at every permit. */
export async function findSpent(ctx: Context, group: Group, requests: readonly AdvanceLine[], isCheck: boolean) {
  const freed = new Set(requests.flatMap((request) => request.freed ?? []));
  const doubtful = new Set(requests.flatMap((request) => request.doubtful ?? []));
  const held = [...group.permits].map(([id, permit]) => ({ id, permit }));
  const inDoubt = held.filter(({ id, permit }) => !freed.has(id) && (isCheck || doubtful.has(permit.taskId)));

  const examined = await withTasks(ctx.table, inDoubt, ({ permit }) => ({
    namespace: group.namespace,
    id: permit.taskId,
  }));
  await inParallel(examined, async (one) => {
    if (await isSpent(ctx, group, one, isCheck)) freed.add(one.id);
  });
  return new Map([...group.permits].filter(([id]) => freed.has(id)));
}

/** Whether the chain whose turn it is has ended, or has gone on outside the group. */
export async function isTurnOver(ctx: Context, { namespace, key }: Group, turn: string): Promise<boolean> {
  const { task } = await endOfChain(ctx, await findTask(ctx.table, { namespace, id: turn }));
  if (!task) return true;
  if (continuedAs(task) === undefined) return isOver(task) || groupOf(task)?.key !== key;
  return !stillOwed(task, "createTask").some((owed) => groupOf(firstDraft(ctx, owed.task))?.key === key);
}

/** Ties permits to the slots of handlers that may still be running. Those slots may be free already, so each is looked at. */
export async function keepPermits(ctx: Context, owed: readonly KeepPermit[]): Promise<Effect[]> {
  const effects = await inParallel(owed, async ({ group: ref, permitId, slot }) => {
    const { held } = await changeGroup(ctx, ref, (group) => {
      const held = group.permits.get(permitId);
      if (!held || held.slot) return { group, held };
      const permits = new Map(group.permits).set(permitId, { ...held, slot, unstarted: undefined });
      return { group: { ...group, permits }, held };
    });
    return held ? [advancing(ref, { doubtful: [held.taskId] })] : [];
  });
  return effects.flat();
}

/** Has a task's group see whether the task's permits are still in use, as it should when one of its slots is freed. */
export function doubtPermitsOf({ task }: Found): Effect[] {
  const group = task && groupOf(task);
  return group ? [advancing(group, { doubtful: [task.id] })] : [];
}
