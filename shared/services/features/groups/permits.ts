// Finds the permits that no task holds any more.
import { inParallel } from "../../../parallel.ts";
import { SECOND } from "../../../protocol/limits.ts";
import { continuedAs } from "../../../rules/chains.ts";
import { type Group, groupOf, type Permit } from "../../../rules/groups.ts";
import { type Owed, stillOwed } from "../../../rules/outbox.ts";
import { hasEnded } from "../../../rules/task.ts";
import { type Found, fenceTask, findTask, findTasks } from "../../../store/tasks.ts";
import { readWorker } from "../../../store/workers.ts";
import type { Context } from "../../context.ts";
import { firstDraft } from "../../placement/create.ts";
import type { Effect } from "../../writes/effect.ts";
import { changeGroup } from "../../writes/groups.ts";
import { endOfChain } from "../chains/chains.ts";

/** A function that has not written the task of a permit by then is taken for dead. */
const GRANT_MS = 30 * SECOND;

async function isUnused(ctx: Context, id: string, permit: Permit, found: Found): Promise<boolean> {
  const { slot } = permit;
  if (slot) return !(await readWorker(ctx.table, slot.worker))?.slots.some(({ token }) => token === slot.token);
  const { task, stored } = found;
  if (task?.permit?.id === id || stillOwed(task, "keepPermit").some(({ permitId }) => permitId === id)) return false;
  if (stored?.rev !== permit.from) return true;
  // The task has not been written since the grant. Once it is fenced, it never will be with this permit.
  return ctx.now() - permit.grantedAt > GRANT_MS && fenceTask(ctx.table, found);
}

/**
 * The ids of those permits, of the tasks named or of all, that are no longer in use. They must be removed under the
 * revision at which the group was read, since `keepPermits` may have tied one of them to a slot in the meantime.
 */
export async function unusedPermits(ctx: Context, group: Group, taskIds: readonly string[] | "all"): Promise<string[]> {
  const permits = [...group.permits].filter(([, { taskId }]) => taskIds === "all" || taskIds.includes(taskId));
  const refs = permits.map(([, { taskId }]) => ({ namespace: group.namespace, id: taskId }));
  const founds = await findTasks(ctx.table, refs);
  const unused = await inParallel(permits, ([id, permit], index) => isUnused(ctx, id, permit, founds[index] as Found));
  return permits.filter((_, index) => unused[index]).map(([id]) => id);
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
    const { taskId } = await changeGroup(ctx, ref, (group) => {
      const permit = group.permits.get(permitId);
      if (!permit || permit.slot) return { group, taskId: permit?.taskId };
      const permits = new Map(group.permits).set(permitId, { ...permit, slot, unstarted: undefined });
      return { group: { ...group, permits }, taskId: permit.taskId };
    });
    return taskId === undefined ? [] : [{ type: "settleGroup", group: ref, doubtful: [taskId] }];
  });
  return effects.flat();
}
