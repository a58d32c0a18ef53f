// A group limits how many of its tasks run, and how fast they start. A task needs one of the group's permits before it is
// offered to a worker, and waits for it in the group's line, so that a full group holds up nobody else.

import * as z from "zod";
import { type Bucket, FULL_BUCKET, takeStarts, wakeUpFor } from "../../matching/rate.rules.ts";
import { groupBy } from "../../protocol/collections.ts";
import { canonicalJson } from "../../protocol/json.ts";
import { LIMITS, MINUTE, SECOND } from "../../protocol/limits.ts";
import type { Reason } from "../../protocol/queues.ts";
import { storedLimits } from "../../tasks/fields.rules.ts";
import { jobOf } from "../../tasks/jobs.rules.ts";
import type { Draft } from "../../tasks/task.rules.ts";
import { OUTLASTS_FUNCTION_MS } from "../../wiring.ts";

export interface GroupRef {
  namespace: string;
  key: string;
}

export const groupId = ({ namespace, key }: GroupRef): string => JSON.stringify([namespace, key]);

export function groupOf({ namespace, options }: Draft): GroupRef | undefined {
  return options.group && { namespace, key: options.group.key };
}

/** Splits items by the groups of their tasks, and leaves out those whose tasks have none. */
export function byGroup<Item>(items: readonly Item[], taskOf: (item: Item) => Draft) {
  const grouped = items.flatMap((item) => {
    const ref = groupOf(taskOf(item));
    return ref ? [{ ref, item }] : [];
  });
  return groupBy(grouped, ({ ref }) => groupId(ref)).map((members) => ({
    ref: members[0].ref,
    members: members.map(({ item }) => item),
  }));
}

export const groupStateSchema = z.object({
  namespace: z.string(),
  key: z.string(),
  /** The limits last submitted. */
  submitted: storedLimits.extend({ ordered: z.boolean().optional() }),
  override: storedLimits.optional(),
  paused: z.boolean().optional(),
  /** In an ordered group, the first task of the chain whose turn it is. */
  turn: z.string().optional(),
  /** Since when its line may have tasks. Unset while it has none. */
  openedAt: z.number().optional(),
  /** When its line was last found empty. */
  closedAt: z.number().optional(),
  checkAt: z.number().optional(),
});
export type GroupState = z.output<typeof groupStateSchema>;

export interface Permit {
  taskId: string;
  grantedAt: number;
  /** It was granted under a rate limit, from which its task has yet to take a start time. */
  unstarted?: true;
  /** Its task has moved on, but the handler may not have stopped. The permit lasts for as long as this slot does. */
  slot?: { worker: string; token: string };
}

export interface Group extends GroupState {
  /** When the task that brought the `submitted` limits was submitted. */
  submittedAt: number;
  /** Those that are held, by id. */
  permits: ReadonlyMap<string, Permit>;
  bucket?: Bucket;
}

export const emptyGroup = ({ namespace, key }: GroupRef): Group => ({
  namespace,
  key,
  submitted: {},
  submittedAt: 0,
  permits: new Map(),
});

/** In an ordered group's line, the tasks of the job whose turn it is have this priority, and so come first. */
export const TURN_PRIORITY = 0;

export const isInLine = (task: Draft | undefined): boolean =>
  task?.status.state === "parked" && task.status.forGroup === true;

export function limitsOf({ submitted, override }: GroupState) {
  const { concurrency, rateLimit } = override ?? submitted;
  const ordered = submitted.ordered === true;
  const withBurst = rateLimit && { perSecond: rateLimit.perSecond, burst: rateLimit.burst ?? 1 };
  return { concurrency: ordered ? 1 : concurrency, rateLimit: withBurst, ordered };
}

export const capOf = (group: GroupState): number => limitsOf(group).concurrency ?? LIMITS.groupConcurrency;

/** Takes over the limits of the task that was submitted last. A continuation or a child only repeats those of its job. */
export function withLimitsOf(group: Group, tasks: readonly Draft[]): Group {
  let next = group;
  for (const { options, createdAt, chain, parent, run } of tasks) {
    const isNews = (run === 0 && !chain && !parent && createdAt >= next.submittedAt) || next.submittedAt === 0;
    if (!options.group || !isNews) continue;
    const { key: _, ...submitted } = options.group;
    const isSame = canonicalJson(submitted) === canonicalJson(next.submitted);
    if (isSame && createdAt === next.submittedAt) continue;
    next = { ...next, submitted: isSame ? next.submitted : submitted, submittedAt: createdAt };
  }
  return next;
}

/** The same limits need not be written again for every submit of a burst, so their time is kept to the second. */
export const LIMITS_TIME_MS = SECOND;

export const hasLimitsOf = (stored: Group, next: Group): boolean =>
  stored.submitted === next.submitted && next.submittedAt - stored.submittedAt < LIMITS_TIME_MS;

const unstartedIn = ({ permits }: Group) => [...permits.values()].filter(({ unstarted }) => unstarted).length;

/**
 * How many more permits the rate limit allows. A start time is taken only when a task starts, so those that have a permit
 * and have not started are counted against the times that are to be had. They cannot then pile up and start together.
 */
function roomInRate(group: Group, now: number): number {
  const { rateLimit } = limitsOf(group);
  if (!rateLimit) return Number.POSITIVE_INFINITY;
  const { starts } = takeStarts(group.bucket ?? FULL_BUCKET, rateLimit, LIMITS.groupConcurrency, now);
  return starts.length - unstartedIn(group);
}

/** A group's admission rule: why this task may not have a permit now, or undefined if it may. */
export function obstacleIn(group: Group, task: Draft, now: number): Reason | undefined {
  const { ordered } = limitsOf(group);
  if (group.paused) return "GROUP_PAUSED";
  if (group.permits.size >= capOf(group)) return "GROUP_AT_LIMIT";
  if (ordered && group.turn !== undefined && group.turn !== jobOf(task)) return "GROUP_AT_LIMIT";
  return roomInRate(group, now) > 0 ? undefined : "GROUP_RATE_LIMITED";
}

/** How many permits could be granted now, leaving aside whose turn it is. */
export function roomIn(group: Group, now: number): number {
  return group.paused ? 0 : Math.max(0, Math.min(capOf(group) - group.permits.size, roomInRate(group, now)));
}

export const hasRoomForLine = (group: Group, now: number): boolean =>
  group.openedAt !== undefined && roomIn(group, now) > 0;

/** The ids of the tasks that hold permits, the longest first. */
export function holdersOf({ permits }: Group): string[] {
  const byAge = [...permits.values()].sort((a, b) => a.grantedAt - b.grantedAt);
  return [...new Set(byAge.map(({ taskId }) => taskId))];
}

/** Whether the group's line is open, or has been since the group was last idle. */
export const hasHadLine = ({ openedAt, closedAt }: GroupState): boolean => (openedAt ?? closedAt) !== undefined;

/** A fault that strands a permit holds up a line until the next check, so a group that has had one is checked sooner. */
const CHECK_MS = { soonest: MINUTE, withLine: 2 * MINUTE, latest: 8 * MINUTE };

export function withOpenLine(group: Group, now: number): Group {
  const checkAt = group.checkAt && Math.min(group.checkAt, Math.ceil(now + CHECK_MS.withLine));
  return { ...group, openedAt: now, closedAt: undefined, checkAt };
}

/** Whether the group has no work, and its removal would change nothing. */
function isAtRest(group: Group, now: number): boolean {
  // A function that saw the line open may still put a task in it.
  const mayBeJoined = group.closedAt !== undefined && now < group.closedAt + OUTLASTS_FUNCTION_MS;
  const hasWork = group.permits.size > 0 || group.openedAt !== undefined || group.turn !== undefined;
  return !hasWork && !mayBeJoined && (group.bucket?.fullAt ?? 0) <= now;
}

export const canBeRemoved = (group: Group, now: number): boolean =>
  isAtRest(group, now) && !group.paused && group.override === undefined;

/** When to check a group for lost work: less often the longer it has been as it is, and never once it is at rest. */
export function nextGroupCheck(group: Group, now: number): number | undefined {
  if (isAtRest(group, now)) return undefined;
  const grants = [...group.permits.values()].map(({ grantedAt }) => grantedAt);
  const since = Math.min(group.openedAt ?? now, ...grants);
  const longest = hasHadLine(group) ? CHECK_MS.withLine : CHECK_MS.latest;
  return Math.ceil(now + Math.min(longest, Math.max(CHECK_MS.soonest, (now - since) / 2)));
}

/** Notes when to look at the line again, if its tasks wait for start times and no message is expected by then. */
export function withWakeUp(group: Group, now: number): Group {
  const { rateLimit } = limitsOf(group);
  const { bucket } = group;
  const isWaitingForTime = group.openedAt !== undefined && !group.paused && roomInRate(group, now) <= 0;
  if (!rateLimit?.perSecond || !bucket || bucket.fullAt <= now || !isWaitingForTime) return group;
  const wakeAt = wakeUpFor(bucket, rateLimit, now, CHECK_MS.withLine);
  return wakeAt === undefined ? group : { ...group, bucket: { ...bucket, wakeAt } };
}
