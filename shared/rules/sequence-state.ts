import * as z from "zod";
import { SECOND } from "../protocol/limits.ts";
import type { SequenceDefinition } from "../protocol/sequences.ts";
import { digest } from "./digest.ts";
import { type Event, eventSchema } from "./events.ts";
import { checkpoint, slide } from "./sequence.ts";
import { storedOptions, type TaskIn } from "./task.ts";

/** How long a writer has to pay the debts it recorded before a timer does. */
const DEBT_GRACE_MS = 10 * SECOND;
const PAYING_LEASE_MS = 2 * SECOND;
/** How far the checkpoint moves between two collections of the inputs behind it. */
const COLLECTION_STRIDE = 100;
const REQUESTS_REMEMBERED = 20;

/**
 * The inputs of one try at an append. Every try has the append's `id`, and a `staging` of its own that names its chunks.
 * `ends` says how many inputs lie up to the end of each chunk.
 */
export const stagedSchema = z.object({ id: z.string(), staging: z.string(), ends: z.array(z.number()) });
export type Staged = z.output<typeof stagedSchema>;

/** An append that has its indexes. */
export const batchSchema = stagedSchema.extend({ first: z.number(), last: z.number() });
export type Batch = z.output<typeof batchSchema>;

const debts = z.object({
  /** Appends that have their indexes, and cannot be looked up yet. */
  file: z.array(batchSchema),
  /** Items that have a place, and may have no task yet. */
  start: z.array(z.number()),
  announce: z.array(eventSchema),
  /** Tasks of skipped items, whose retention is still to begin. */
  release: z.array(z.string()),
});
export type Debts = z.output<typeof debts>;

export const sequenceSchema = z.object({
  namespace: z.string(),
  name: z.string(),
  /** New whenever the name is used afresh. */
  incarnation: z.string(),
  createdAt: z.number(),
  queue: z.string(),
  activity: z.string(),
  options: storedOptions,
  concurrency: z.number(),
  maxAhead: z.number(),
  startAfter: z.number(),
  stopped: z.boolean(),
  head: z.number(),
  started: z.number(),
  unfinished: z.array(z.number()),
  /** `failure` is the id of the event that announces it. */
  blocked: z.array(z.object({ index: z.number(), taskId: z.string(), failure: z.string() })),
  /** The highest index with a stored input, and the highest whose input has been removed. */
  stored: z.number(),
  collected: z.number(),
  /** The ids of the latest requests to retry or skip, so that a repeat is acknowledged. */
  requests: z.array(z.string()),
  owed: debts,
  dueAt: z.number().optional(),
  /** Somebody is paying the debts. It only saves work: two payers at once break nothing. */
  payingUntil: z.number().optional(),
});
export type Sequence = z.output<typeof sequenceSchema>;

export interface SequenceRef {
  namespace: string;
  name: string;
}
export type IncarnationRef = SequenceRef & { incarnation: string };

/** Gives a sequence its settings. One that exists keeps its place. */
export function configure(
  current: Sequence | undefined,
  definition: SequenceDefinition,
  { namespace, incarnation, now }: { namespace: string; incarnation: string; now: number },
): Sequence {
  const { name, queue, activity, concurrency, maxAhead, startAfter } = definition;
  const place = current ?? {
    ...{ namespace, name, incarnation, startAfter, createdAt: now, stopped: false },
    ...{ head: startAfter, started: startAfter, stored: startAfter, collected: startAfter },
    ...{ unfinished: [], blocked: [], requests: [], owed: { file: [], start: [], announce: [], release: [] } },
  };
  return { ...place, queue, activity, concurrency, maxAhead, options: storedOptions.parse(definition) };
}

/** Gives an append the indexes after the head. */
export function commit(sequence: Sequence, batch: Batch): Sequence {
  const { head, owed, stored } = sequence;
  // Where every earlier input is gone, there is nothing to collect below this batch.
  const collected = sequence.collected >= stored ? head : sequence.collected;
  return {
    ...sequence,
    head: batch.last,
    stored: batch.last,
    collected,
    owed: { ...owed, file: [...owed.file, batch] },
  };
}

/** Counts items as done, and gives the places to the next ones. */
export function finish(sequence: Sequence, indexes: readonly number[] = []): Sequence {
  const { started, unfinished, opened } = slide(sequence, indexes);
  const stays = (index: number) => !indexes.includes(index);
  return {
    ...sequence,
    started,
    unfinished,
    blocked: sequence.blocked.filter(({ index }) => stays(index)),
    owed: { ...sequence.owed, start: [...sequence.owed.start.filter(stays), ...opened] },
  };
}

export function unblock(sequence: Sequence, index: number): Sequence {
  return { ...sequence, blocked: sequence.blocked.filter((item) => item.index !== index) };
}

/** Holds an item's place for good. Each failure is announced once, however often it is reported. */
export function block(sequence: Sequence, index: number, task: TaskIn<"failed" | "cancelled">): Sequence {
  const event = blockedEvent(sequence, index, task);
  if (sequence.blocked.some(({ failure }) => failure === event.id)) return sequence;
  const blocked = [...unblock(sequence, index).blocked, { index, taskId: task.id, failure: event.id }];
  const start = sequence.owed.start.filter((each) => each !== index);
  const owed = { ...sequence.owed, start, announce: [...sequence.owed.announce, event] };
  return { ...sequence, blocked: blocked.sort((a, b) => a.index - b.index), owed };
}

export function remember(sequence: Sequence, requestId: string): Sequence {
  return { ...sequence, requests: [...sequence.requests, requestId].slice(-REQUESTS_REMEMBERED) };
}

export function skip(sequence: Sequence, item: { index: number; taskId: string }): Sequence {
  const owed = { ...sequence.owed, release: [...sequence.owed.release, item.taskId] };
  return finish({ ...sequence, owed }, [item.index]);
}

/** Whether enough inputs lie behind the checkpoint to be worth removing. */
export function isCollectable(sequence: Sequence): boolean {
  const { stored, collected } = sequence;
  return collected < stored && checkpoint(sequence) >= Math.min(stored, collected + COLLECTION_STRIDE);
}

/** Strikes out what has been paid. */
export function paid(sequence: Sequence, debts: Debts, collected: number): Sequence {
  const { file, start, announce, release } = sequence.owed;
  const others = <Debt extends { id: string }>(all: Debt[], done: Debt[]) =>
    all.filter(({ id }) => !done.some((debt) => debt.id === id));
  const owed = {
    file: others(file, debts.file),
    start: start.filter((index) => !debts.start.includes(index)),
    announce: others(announce, debts.announce),
    release: release.filter((taskId) => !debts.release.includes(taskId)),
  };
  return { ...sequence, owed, collected: Math.max(sequence.collected, collected) };
}

export const isBeingPaid = ({ payingUntil = 0 }: Sequence, now: number): boolean => payingUntil > now;

/** Makes a sequence due for as long as it owes anything, and says how its debts are to be paid. */
export function armed(sequence: Sequence, now: number, payment: "now" | "by another" | "by timer"): Sequence {
  const owes = isCollectable(sequence) || Object.values(sequence.owed).some((list) => list.length > 0);
  if (!owes) return { ...sequence, dueAt: undefined, payingUntil: undefined };
  if (payment === "by timer") return { ...sequence, dueAt: now, payingUntil: undefined };
  const dueAt = sequence.dueAt !== undefined && sequence.dueAt > now ? sequence.dueAt : now + DEBT_GRACE_MS;
  return { ...sequence, dueAt, payingUntil: payment === "now" ? now + PAYING_LEASE_MS : sequence.payingUntil };
}

function blockedEvent(sequence: Sequence, index: number, task: TaskIn<"failed" | "cancelled">): Event {
  const { namespace, name, queue } = sequence;
  const { status } = task;
  const type = "SequenceBlocked";
  const code = status.state === "failed" ? status.error.code : "CANCELLED";
  const detail = { namespace, sequence: name, queue, index, taskId: task.id, code, checkpoint: checkpoint(sequence) };
  return { id: digest([type, task.id, task.run, status.at]), namespace, type, time: status.at, detail };
}
