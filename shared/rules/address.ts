import * as z from "zod";
import type { QueueConfig } from "../protocol/config.ts";
import { SECOND } from "../protocol/limits.ts";
import { type Census, nobodyServes, type Reason } from "../protocol/queues.ts";
import { type Lane, laneSchema } from "./backlog.ts";
import type { AddressRef } from "./census.ts";
import { addressEvent, eventSchema, type Waiting } from "./events.ts";
import type { QueueSettings } from "./queue.ts";

export const addressSchema = z.object({
  namespace: z.string(),
  queue: z.string(),
  activity: z.string(),
  node: z.string().optional(),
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
  /** The reason last logged at WARN. */
  logged: z.string().optional(),
  /** The reason last put on the bus, until DispatchRestored. */
  announced: z.string().optional(),
  paged: z.boolean().optional(),
  /** The backlog at the last review, for the metrics. */
  size: z.number(),
  oldestAt: z.number().optional(),
  checkAt: z.number(),
  /** Events of its transitions that are not yet stored apart. */
  outbox: z.array(eventSchema),
});
export type Address = z.output<typeof addressSchema>;

export const isOpen = (address: Address): boolean => address.openedAt !== undefined;

/** Whether its checks and passes reach these lanes, in this many partitions. */
export function isOpenFor(address: Address, lanes: Lane[], partitions: number): boolean {
  return isOpen(address) && partitions <= address.partitions && lanes.every((lane) => address.lanes.includes(lane));
}

/** The lanes whose tasks may start. */
export function startableLanes(address: Address, { paused }: QueueSettings): Lane[] {
  return isOpen(address) ? address.lanes.filter((lane) => !paused || lane === "query") : [];
}

/** A queue that is served slowly is announced once a task has waited this long. */
const SLOW_AFTER_MS = 5 * SECOND;
const FIRST_CHECK_MS = 5 * SECOND;
const LONGEST_CHECK_MS = 30 * SECOND;

/** Longer than any function runs, so that no parker that saw the address open can still write a pointer. */
const LINGER_MS = 60 * SECOND;

/** When an idle record may be deleted. */
export const retiresAt = ({ idleAt = 0 }: Address): number => idleAt + LINGER_MS;

/** The record with these lanes and partitions open; the same record where they already are. */
export function open(
  current: Address | undefined,
  { namespace, queue, activity, node }: AddressRef,
  { lanes, partitions, now }: { lanes: Lane[]; partitions: number; now: number },
): Address {
  const checkAt = now + FIRST_CHECK_MS;
  const address = current ?? { namespace, queue, activity, node, partitions, lanes: [], size: 0, checkAt, outbox: [] };
  if (isOpenFor(address, lanes, partitions)) return address;
  return {
    ...address,
    partitions: Math.max(address.partitions, partitions),
    lanes: [...new Set([...address.lanes, ...lanes])],
    openedAt: address.openedAt ?? now,
    idleAt: undefined,
    checkAt: Math.min(address.checkAt, checkAt),
  };
}

/** Marks an empty address idle. With `served`, the census under which its last task started, that is a recovery. */
export function idle(address: Address, config: QueueConfig, now: number, served?: Census): Address {
  const { namespace, queue, activity, node, partitions, lanes, logged, announced } = address;
  const checkAt = Math.min(address.checkAt, now + FIRST_CHECK_MS);
  const outbox = [...address.outbox];
  if (announced && served) {
    outbox.push(addressEvent("DispatchRestored", address, { reason: announced, census: served, config, now }));
  }
  // A busy queue fills and empties all the time, and that is one condition. A new outage is news.
  const stillLogged = nobodyServes(logged) || announced ? undefined : logged;
  return {
    namespace,
    queue,
    activity,
    node,
    partitions,
    lanes,
    idleAt: now,
    logged: stillLogged,
    size: 0,
    checkAt,
    outbox,
  };
}

export interface Finding {
  /** Undefined where the census contradicts the miss. */
  reason: Reason | undefined;
  census: Census;
  size: number;
  oldest: Waiting;
}

/** Records what a look at the backlog and the workers found, with the events that any transition owes. */
export function review(address: Address, queue: QueueSettings, finding: Finding, now: number): Address {
  const { reason, census, size, oldest } = finding;
  const { config } = queue;
  const unserved = nobodyServes(reason);
  const reasonSince = (reason === address.reason && address.reasonSince) || now;
  const unservedSince = unserved ? (address.unservedSince ?? now) : undefined;
  const page = unservedSince !== undefined && now - unservedSince >= config.unservedAlarmAfter;
  const blocked = unserved || queue.paused || queue.rateLimit?.perSecond === 0;

  const outbox = [...address.outbox];
  let { announced } = address;
  const announce = (type: string, about: Reason) => {
    outbox.push(addressEvent(type, address, { reason: about, census, config, now, oldest, page }));
    announced = type === "DispatchRestored" ? undefined : about;
  };
  if (announced && !blocked && (nobodyServes(announced) || announced === "QUEUE_PAUSED")) {
    announce("DispatchRestored", announced);
  }
  if (reason !== undefined) {
    const bounded = unserved && config.availabilityTimeout !== undefined;
    const slow = now - Math.max(reasonSince, oldest.since) >= SLOW_AFTER_MS;
    if (reason !== announced && !bounded && (blocked || slow)) announce("DispatchParked", reason);
    else if (page && !address.paged) announce("DispatchOverdue", reason);
  }

  const logged = reason ?? (nobodyServes(address.logged) ? undefined : address.logged);
  const reviewed = { reason, reasonSince, unservedSince, logged, announced, paged: page, size, oldestAt: oldest.since };
  return { ...address, ...reviewed, outbox };
}

/**
 * When to check an address next: less often as its reason ages, but in time for whatever would change.
 * A check reads all of its queue's addresses and workers, so the more `siblings` it has, the rarer checks become.
 */
export function nextCheck(address: Address, config: QueueConfig, now: number, siblings: number): number {
  const { reason, reasonSince = now, unservedSince, oldestAt = now } = address;
  if (!isOpen(address)) return Math.max(now + FIRST_CHECK_MS, retiresAt(address));
  if (reason === undefined) return now + SECOND;
  const longest = LONGEST_CHECK_MS * Math.min(20, Math.max(1, siblings / 10));
  const times = [now + Math.min(longest, Math.max(FIRST_CHECK_MS, (now - reasonSince) / 2))];
  if (unservedSince === undefined) {
    if (address.announced !== reason) times.push(Math.max(reasonSince, oldestAt) + SLOW_AFTER_MS);
  } else {
    if (!address.paged) times.push(unservedSince + config.unservedAlarmAfter);
    if (config.availabilityTimeout !== undefined) {
      times.push(Math.max(unservedSince, oldestAt) + config.availabilityTimeout);
    }
  }
  // Refusing overdue tasks may read the whole backlog, which is kept to about a row a millisecond.
  const soonest = now + Math.min(LONGEST_CHECK_MS, Math.max(SECOND / 2, address.size));
  return Math.ceil(Math.max(soonest, Math.min(...times)));
}
