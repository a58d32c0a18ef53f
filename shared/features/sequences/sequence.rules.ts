import * as z from "zod";
import type { Event } from "../../diagnosis/events.rules.ts";
import type { Owed, OwedEffect } from "../../effects/effect.ts";
import type { SequenceDefinition } from "../../protocol/sequences.ts";
import { digest } from "../../table/digest.rules.ts";
import { outboxSchema, owe } from "../../table/outbox.rules.ts";
import { keep, type RuleContext } from "../../tasks/endings.rules.ts";
import { storedJobOptions } from "../../tasks/fields.rules.ts";
import { type Draft, hasEnded, type TaskIn } from "../../tasks/task.rules.ts";
import { type Batch, checkpoint, slide } from "./progress.rules.ts";

/** How far the checkpoint moves between two collections of the inputs behind it. */
const COLLECTION_STRIDE = 100;
const REQUESTS_REMEMBERED = 20;

export const sequenceSchema = z.object({
  namespace: z.string(),
  name: z.string(),
  /** New whenever the name is used afresh. */
  incarnation: z.string(),
  createdAt: z.number(),
  queue: z.string(),
  activity: z.string(),
  options: storedJobOptions,
  concurrency: z.number(),
  maxAhead: z.number(),
  startAfter: z.number(),
  stopped: z.boolean(),
  head: z.number(),
  started: z.number(),
  unfinished: z.array(z.number()),
  /** `failure` is the id of the event that announces it. */
  blocked: z.array(z.object({ index: z.number(), taskId: z.string(), failure: z.string() })),
  /** The highest index with a stored input, and the highest whose input is removed or about to be. */
  stored: z.number(),
  collected: z.number(),
  /** The ids of the latest requests to retry or skip, so that a repeat is acknowledged. */
  requests: z.array(z.string()),
  outbox: outboxSchema.optional(),
});
export type Sequence = z.output<typeof sequenceSchema>;

export interface SequenceRef {
  namespace: string;
  name: string;
}
export type IncarnationRef = SequenceRef & { incarnation: string };

export type OwedToSequence = {
  sequence: IncarnationRef;
} /** Says that the task of an item has ended, or has been retried. */ & (
  | { type: "reportItem"; index: number; taskId: string; completed: boolean; at: number }
  | { type: "markSkipped"; taskId: string }
  | { type: "fileInputs"; batch: Batch }
  | { type: "startItems"; indexes: number[] }
  | { type: "collectInputs"; upTo: number }
);

/** Gives a sequence its settings. One that exists keeps its progress. */
export function configure(
  current: Sequence | undefined,
  definition: SequenceDefinition,
  { namespace, incarnation, now }: { namespace: string; incarnation: string; now: number },
): Sequence {
  const { name, queue, activity, concurrency, maxAhead, startAfter } = definition;
  const progress = current ?? {
    ...{ namespace, name, incarnation, startAfter, createdAt: now, stopped: false },
    ...{ head: startAfter, started: startAfter, stored: startAfter, collected: startAfter },
    ...{ unfinished: [], blocked: [], requests: [] },
  };
  return { ...progress, queue, activity, concurrency, maxAhead, options: storedJobOptions.parse(definition) };
}

export const incarnationOf = ({ namespace, name, incarnation }: IncarnationRef): IncarnationRef => ({
  namespace,
  name,
  incarnation,
});

/** Gives an append the indexes after the head. */
export function commit(sequence: Sequence, batch: Batch, now: number): Sequence {
  // Where every earlier input is gone, there is nothing to collect below this batch.
  const collected = sequence.collected >= sequence.stored ? sequence.head : sequence.collected;
  const appended = { ...sequence, head: batch.last, stored: batch.last, collected };
  return owe(appended, [{ type: "fileInputs", sequence: incarnationOf(sequence), batch }], now);
}

/** Owes the removal of the inputs behind the checkpoint, once there are enough to be worth it. */
export function collect(sequence: Sequence, now: number): Sequence {
  const { stored, collected } = sequence;
  const upTo = checkpoint(sequence);
  if (collected >= stored || upTo < Math.min(stored, collected + COLLECTION_STRIDE)) return sequence;
  return owe(
    { ...sequence, collected: upTo },
    [{ type: "collectInputs", sequence: incarnationOf(sequence), upTo }],
    now,
  );
}

/** Counts items as done, and opens as many of the next ones as there is room for. */
export function finish(sequence: Sequence, indexes: readonly number[], now: number): Sequence {
  const { started, unfinished, opened } = slide(sequence, indexes);
  const blocked = sequence.blocked.filter(({ index }) => !indexes.includes(index));
  const start: OwedEffect = { type: "startItems", sequence: incarnationOf(sequence), indexes: opened };
  const moved = owe({ ...sequence, started, unfinished, blocked }, opened.length > 0 ? [start] : [], now);
  return collect(moved, now);
}

export function unblock(sequence: Sequence, index: number): Sequence {
  return { ...sequence, blocked: sequence.blocked.filter((item) => item.index !== index) };
}

/** Keeps an item open until an operator has dealt with it. Each failure is announced once, however often it is reported. */
export function block(sequence: Sequence, index: number, task: TaskIn<"failed" | "cancelled">, now: number): Sequence {
  const event = blockedEvent(sequence, index, task);
  if (sequence.blocked.some(({ failure }) => failure === event.id)) return sequence;
  const blocked = [...unblock(sequence, index).blocked, { index, taskId: task.id, failure: event.id }];
  blocked.sort((a, b) => a.index - b.index);
  return owe({ ...sequence, blocked }, [{ type: "publishEvent", event }], now);
}

export function rememberRequest(sequence: Sequence, requestId: string): Sequence {
  return { ...sequence, requests: [...sequence.requests, requestId].slice(-REQUESTS_REMEMBERED) };
}

export function skip(sequence: Sequence, item: { index: number; taskId: string }, now: number): Sequence {
  const release: OwedEffect = { type: "releaseTask", namespace: sequence.namespace, id: item.taskId };
  const mark: OwedEffect = { type: "markSkipped", sequence: incarnationOf(sequence), taskId: item.taskId };
  // The mark comes before the start of later items, so that a retry cannot run after them.
  return owe(finish(owe(sequence, [mark], now), [item.index], now), [release], now);
}

/** What the task of an item has to tell its sequence. One that has been continued leaves that to its successor. */
export function itemReport({ namespace, id, origin, status }: Draft, at: number): Owed<"reportItem"> | undefined {
  const completed = status.state === "completed";
  if (origin?.type !== "sequence" || (completed && status.continuedAs)) return undefined;
  const sequence = { namespace, name: origin.name, incarnation: origin.incarnation };
  return { type: "reportItem", sequence, index: origin.index, taskId: id, completed, at };
}

/** The task of an item reports to its sequence. If it blocks the sequence, it is kept until an operator has dealt with it. */
export function followItem(task: Draft, { now }: RuleContext): Draft {
  const report = itemReport(task, now);
  if (!report) return task;
  return owe(hasEnded(task) && !report.completed ? keep(task) : task, [report], now);
}

function blockedEvent(sequence: Sequence, index: number, task: TaskIn<"failed" | "cancelled">): Event {
  const { namespace, name, queue } = sequence;
  const { status } = task;
  const type = "SequenceBlocked";
  const code = status.state === "failed" ? status.error.code : "CANCELLED";
  const detail = { namespace, sequence: name, queue, index, taskId: task.id, code, checkpoint: checkpoint(sequence) };
  return { id: digest([type, task.id, task.run, status.at]), namespace, type, time: status.at, detail };
}
