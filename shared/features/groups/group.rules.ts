// A group limits how many of its tasks run, and how fast they start. A task needs one of the group's permits before it is
// placed, and waits for it in the group's line, so that a full group holds up nobody else.
import * as z from "zod";
import { type AddressRef, waitingAddressOf } from "../../diagnosis/reasons.rules.ts";
import { type Bucket, FULL_BUCKET, secondsUntilWake, takeStarts } from "../../matching/rate.rules.ts";
import { groupBy } from "../../protocol/collections.ts";
import { canonicalJson } from "../../protocol/json.ts";
import { LIMITS, MINUTE, SECOND } from "../../protocol/limits.ts";
import type { Reason } from "../../protocol/queues.ts";
import { owe } from "../../table/outbox.rules.ts";
import type { RuleContext } from "../../tasks/endings.rules.ts";
import { storedLimits } from "../../tasks/fields.rules.ts";
import { type Draft, isIn, type Task } from "../../tasks/task.rules.ts";
import { inNextRound } from "../forks/members.rules.ts";
import { countHeld, type Holdings, type Permit } from "./permits.rules.ts";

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
  /** The place last given in an ordered group's line, so that the clocks of different functions cannot reorder it. */
  lastArrival: z.number().optional(),
  checkAt: z.number().optional(),
});
export type GroupState = z.output<typeof groupStateSchema>;

/** Whoever has undertaken to grant a group's free permits, so that others need not race for them. */
export interface Settler {
  id: string;
  since: number;
}

export interface Group extends GroupState, Holdings {
  /** When the task that brought the `submitted` limits was submitted. */
  submittedAt: number;
  settler?: Settler;
  bucket?: Bucket;
}

export const emptyGroup = ({ namespace, key }: GroupRef): Group => ({
  namespace,
  key,
  submitted: {},
  submittedAt: 0,
  permits: new Map(),
  filed: new Set(),
});

/** A line is stored as the backlog of an address. No queue has an empty name, so it is never a real one. */
export const lineOf = ({ namespace, key }: GroupRef): AddressRef => ({ namespace, queue: "", activity: key });

export const isInLine = (task: Draft | undefined): boolean =>
  task?.status.state === "parked" && task.status.forGroup === true;

/** The backlog in which a parked task has its pointer. */
export function backlogOf(task: Draft): AddressRef {
  const group = groupOf(task);
  return group && isInLine(task) ? lineOf(group) : waitingAddressOf(task);
}

/** The job whose turn a task needs: its own chain, unless it descends from a task of the same ordered group. */
export function jobOf({ id, chain, turns, options }: Draft): string {
  return turns?.find(({ key }) => key === options.group?.key)?.job ?? chain?.root ?? id;
}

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

/** With this many start times to spare, a grant that was decided a moment ago cannot outrun the rate by much. */
const AMPLE_STARTS = 8;

/**
 * How many more permits the rate allows to grants that have not seen each other. It is undefined where each has to see
 * the last: in a line, in an order, and near the end of the start times.
 */
export function roomForBlindGrants(group: Group, now: number): number | undefined {
  if (limitsOf(group).ordered || group.paused || group.openedAt !== undefined) return undefined;
  const room = roomInRate(group, now);
  return room >= AMPLE_STARTS ? room : undefined;
}

/** A group's admission rule: why this task may not have a permit now, or undefined if it may. */
export function obstacleIn(group: Group, task: Draft, now: number): Reason | undefined {
  const { ordered } = limitsOf(group);
  if (group.paused) return "GROUP_PAUSED";
  if (countHeld(group) >= capOf(group)) return "GROUP_AT_LIMIT";
  if (ordered && group.turn !== undefined && group.turn !== jobOf(task)) return "GROUP_AT_LIMIT";
  return roomInRate(group, now) > 0 ? undefined : "GROUP_RATE_LIMITED";
}

/** How many permits could be granted now, leaving aside whose turn it is. */
export function roomIn(group: Group, now: number): number {
  return group.paused ? 0 : Math.max(0, Math.min(capOf(group) - countHeld(group), roomInRate(group, now)));
}

export const hasRoomForLine = (group: Group, now: number): boolean =>
  group.openedAt !== undefined && roomIn(group, now) > 0;

/** A settler that has not written by then is no longer relied on. */
const SETTLER_MS = SECOND;

/** Whether somebody else is bound to look at the line after this moment. The end of a turn is not left to another. */
export function hasOtherSettler({ settler, openedAt, turn }: Group, me: string, now: number): boolean {
  const isAtWork = settler !== undefined && settler.id !== me && Math.abs(now - settler.since) < SETTLER_MS;
  return isAtWork && openedAt !== undefined && turn === undefined;
}

export function grant(group: Group, task: Draft, permitId: string, permit: Permit): Group {
  const { ordered, rateLimit } = limitsOf(group);
  const granted: Permit = rateLimit ? { ...permit, unstarted: true } : permit;
  return { ...group, turn: ordered ? jobOf(task) : undefined, permits: new Map(group.permits).set(permitId, granted) };
}

/**
 * The task with a permit, ready to be placed. `paced` says that it must take a start time from its group. The parent of a
 * fork came only for its turn, and goes on to wait for its children.
 */
export function withPermit(task: Draft, group: Group, id: string, now: number): Draft {
  const waiting = inNextRound(task, now);
  if (waiting) return waiting;
  const paced = limitsOf(group).rateLimit !== undefined || undefined;
  const status = task.status.state === "ready" ? task.status : ({ state: "ready" } as const);
  return { ...task, permit: { id, paced }, status };
}

/** The task without its permit, where nothing else has to be owed for that. */
export const withoutPermit = ({ permit: _, ...task }: Draft): Draft => task;

/**
 * A task holds its permit while it waits for a worker and while it runs. If a run is ended for it, by a cancel, a timeout
 * or the loss of its worker, the handler may go on for a while, so the group is told to keep the permit as long as the slot.
 */
export function followPermit(
  before: Task | undefined,
  next: Draft,
  handlerHasEnded: boolean,
  { now }: RuleContext,
): Draft {
  const group = before && groupOf(before);
  if (!before?.permit || !group || next.status.state === before.status.state) return next;
  if (!isIn(before, "running") || handlerHasEnded) return withoutPermit(next);
  const slot = { worker: before.status.worker, token: before.status.token };
  return owe(withoutPermit(next), [{ type: "keepPermit", group, permitId: before.permit.id, slot }], now);
}

/** Longer than any function runs, so that no task can still join a line that was seen open. */
const LINGER_MS = 60 * SECOND;
const CHECK_MS = { soonest: MINUTE, latest: 8 * MINUTE };

/** Whether the group has no work, and its removal would change nothing. */
function isAtRest(group: Group, now: number): boolean {
  const lingers = group.closedAt !== undefined && now < group.closedAt + LINGER_MS;
  const hasWork = countHeld(group) > 0 || group.openedAt !== undefined || group.turn !== undefined;
  return !hasWork && !lingers && !group.book && (group.bucket?.fullAt ?? 0) <= now;
}

export const canBeRemoved = (group: Group, now: number): boolean =>
  isAtRest(group, now) && !group.paused && group.override === undefined;

/** When to check a group for lost work: less often the longer it has been as it is, and never once it is at rest. */
export function nextGroupCheck(group: Group, now: number): number | undefined {
  if (isAtRest(group, now)) return undefined;
  const grants = [...group.permits.values()].map(({ grantedAt }) => grantedAt);
  // The times of filed permits are not at hand, and the last submit stands in for them.
  const since = Math.min(group.openedAt ?? now, group.filed.size > 0 ? group.submittedAt : now, ...grants);
  return Math.ceil(now + Math.min(CHECK_MS.latest, Math.max(CHECK_MS.soonest, (now - since) / 2)));
}

/** A wake-up this late is taken for lost. */
const WAKE_GRACE_MS = 3 * SECOND;

/** Notes when to look at the line again, if its tasks wait for start times and no message is expected by then. */
export function withWakeUp(group: Group, now: number): Group {
  const { rateLimit } = limitsOf(group);
  const { bucket } = group;
  const isWaitingForTime = group.openedAt !== undefined && !group.paused && roomInRate(group, now) <= 0;
  if (!rateLimit?.perSecond || !bucket || bucket.fullAt <= now || !isWaitingForTime) return group;
  const wakeAt = Math.round(now) + secondsUntilWake(bucket, rateLimit, now) * SECOND;
  const isExpected = bucket.wakeAt !== undefined && bucket.wakeAt > now - WAKE_GRACE_MS && bucket.wakeAt <= wakeAt;
  // The group's own checks come sooner than a distant start time.
  return isExpected || wakeAt - now > CHECK_MS.latest ? group : { ...group, bucket: { ...bucket, wakeAt } };
}
