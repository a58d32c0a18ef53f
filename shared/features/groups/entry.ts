// The way into a group: a ready task either takes a permit at once, or joins the group's line.

import type { Context } from "../../context.ts";
import type { Effect } from "../../effects/effect.ts";
import { priorityOf } from "../../matching/backlog.rules.ts";
import { type Pointer, placeKey, putPointers, removePointersOf } from "../../matching/backlog.store.ts";
import { holdsPlace } from "../../matching/lanes.ts";
import { arriving, clocksFor } from "../../matching/park.ts";
import { pausedFor, queueId } from "../../matching/queue.rules.ts";
import { readQueue } from "../../matching/queues.store.ts";
import { inParallel, together } from "../../parallel.ts";
import { groupBy } from "../../protocol/collections.ts";
import { SECOND } from "../../protocol/limits.ts";
import { stillOwed } from "../../table/outbox.rules.ts";
import { DEFAULT_OPTIONS, type Draft, hasEnded, isIn } from "../../tasks/task.rules.ts";
import type { Found } from "../../tasks/task.store.ts";
import { allWritten, type Change, type Written, writeTask } from "../../tasks/writes.ts";
import {
  byGroup,
  type Group,
  type GroupRef,
  grant,
  groupOf,
  hasLimitsOf,
  jobOf,
  limitsOf,
  lineOf,
  obstacleIn,
  roomForBlindGrants,
  withLimitsOf,
  withPermit,
} from "./group.rules.ts";
import { newPermitId, PERMITS_PER_WRITE, unfiledIn } from "./permits.rules.ts";
import { grantsMade, readLatestPermits } from "./permits.store.ts";
import { changeGroup } from "./writes.ts";

/** Whether a change makes a task ready that has yet to get a permit from its group. */
export const needsPermit = ({ next }: Change): boolean =>
  next.status.state === "ready" && next.options.group !== undefined && !next.permit;

/** A change, and the id of the permit that it would get. The id stays the same through all tries at the group. */
interface Entrant {
  change: Change;
  permitId: string;
}

interface Entry {
  group: Group;
  admitted: Entrant[];
  /** The place in time of those that join the line as newcomers. */
  arrival: number;
}

/** Whether a task may take a permit without passing through the line. */
function maySkipLine(group: Group, task: Draft): boolean {
  if (!limitsOf(group).ordered) return group.openedAt === undefined;
  // An earlier task may be in a line that has only just been closed, and is about to be opened again.
  return group.turn === jobOf(task) || (group.openedAt === undefined && group.closedAt === undefined);
}

/** Grants permits to those that may have one, and opens the line for the others. `made` are grants of earlier tries. */
function enter(
  current: Group,
  entrants: readonly Entrant[],
  made: ReadonlySet<string>,
  now: number,
  mayGrant: boolean,
): Entry {
  const tasks = entrants.map(({ change }) => change.next);
  let group = withLimitsOf(current, tasks);
  const { ordered } = limitsOf(group);
  const inTurn = ordered
    ? entrants
    : entrants.toSorted((a, b) => priorityOf(a.change.next) - priorityOf(b.change.next));
  for (const { change, permitId } of inTurn.slice(0, mayGrant ? PERMITS_PER_WRITE : 0)) {
    const { next: task, found } = change;
    if (made.has(permitId) || !maySkipLine(group, task) || obstacleIn(group, task, now)) continue;
    group = grant(group, task, permitId, { taskId: task.id, grantedAt: now, from: found.stored?.rev });
  }
  const admitted = inTurn.filter(({ permitId }) => made.has(permitId) || group.permits.has(permitId));
  if (admitted.length === entrants.length) return { group, admitted, arrival: now };

  const isUnchanged =
    !ordered && admitted.length === 0 && current.openedAt !== undefined && hasLimitsOf(current, group);
  if (isUnchanged) return { group: current, admitted, arrival: now };

  const arrival = ordered ? Math.max(now, (group.lastArrival ?? 0) + 1) : now;
  if (ordered) group = { ...group, lastArrival: arrival };
  if (group.openedAt === undefined) group = { ...group, openedAt: now, closedAt: undefined };
  return { group, admitted, arrival };
}

/** In an ordered group, the task whose turn it is comes first, and priorities count for nothing. */
function placeInLine(
  group: Group,
  { found, next: task }: Change,
  arrival: Pointer["place"]["arrival"],
): Pointer["place"] {
  const hasWaitedBefore = task.run > 0 || isIn(found.task, "parked");
  if (!limitsOf(group).ordered) {
    const time = hasWaitedBefore ? Math.floor(task.createdAt) : arrival.time;
    return { lane: "plain", priority: priorityOf(task), tag: 0, arrival: { ...arrival, time } };
  }
  return { lane: "plain", priority: group.turn === jobOf(task) ? 0 : DEFAULT_OPTIONS.priority, tag: 0, arrival };
}

/** How long each queue has been paused, for the few tasks whose clocks depend on that. */
async function readPauses(ctx: Context, changes: readonly Change[]): Promise<Map<string, number>> {
  const timed = changes.map(({ next }) => next).filter(({ options }) => options.scheduleToStartTimeout !== undefined);
  const pauses = await inParallel(groupBy(timed, queueId), async ([task]) => {
    const { control } = await readQueue(ctx.table, ctx.config, task);
    return [queueId(task), pausedFor(control, ctx.now())] as const;
  });
  return new Map(pauses);
}

/** A request whose function has died is sent again within this time. */
const RESEND_MS = 40 * SECOND;

/**
 * Those of these tasks that have a permit already. They got it from a function that died, and must not wait behind it.
 * Such a permit was granted before the line opened, so pages are read for it only while the line is young.
 */
async function withOrphanedPermits(ctx: Context, group: Group, tasks: readonly Draft[]): Promise<string[]> {
  const isYoung = ctx.now() - (group.openedAt ?? 0) < RESEND_MS;
  const permits = isYoung ? await readLatestPermits(ctx.table, group) : unfiledIn(group);
  const holders = new Set(permits.map(({ taskId }) => taskId));
  return tasks.map(({ id }) => id).filter((id) => holders.has(id));
}

/** Parks tasks in an open line. As in a backlog, the pointers are written first, and the line is looked at afterwards. */
async function joinLine(ctx: Context, { group, arrival }: Entry, changes: readonly Change[]): Promise<Written> {
  if (changes.length === 0) return { saved: [], effects: [] };
  const { ordered } = limitsOf(group);
  const joiners = arriving(ctx, changes).map(({ change, begun, arrival: own }) => {
    const place = placeInLine(group, change, ordered ? { ...own, time: arrival } : own);
    return { change, pointer: { ...begun, address: lineOf(group), partition: 0, place } };
  });
  const joined = changes.map(({ next }) => next);
  const [pauses, doubtful] = await together(readPauses(ctx, changes), withOrphanedPermits(ctx, group, joined));
  await putPointers(
    ctx.table,
    joiners.map(({ pointer }) => pointer),
  );

  const writeJoiner = ({ change, pointer }: (typeof joiners)[number]) => {
    const { next: task } = change;
    const clocks = clocksFor(change, pointer.since, pauses.get(queueId(task)) ?? 0);
    const status = {
      state: "parked",
      forGroup: true,
      pointer: { partition: 0, place: placeKey(pointer.place) },
      ...clocks,
    } as const;
    return writeTask(ctx, change, { ...task, status }, (current) => holdsPlace(current, pointer));
  };
  // Tasks of an ordered group are written one by one, so that a failure leaves no gap for a resend to fill out of order.
  const writes = await inParallel(joiners, writeJoiner, ordered ? 1 : undefined);
  const lost = joiners.filter((_, index) => writes[index]?.saved.length === 0);
  await ctx.attempt("remove unused pointers", () => removePointersOf(ctx.table, lost));

  const { saved, effects } = allWritten(writes);
  const { namespace, key } = group;
  const look: Effect = { type: "settleGroup", group: { namespace, key }, joined, doubtful };
  return { saved, effects: [...effects, look] };
}

/**
 * After this many lost writes a task joins the line, which needs no write while the line stays open. Grants that need not
 * see each other seldom lose, so they are worth more tries.
 */
const grantAttempts = (group: Group, now: number) => (roomForBlindGrants(group, now) === undefined ? 2 : 8);

async function enterGroup(ctx: Context, ref: GroupRef, changes: readonly Change[]) {
  let entrants: Entrant[] = [];
  const entry = await changeGroup(ctx, ref, async (group, attempt) => {
    if (attempt === 0) entrants = changes.map((change) => ({ change, permitId: newPermitId(group, ctx.random) }));
    const tried = attempt === 0 ? [] : entrants.map(({ permitId }) => permitId);
    const made = await grantsMade(ctx.table, group, tried);
    return enter(group, entrants, made, Math.floor(ctx.now()), attempt < grantAttempts(group, ctx.now()));
  });
  const waiting = entrants.filter((entrant) => !entry.admitted.includes(entrant)).map(({ change }) => change);
  const admitted = entry.admitted.map(({ change, permitId }) => {
    const withIt: Change = { ...change, next: withPermit(change.next, entry.group, permitId, ctx.now()) };
    return [change, withIt] as const;
  });
  return { admitted, joinLine: () => joinLine(ctx, entry, waiting) };
}

/** Gives, for each task that can have a permit, its change with that permit. `joinLines` then parks the others. */
export async function enterGroups(ctx: Context, changes: readonly Change[]) {
  const groups = byGroup(changes, ({ next }) => next);
  const entered = await inParallel(groups, ({ ref, members }) => enterGroup(ctx, ref, members));
  return {
    admitted: new Map(entered.flatMap(({ admitted }) => admitted)),
    joinLines: async () => allWritten(await inParallel(entered, ({ joinLine }) => joinLine())),
  };
}

/** What a task's group has to hear of a change: that a permit is free, that it may be, or that the line has moved. */
export function tellGroup({ found, next }: Change, wasSaved: boolean): Effect[] {
  const group = groupOf(next);
  if (!group) return [];
  // A parent that begins a new round has left unused the permit that brought it its turn.
  const beginsRound = (next.fork?.round ?? 0) > (found.task?.fork?.round ?? 0);
  if (beginsRound) return [{ type: "settleGroup", group, doubtful: [next.id] }];
  const before = found.task?.permit?.id;
  const after = next.permit?.id;
  if (!wasSaved)
    return after !== undefined && after !== before ? [{ type: "settleGroup", group, doubtful: [next.id] }] : [];
  if (before !== undefined && before !== after) {
    const isKept = stillOwed(next, "keepPermit").some(({ permitId }) => permitId === before);
    return isKept ? [] : [{ type: "settleGroup", group, freed: [before] }];
  }
  return hasEnded(next) && found.task && !hasEnded(found.task) ? [{ type: "settleGroup", group }] : [];
}

/** Has a task's group see whether the task's permits are still in use, as it should when one of its slots is freed. */
export function doubtPermitsOf({ task }: Found): Effect[] {
  const group = task && groupOf(task);
  return group ? [{ type: "settleGroup", group, doubtful: [task.id] }] : [];
}
