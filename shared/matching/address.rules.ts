import * as z from "zod";
import { addressEvent, type Event, type Waiting } from "../diagnosis/events.rules.ts";
import type { Diagnosis } from "../diagnosis/reasons.rules.ts";
import type { QueueConfig } from "../protocol/config.ts";
import { MINUTE, SECOND } from "../protocol/limits.ts";
import { type Census, nobodyServes, type Reason } from "../protocol/queues.ts";
import { outboxSchema, owe } from "../table/outbox.rules.ts";
import type { AddressRef } from "../tasks/address.rules.ts";
import { requirementFields, requirementOf, roundingFields } from "../tasks/requirement.rules.ts";
import { OUTLASTS_FUNCTION_MS } from "../wiring.ts";
import { heldBackBy, restraintsOf } from "./admission.rules.ts";
import { type Lane, laneSchema } from "./backlog.rules.ts";
import type { QueueSettings } from "./queue.rules.ts";

export const addressSchema = z.object({
  namespace: z.string(),
  queue: z.string(),
  activity: z.string(),
  node: z.string().optional(),
  ...requirementFields,
  roundedFor: roundingFields.roundedFor,
  /** The worker that is being kept for its first task. */
  earmarked: z.string().optional(),
  /** A task that avoids some workers has parked since it opened. */
  hasRetries: z.boolean().optional(),
  /** So has a task with affinity. */
  hasAffinity: z.boolean().optional(),
  /** Every partition and lane that may hold a pointer. Neither shrinks while the record lasts. */
  partitions: z.number(),
  lanes: z.array(laneSchema),
  /** Since when the backlog has not been empty. Unset while the address is idle. */
  openedAt: z.number().optional(),
  idleAt: z.number().optional(),
  reason: z.string().optional(),
  reasonSince: z.number().optional(),
  /** Since when nobody has served it, for whichever of the reasons. */
  unservedSince: z.number().optional(),
  /** Since when every review has found a worker with room beside the backlog. */
  delayedSince: z.number().optional(),
  /** The reason last logged at WARN. */
  logged: z.string().optional(),
  /** The reason last put on the bus, until DispatchRestored or DispatchCleared. */
  announced: z.string().optional(),
  paged: z.boolean().optional(),
  /** The backlog at the last review, for the metrics. */
  size: z.number(),
  oldestAt: z.number().optional(),
  checkAt: z.number(),
  outbox: outboxSchema.optional(),
});
export type Address = z.output<typeof addressSchema>;

export const isOpen = (address: Address): boolean => address.openedAt !== undefined;

/** What an address's record has to know of the pointers that it may have. */
export type Reach = Pick<Address, "lanes" | "partitions" | "hasRetries" | "hasAffinity">;

/** Whether its checks and passes reach such pointers. */
export function isOpenFor(address: Address, reach: Reach): boolean {
  const hasLanes = reach.lanes.every((lane) => address.lanes.includes(lane));
  const hasMarks = (["hasRetries", "hasAffinity"] as const).every((mark) => !reach[mark] || address[mark]);
  return isOpen(address) && reach.partitions <= address.partitions && hasLanes && hasMarks;
}

/** Whether a worker with room may leave some of its tasks waiting, and yet take others. */
export const isSelective = ({ lanes, hasRetries, hasAffinity }: Address): boolean =>
  hasRetries || hasAffinity || lanes.includes("suspect");

/** The lanes whose tasks may start. */
export function startableLanes(address: Address, queue: QueueSettings): Lane[] {
  return isOpen(address) ? address.lanes.filter((lane) => !heldBackBy(lane, restraintsOf(queue))) : [];
}

/** A queue that is served slowly is announced once a task has waited this long. */
const SLOW_AFTER_MS = 5 * SECOND;
const FIRST_CHECK_MS = 5 * SECOND;
const LONGEST_CHECK_MS = 30 * SECOND;
/** A fleet may have an address for each of its nodes, so those are checked more rarely. */
const LONGEST_NODE_CHECK_MS = 5 * MINUTE;

/** When an idle record may be deleted: once no parker that saw it open can still write a pointer. */
export const retiresAt = ({ idleAt = 0 }: Address): number => idleAt + OUTLASTS_FUNCTION_MS;

/** The record with these lanes and partitions open; the same record where they already are. */
export function open(
  current: Address | undefined,
  ref: AddressRef,
  { now, ...reach }: Reach & { now: number },
): Address {
  const { namespace, queue, activity, node, roundedFor } = ref;
  const { lanes, partitions, hasRetries, hasAffinity } = reach;
  const checkAt = now + FIRST_CHECK_MS;
  const address = current ?? {
    namespace,
    queue,
    activity,
    node,
    ...requirementOf(ref),
    roundedFor,
    partitions,
    lanes: [],
    size: 0,
    checkAt,
  };
  if (isOpenFor(address, reach)) return address;
  return {
    ...address,
    partitions: Math.max(address.partitions, partitions),
    lanes: [...new Set([...address.lanes, ...lanes])],
    hasRetries: address.hasRetries || hasRetries || undefined,
    hasAffinity: address.hasAffinity || hasAffinity || undefined,
    openedAt: address.openedAt ?? now,
    idleAt: undefined,
    checkAt: Math.min(address.checkAt, checkAt),
  };
}

function publish(address: Address, events: Event[], now: number): Address {
  const effects = events.map((event) => ({ type: "publishEvent" as const, event }));
  return owe(address, effects, now);
}

/**
 * Marks an empty address idle, which ends any incident that was announced; only that needs the `census`. If nothing could
 * start there, its tasks have gone in some other way, and that is no recovery.
 */
export function idle(address: Address, { config, paused }: QueueSettings, now: number, census?: Census): Address {
  const {
    openedAt,
    reason,
    reasonSince,
    unservedSince,
    delayedSince,
    announced,
    paged,
    oldestAt,
    earmarked,
    hasRetries,
    hasAffinity,
    ...lasting
  } = address;
  const checkAt = Math.min(address.checkAt, now + FIRST_CHECK_MS);
  // A busy queue fills and empties all the time, which is logged once. A new outage is logged again.
  const logged = nobodyServes(address.logged) || announced ? undefined : address.logged;
  const isServed = !paused && census !== undefined && census.compatibleWorkers > 0;
  const ending = announced && census && { reason: announced, census, config, now, size: 0 };
  const events = ending ? [addressEvent(isServed ? "DispatchRestored" : "DispatchCleared", address, ending)] : [];
  return publish({ ...lasting, idleAt: now, logged, size: 0, checkAt }, events, now);
}

/** What a look at an address's backlog and workers found. */
export interface Finding extends Diagnosis {
  size: number;
  oldest: Waiting;
}

/** Whether its tasks wait only for running ones to end. */
const isFull = (reason: Reason | undefined) => reason === "POLLERS_AT_CAPACITY" || reason === "QUEUE_AT_LIMIT";

/**
 * The reason to record, and since when it has held. Every hand-over is "delayed" for an instant, so DISPATCH_DELAYED is
 * recorded only once it has lasted. Until then, an address that was full keeps that reason.
 */
function reasonToRecord(address: Address, found: Reason, now: number) {
  const delayedSince = found === "DISPATCH_DELAYED" ? (address.delayedSince ?? now) : undefined;
  const fleeting = delayedSince !== undefined && now - delayedSince < SLOW_AFTER_MS;
  const standing = isFull(address.reason) ? address.reason : undefined;
  const reason = fleeting ? standing : found;
  // The first review comes a moment after the address opens, and finds what made its first task park.
  const beganAt = address.oldestAt === undefined ? address.openedAt : undefined;
  const reasonSince = (reason === address.reason && address.reasonSince) || delayedSince || beganAt || now;
  return { reason, reasonSince, delayedSince };
}

/** Whether a review that is not yet due could record anything new. */
export function isNews({ reason }: Address, found: Reason): boolean {
  const wasServed = reason === undefined || isFull(reason);
  return found !== reason && !(found === "DISPATCH_DELAYED" && wasServed);
}

/** Records a finding, with the events that any transition owes. */
export function review(address: Address, queue: QueueSettings, finding: Finding, now: number): Address {
  const { config } = queue;
  const { size, oldest } = finding;
  const { reason, reasonSince, delayedSince } = reasonToRecord(address, finding.reason, now);
  const unserved = nobodyServes(reason);
  const unservedSince = unserved ? (address.unservedSince ?? now) : undefined;
  const page = unservedSince !== undefined && now - unservedSince >= config.unservedAlarmAfter;
  const blocked = unserved || heldBackBy("plain", restraintsOf(queue)) !== undefined;
  const event = (type: string, about: Reason) =>
    addressEvent(type, address, { ...finding, reason: about, config, now, page });

  const events: Event[] = [];
  let { announced } = address;
  if (announced && !blocked && (nobodyServes(announced) || announced === "QUEUE_PAUSED")) {
    events.push(event("DispatchRestored", announced));
    announced = undefined;
  }
  if (reason !== undefined) {
    const bounded = unserved && config.availabilityTimeout !== undefined;
    const slow = now - Math.max(reasonSince, oldest.since) >= SLOW_AFTER_MS;
    const parked = reason !== announced && !bounded && (blocked || slow);
    const overdue = page && !address.paged;
    if (parked || overdue) {
      events.push(event(parked ? "DispatchParked" : "DispatchOverdue", reason));
      announced = reason;
    }
  }

  const logged = reason ?? (nobodyServes(address.logged) ? undefined : address.logged);
  const reviewed = { reason, reasonSince, unservedSince, delayedSince, logged, announced, paged: page };
  return publish({ ...address, ...reviewed, size, oldestAt: oldest.since }, events, now);
}

/**
 * When to check an address next: less often as its reason ages, but in time for whatever would change.
 * A check reads the other addresses of its queue, so the more `siblings` it has, the rarer checks become.
 */
export function nextCheck(address: Address, config: QueueConfig, now: number, siblings: number): number {
  const { reason, reasonSince = now, unservedSince, oldestAt = now } = address;
  if (!isOpen(address)) return Math.max(now + FIRST_CHECK_MS, retiresAt(address));
  if (reason === undefined) return now + SECOND;
  const crowding = Math.min(20, Math.max(1, siblings / 10));
  const longest = address.node === undefined ? LONGEST_CHECK_MS * crowding : LONGEST_NODE_CHECK_MS;
  // A node's worker that is merely full finds its tasks by itself, and more machines would not help them.
  const whileFull = address.node === undefined ? Math.min(MINUTE, FIRST_CHECK_MS * crowding) : LONGEST_CHECK_MS;
  const shortest = reason === "POLLERS_AT_CAPACITY" ? whileFull : FIRST_CHECK_MS;
  const times = [now + Math.min(longest, Math.max(shortest, (now - reasonSince) / 2))];
  if (unservedSince === undefined) {
    if (address.announced !== reason) times.push(Math.max(reasonSince, oldestAt) + SLOW_AFTER_MS);
  } else {
    if (!address.paged) times.push(unservedSince + config.unservedAlarmAfter);
    if (config.availabilityTimeout !== undefined) {
      const refusedAt = Math.max(unservedSince, oldestAt) + config.availabilityTimeout;
      // Tasks that are still there after that time have been spared, and are looked at less often.
      times.push(Math.max(refusedAt, now + Math.min(FIRST_CHECK_MS, now - refusedAt)));
    }
  }
  // Refusing overdue tasks may read the whole backlog, which is kept to about a pointer a millisecond.
  const soonest = now + Math.min(LONGEST_CHECK_MS, Math.max(SECOND / 2, address.size));
  return Math.ceil(Math.max(soonest, Math.min(...times)));
}
