import * as z from "zod";
import type { Conduct, Work } from "../features/quarantine/conduct.rules.ts";
import { isQuarantined } from "../features/quarantine/conduct.rules.ts";
import { type Earmark, freeUnits } from "../features/requirements/units.rules.ts";
import { MINUTE, SECOND } from "../protocol/limits.ts";
import { hasUnitsFor, meets, PACKED_LABEL } from "../protocol/offers.ts";
import type { WorkerDescription } from "../protocol/queues.ts";
import type { Labels, Units } from "../protocol/requirements.ts";
import { offerFields } from "../tasks/requirement.rules.ts";
import type { Tally } from "./tallies.rules.ts";
import type { Warmth } from "./warmth.rules.ts";

/** What a worker registered with. It never changes. */
export const profileSchema = z.object({
  id: z.string(),
  namespace: z.string(),
  queues: z.array(z.string()),
  activities: z.array(z.string()),
  node: z.string().optional(),
  concurrency: z.number(),
  ...offerFields,
  warmKeys: z.number().optional(),
  /** The ECS service that it is part of. */
  fleet: z.string().optional(),
  registeredAt: z.number(),
  /** How many items hold its slots, if its own does not. */
  banks: z.number().optional(),
  /** The digest of its namespace, where the name of its inbox has that. Before format 3, none did. */
  inboxDigest: z.string().optional(),
});
export type Profile = z.output<typeof profileSchema>;

/** When the worker's own lease check is due, and what the last one noticed. */
export const watchSchema = z.object({
  dueAt: z.number(),
  /** The check is a distant one: until the worker misses a heartbeat, its kind's roll calls watch the lease. */
  routine: z.literal(true).optional(),
  /** The lapsed lease that was last noticed, and how many times. */
  lapse: z.object({ leaseUntil: z.number(), notices: z.number() }).optional(),
});
export type Watch = z.output<typeof watchSchema>;

/** Heartbeats keep their last reading of `dispatched` for each of the latest few periods of this length. */
export const READING_PERIOD_MS = 30 * SECOND;

export interface Slot {
  token: string;
  taskId: string;
  /** An index into the worker's queues. */
  queue: number;
  suspect: boolean;
  units?: Units;
  pickupBy: number;
  /** When a heartbeat should next read the task. */
  checkAt: number;
}

export const workerState = z.enum(["starting", "open", "resting", "stopping", "closed"]);

export interface Worker extends Profile {
  state: z.output<typeof workerState>;
  cordoned: boolean;
  /** It was closed at its own request, not for a lapsed lease. */
  departing: boolean;
  /** Set while the worker is passed over for not picking up: the nonce that it must echo. */
  probe: string | undefined;
  seenAt: number;
  leaseUntil: number;
  /** Until then, its free slots are meant for parked work. */
  heldUntil: number;
  /** When it last said that its fleet has more busy workers than ECS wants; 0 if it never has. */
  surplusAt: number;
  /** When it was found idle in its latest rest. */
  idleAt: number | undefined;
  slots: Slot[];
  /** How many writes have given out units. Each is conditional on this number, so that no unit is given twice. */
  allotments: number;
  earmark: Earmark | undefined;
  conduct: Conduct;
  warm: Warmth;
  /** How many tasks it has been given, by queue. */
  dispatched: number[];
  /** When it last reported the end of a run, by queue; 0 if it never has. */
  endedAt: number[];
  /** Earlier values of `dispatched`, newest first. */
  readings: { at: number; dispatched: number[] }[];
  tallies: Tally[];
  watch: Watch;
}

/** How long freed slots are kept from newcomers while parked work is fetched for them. */
export const HOLD_MS = SECOND;

/** How long a worker has to pick up a delivery. */
export const timeToPickUp = (leaseMs: number): number => Math.min(15 * SECOND, Math.max(4 * SECOND, leaseMs / 3));

export const knowsPacked = (worker: Profile): boolean => meets(worker, { requires: PACKED_LABEL });

/** The labels that a worker was given by its user. */
export function ownLabels({ labels = {} }: Profile): Labels | undefined {
  const own = Object.entries(labels).filter(([name]) => !Object.hasOwn(PACKED_LABEL, name));
  return own.length > 0 ? Object.fromEntries(own) : undefined;
}

/** Whether more than its profile has been read of a worker. */
export const wasRead = (worker: Profile): worker is Worker => "slots" in worker;

/** Whether the worker counts in its pools. */
export function isLive(worker: Worker, now: number): boolean {
  return worker.state === "open" && !worker.cordoned && worker.leaseUntil > now;
}

/** How many more tasks the worker can be given. */
export function roomOf(worker: Worker, now: number): number {
  return isLive(worker, now) && worker.probe === undefined ? worker.concurrency - worker.slots.length : 0;
}

/** Slots that are held for parked work may be meant for a queue that their worker ranks higher. */
export const isSpokenFor = ({ heldUntil, queues }: Worker, queue: string, now: number): boolean =>
  heldUntil > now && queues[0] !== queue;

/** Whether the worker belongs in a list of vacancies: its kind's main one, or that of a resource. */
export function isVacant(worker: Worker, resource: string | undefined, now: number): boolean {
  return roomOf(worker, now) > 0 && (resource === undefined || hasUnitsFor(freeUnits(worker), { [resource]: 1 }));
}

/** When a slot's run was handed over, rounded up to a second. */
export const handedOverAt = ({ pickupBy }: Slot, leaseMs: number): number => pickupBy - timeToPickUp(leaseMs);

/** A newcomer yields to a hold, and leaves `leaveFree` slots. Parked work is what a hold is for, and ends it. */
export type Claimant = { from: "backlog" } | { from: "sync"; leaveFree: number };

/** How many more tasks the worker can be given by this claimant. */
export function roomFor(worker: Worker, claimant: Claimant, now: number): number {
  if (claimant.from === "backlog") return roomOf(worker, now);
  return worker.heldUntil > now ? 0 : Math.max(0, roomOf(worker, now) - claimant.leaveFree);
}

export function statusOf(worker: Worker, now: number): WorkerDescription["status"] {
  if (worker.leaseUntil <= now) return "silent";
  if (worker.state === "starting") return "starting";
  if (worker.state === "stopping" || worker.state === "closed") return "stopping";
  if (worker.cordoned) return "cordoned";
  if (worker.state === "resting") return "resting";
  return worker.probe === undefined ? "active" : "unreachable";
}

export const slotsOn = (worker: Worker, queue: string): Slot[] =>
  worker.slots.filter((slot) => worker.queues[slot.queue] === queue);

/**
 * Tasks a second that the worker was given from one queue, since the newest reading that is a whole period old. A worker's
 * first minute counts as a whole one, so that its first tasks do not pass for a high rate.
 */
export function dispatchRate(worker: Worker, queue: string, now: number): number {
  const index = worker.queues.indexOf(queue);
  if (now - worker.registeredAt < MINUTE) return ((worker.dispatched[index] ?? 0) * SECOND) / MINUTE;
  const atRegistration = { at: worker.registeredAt, dispatched: [] };
  const reading = worker.readings.find(({ at }) => now - at >= READING_PERIOD_MS) ?? atRegistration;
  const count = (worker.dispatched[index] ?? 0) - (reading.dispatched[index] ?? 0);
  return (count * SECOND) / Math.max(SECOND, now - reading.at);
}

/** Whether the worker picks up its deliveries, and is not quarantined for this work. */
export const isInGoodStanding = ({ probe, conduct }: Worker, work: Work): boolean =>
  probe === undefined && !isQuarantined(conduct, work);

/** Some of the live workers of an address that are not quarantined for it, and whether it may have more. */
export interface Alternatives {
  ids: readonly string[];
  more: boolean;
}
