import type { Context } from "../../context.ts";
import type { Starter } from "../../matching/assign.ts";
import { FULL_BUCKET, leadFor, takeStarts } from "../../matching/rate.rules.ts";
import { inParallel } from "../../parallel.ts";
import type { Profile } from "../../workers/worker.rules.ts";
import { byGroup, type Group, limitsOf, withWakeUp } from "./group.rules.ts";
import { changeGroup } from "./writes.ts";

/** Takes the next start times, however far ahead. They are near, since permits are granted only for times that are. */
function takeTimes(current: Group, starters: readonly Starter[], worker: Profile, now: number) {
  const { rateLimit } = limitsOf(current);
  const times = new Map<Starter, number>();
  if (!rateLimit?.perSecond) return { group: current, times };
  let bucket = current.bucket ?? FULL_BUCKET;
  const permits = new Map(current.permits);
  for (const starter of starters) {
    const earliest = Math.max(now + leadFor(worker), starter.notBefore ?? now);
    const taken = takeStarts(bucket, rateLimit, 1, now, earliest - now, Number.POSITIVE_INFINITY);
    bucket = taken.bucket;
    times.set(starter, taken.starts[0] ?? now);
    const id = starter.task.permit?.id ?? "";
    const permit = permits.get(id);
    if (permit) permits.set(id, { ...permit, unstarted: undefined });
  }
  return { group: withWakeUp({ ...current, bucket, permits }, now), times };
}

/** The start times of those tasks whose groups have a rate limit. Other tasks cost nothing here. */
export async function groupStartTimes(
  ctx: Context,
  worker: Profile,
  starters: readonly Starter[],
): Promise<Map<Starter, number>> {
  const paced = starters.filter(({ task }) => task.permit?.paced);
  const groups = byGroup(paced, ({ task }) => task);
  const taken = await inParallel(groups, ({ ref, members }) =>
    changeGroup(ctx, ref, (group) => takeTimes(group, members, worker, ctx.now())),
  );
  return new Map(taken.flatMap(({ times }) => [...times]));
}
