// The way into a group: a ready task either takes a permit at once, or joins the group's line.

import type { Context } from "../../context.ts";
import type { Effect } from "../../effects/effect.ts";
import { priorityOf } from "../../matching/backlog.rules.ts";
import { inParallel, together } from "../../parallel.ts";
import { present } from "../../protocol/collections.ts";
import { jobOf } from "../../tasks/jobs.rules.ts";
import type { Draft, Task } from "../../tasks/task.rules.ts";
import { isOver } from "../../tasks/task.rules.ts";
import type { Change, Commit, Written } from "../../tasks/writes.ts";
import { allWritten } from "../../tasks/writes.ts";
import type { Group, GroupRef } from "./group.rules.ts";
import { byGroup, groupOf, hasLimitsOf, limitsOf, obstacleIn, withLimitsOf, withOpenLine } from "./group.rules.ts";
import { groupKey } from "./group.store.ts";
import { joinLine } from "./joining.ts";
import { advancing, grant, holdsPermit, PERMITS_PER_WRITE, permitIdFor, withPermit } from "./permits.rules.ts";
import { changeGroup } from "./writes.ts";

/** Whether a change makes a task ready that has yet to get a permit from its group. */
const needsPermit = ({ next }: Change): boolean =>
  next.status.state === "ready" && next.options.group !== undefined && !next.permit;

/** Whether a task may take a permit without passing through the line. */
function maySkipLine(group: Group, task: Draft): boolean {
  if (!limitsOf(group).ordered) return group.openedAt === undefined;
  // An earlier task may be in a line that has only just been closed, and is about to be opened again.
  return group.turn === jobOf(task) || (group.openedAt === undefined && group.closedAt === undefined);
}

/** Whether a task has been granted its permit, by this write or by an earlier try at the same change. */
function isGranted(group: Group, { found, next }: Change): boolean {
  const permit = group.permits.get(permitIdFor(found));
  return permit?.taskId === next.id && !permit.slot && !group.paused;
}

/** Grants permits to those that may have one, and opens the line for the others. */
function enter(current: Group, changes: readonly Change[], now: number): Group {
  const withLimits = withLimitsOf(
    current,
    changes.map(({ next }) => next),
  );
  const byPriority = changes.toSorted((a, b) => priorityOf(a.next) - priorityOf(b.next));
  const inTurn = limitsOf(withLimits).ordered ? changes : byPriority;

  let group = withLimits;
  for (const { found, next: task } of inTurn.slice(0, PERMITS_PER_WRITE)) {
    const id = permitIdFor(found);
    const mayHaveIt = !group.permits.has(id) && maySkipLine(group, task) && !obstacleIn(group, task, now);
    if (mayHaveIt) group = grant(group, id, task, now);
  }
  const needsLine = !changes.every((change) => isGranted(group, change));
  if (needsLine && group.openedAt === undefined) return withOpenLine(group, now);
  return group === withLimits && hasLimitsOf(current, group) ? current : group;
}

async function enterGroup(ctx: Context, ref: GroupRef, changes: readonly Change[]) {
  const { group } = await changeGroup(ctx, ref, (current) => ({
    group: enter(current, changes, Math.floor(ctx.now())),
  }));
  const admitted = changes
    .filter((change) => isGranted(group, change))
    .map((change) => {
      const next = withPermit(change.next, group, permitIdFor(change.found));
      return [change, { ...change, next }] as const;
    });
  return { group, admitted, waiting: changes.filter((change) => !isGranted(group, change)) };
}

/** What a task's group has to hear of a change: that a permit is spent, that it may be, or that a turn may be over. */
function tellGroup({ found, next }: Change, saved: Task | undefined): Effect[] {
  const group = groupOf(next);
  if (!group) return [];
  const [had, wasGiven] = [found.task?.permit?.id, next.permit?.id];
  if (!saved) return wasGiven !== undefined && wasGiven !== had ? [advancing(group, { doubtful: [next.id] })] : [];

  const permitIds = [had, wasGiven].filter(present);
  const freed = permitIds.filter((id) => !holdsPermit(saved, id));
  if (freed.length > 0) return [advancing(group, { freed })];
  const hasJustEnded = isOver(saved) && found.task !== undefined && !isOver(found.task);
  return hasJustEnded && permitIds.length === 0 ? [advancing(group)] : [];
}

async function enterAndCommit(ctx: Context, proposed: readonly Change[], commit: Commit): Promise<Written> {
  const groups = byGroup(proposed.filter(needsPermit), ({ next }) => next);
  const entries = await inParallel(groups, ({ ref, members }) => enterGroup(ctx, ref, members));
  const admitted = new Map(entries.flatMap((entry) => entry.admitted));
  const changes = proposed.flatMap((change) => (needsPermit(change) ? (admitted.get(change) ?? []) : [change]));
  const [committed, joined] = await together(
    commit(changes),
    inParallel(entries, ({ group, waiting }) => joinLine(ctx, group, waiting)),
  );

  const { saved, effects } = allWritten([committed, ...joined]);
  const tasks = new Map(saved.map(({ change, found }) => [change.found, found.task]));
  const inLine = entries.flatMap(({ waiting }) => waiting);
  const news = [...changes, ...inLine].flatMap((change) => tellGroup(change, tasks.get(change.found)));
  return { saved, effects: [...effects, ...news] };
}

/** Passes on to `commit` the tasks that need no permit or have got one, and puts the others in their groups' lines. */
export async function commitInGroups(ctx: Context, changes: readonly Change[], commit: Commit): Promise<Written> {
  try {
    return await enterAndCommit(ctx, changes, commit);
  } catch (error) {
    // Some of the writes may have been applied, and nobody else would tell their groups.
    for (const { ref } of byGroup(changes, ({ next }) => next)) ctx.wakeups.recheck(groupKey(ref));
    throw error;
  }
}
