// Parks tasks in a group's line.

import type { Context } from "../../context.ts";
import { priorityOf } from "../../matching/backlog.rules.ts";
import type { Pointer } from "../../matching/backlog.store.ts";
import { placeKey, putPointers, removePointersOf } from "../../matching/backlog.store.ts";
import { holdsPlace } from "../../matching/lanes.ts";
import { arriving, clocksFor } from "../../matching/park.ts";
import { pausedFor } from "../../matching/queue.rules.ts";
import { readQueue } from "../../matching/queues.store.ts";
import { inParallel, together } from "../../parallel.ts";
import { groupBy } from "../../protocol/collections.ts";
import type { Reason } from "../../protocol/queues.ts";
import { lineOf, queueId } from "../../tasks/address.rules.ts";
import { jobOf } from "../../tasks/jobs.rules.ts";
import type { Task } from "../../tasks/task.rules.ts";
import { DEFAULT_OPTIONS, isIn } from "../../tasks/task.rules.ts";
import type { Change, Written } from "../../tasks/writes.ts";
import { allWritten, writeTask } from "../../tasks/writes.ts";
import type { Group } from "./group.rules.ts";
import { byGroup, isInLine, limitsOf, obstacleIn, TURN_PRIORITY } from "./group.rules.ts";
import { nextArrival, readGroup } from "./group.store.ts";
import { advancing } from "./permits.rules.ts";

/** In an ordered group, the task whose turn it is comes first, and priorities count for nothing. */
function placeInLine(
  group: Group,
  { found, next: task }: Change,
  arrival: Pointer["place"]["arrival"],
): Pointer["place"] {
  const hasWaitedBefore = task.run > 0 || isIn(found.task, "parked");
  if (!limitsOf(group).ordered) {
    const time = hasWaitedBefore ? Math.floor(task.createdAt) : arrival.time;
    return { lane: "plain", priority: priorityOf(task), stamp: 0, arrival: { ...arrival, time } };
  }
  return {
    lane: "plain",
    priority: group.turn === jobOf(task) ? TURN_PRIORITY : DEFAULT_OPTIONS.priority,
    stamp: 0,
    arrival,
  };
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

/** Parks tasks in an open line. As in a backlog, the pointers are written first, and the line is looked at afterwards. */
export async function joinLine(ctx: Context, group: Group, changes: readonly Change[]): Promise<Written> {
  if (changes.length === 0) return { saved: [], effects: [] };
  const { ordered } = limitsOf(group);
  const [pauses, time] = await together(readPauses(ctx, changes), ordered ? nextArrival(ctx.table, group) : undefined);
  const joiners = arriving(ctx, changes).map(({ change, begun, arrival }) => {
    const place = placeInLine(group, change, { ...arrival, time: time ?? arrival.time });
    return { change, pointer: { ...begun, address: lineOf(group), partition: 0, place } };
  });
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

  // A task may still have a permit from a function that died, and must not wait behind that.
  const joined = changes.map(({ next }) => next);
  const look = advancing(group, { joined, doubtful: joined.map(({ id }) => id) });
  const { saved, effects } = allWritten(writes);
  return { saved, effects: [...effects, look] };
}

/** Why tasks wait in their groups' lines. One that its group would admit has the reason that it will meet next. */
export async function reasonsInLines(ctx: Context, tasks: readonly Task[]): Promise<Map<Task, Reason>> {
  const reasons = new Map<Task, Reason>();
  await inParallel(
    byGroup(tasks.filter(isInLine), (task) => task),
    async ({ ref, members }) => {
      const { group } = await readGroup(ctx.table, ref);
      for (const task of members) {
        const reason = obstacleIn(group, task, ctx.now());
        if (reason) reasons.set(task, reason);
      }
    },
  );
  return reasons;
}
