import * as z from "zod";
import { DAY, MINUTE } from "../protocol/limits.ts";
import type { TaskState } from "../protocol/tasks.ts";
import { joinKey, type Key, sortable, splitKey } from "../table/keys.ts";
import { type ItemType, LAST, type Span, type Stored, type Table } from "../table/table.ts";
import type { QueueRef } from "./address.rules.ts";
import { ownPayloads, refsOf } from "./payloads.rules.ts";
import { payloadBytes } from "./payloads.store.ts";
import { type Draft, type Ended, hasEnded, isIn, type Task, type TaskRef, taskSchema } from "./task.rules.ts";
import { traitsOf } from "./traits.rules.ts";

/** Stands where no task does, so that a stalled attempt to create one fails. */
const tombstone = z.object({ tombstoneUntil: z.number() });

export type TaskItem = Task | z.output<typeof tombstone>;

/**
 * Moving between lists costs two writes, so the states that every task passes through share one.
 * Parked and running tasks are better found from their pointers and slots.
 */
const LIST_OF: Record<TaskState, string> = {
  parked: "main",
  running: "main",
  completed: "main",
  delayed: "waiting",
  suspended: "waiting",
  failed: "failed",
  cancelled: "cancelled",
};

const listKey = ({ namespace, queue }: QueueRef, list: string, partition: number) =>
  joinKey("T", namespace, queue, list, partition);

/** A task's place in any list of tasks. */
export const listOrder = ({ createdAt, id }: Draft): string => sortable(createdAt) + id;

export interface ListEntry {
  order: string;
  id: string;
  createdAt: number;
}

export function listEntry(order: string): ListEntry {
  return { order, id: order.slice(9), createdAt: Number.parseInt(order.slice(0, 9), 36) };
}

/** However short the retention, whoever waits for a task has this long to fetch its outcome. Several polls fit in it. */
const GRACE_MS = MINUTE;

/**
 * When the item of a task that has ended may go. A continuation or a cleanup stays for 15 minutes however short the
 * retention, because the task before it may still owe its creation after a crash, and would otherwise create it again.
 */
function removableAt({ status: { expiresAt }, chain, cleansUp, createdAt }: Ended): number | undefined {
  if (expiresAt === undefined) return undefined;
  return Math.max(expiresAt + GRACE_MS, (chain ?? cleansUp) ? createdAt + 15 * MINUTE : 0);
}

/** When a task next needs attention. A running task has no such time, because its slot stands for it. */
function taskDueAt(task: Task): number | undefined {
  const { status } = task;
  if (status.state === "running") return undefined;
  if (status.state === "parked") return status.checkAt;
  if (status.state === "delayed" || status.state === "suspended") return status.until;
  // Payload items have no TTL, so that they cannot go before a task that is retried. Their task removes them.
  const hasPayloadItems = refsOf(ownPayloads(task)).length > 0;
  return hasPayloadItems && !task.outbox && !task.erasedUntil ? removableAt({ ...task, status }) : undefined;
}

export const TASK: ItemType<TaskItem> = {
  schema: z.union([taskSchema, tombstone]),
  dueAt: (doc) => ("id" in doc ? taskDueAt(doc) : undefined),
  listing: (doc) =>
    "id" in doc && traitsOf(doc).onRecord && !doc.erasedUntil
      ? { list: listKey(doc, LIST_OF[doc.status.state], doc.partition), order: listOrder(doc) }
      : undefined,
  expiresAt: (doc) => {
    if (!("id" in doc)) return doc.tombstoneUntil;
    if (doc.erasedUntil) return doc.erasedUntil;
    return hasEnded(doc) && !doc.outbox && taskDueAt(doc) === undefined ? removableAt(doc) : undefined;
  },
  outbox: (doc) => ("id" in doc ? doc.outbox : undefined),
};

export const taskKey = ({ namespace, id }: TaskRef): Key => ({ pk: joinKey("T", namespace, id), sk: "T" });

/** What stands under a task's id. */
export interface Found {
  ref: TaskRef;
  /** The item that a write must replace. */
  stored: Stored<TaskItem> | undefined;
  /** Undefined where there is no item, a tombstone, or a task that is past its retention or has been erased. */
  task: Task | undefined;
}

function taskIn(item: TaskItem | undefined, now: number): Task | undefined {
  if (!item || !("id" in item) || item.erasedUntil) return undefined;
  const expired = hasEnded(item) && !item.outbox && (item.status.expiresAt ?? Number.POSITIVE_INFINITY) <= now;
  return expired ? undefined : item;
}

export async function findTasks(table: Table, refs: readonly TaskRef[]): Promise<Found[]> {
  const items = await table.getMany(TASK, refs.map(taskKey));
  return refs.map((ref, index) => ({ ref, stored: items[index], task: taskIn(items[index]?.doc, table.now()) }));
}

/** Each entry with what now stands under the id of its task. */
export async function withTasks<Entry>(table: Table, entries: readonly Entry[], refOf: (entry: Entry) => TaskRef) {
  const founds = await findTasks(table, entries.map(refOf));
  return entries.map((entry, index) => ({ ...entry, found: founds[index] as Found }));
}

export async function findTask(table: Table, ref: TaskRef): Promise<Found> {
  const stored = await table.get(TASK, taskKey(ref));
  return { ref, stored, task: taskIn(stored?.doc, table.now()) };
}

/** What stands under a task's id, for an item that has already been read. */
export function foundIn(stored: Stored<TaskItem>, now: number): Found {
  const [, namespace = "", id = ""] = splitKey(stored.key.pk);
  return { ref: { namespace, id }, stored, task: taskIn(stored.doc, now) };
}

/** The task that an item holds, even one that is past its retention. */
export const storedTask = ({ stored }: Found): Task | undefined =>
  stored && "id" in stored.doc ? stored.doc : undefined;

/** What stands under a task's id for a waiter. A chain's first task leads to its last for as long as that can be read. */
export function withGrace(found: Found, now: number): Found {
  const task = storedTask(found);
  if (found.task || !task || !hasEnded(task) || task.erasedUntil) return found;
  const { status } = task;
  const from = status.state === "completed" && status.continuedAs ? (status.expiresAt ?? now) : status.at;
  return now < from + GRACE_MS ? { ...found, task } : found;
}

/** Room for an error with its stack, however it is escaped. */
const ERROR_BYTES = 40_000;

/** About how much of an answer a task's result or error takes. */
export function outcomeBytes({ task }: Pick<Found, "task">): number {
  if (isIn(task, "completed")) return payloadBytes(task.status.result);
  return isIn(task, "failed") ? ERROR_BYTES : 0;
}

/** Fails every write that expects the item as it was found. False where it has changed already. */
export async function fenceTask(table: Table, found: Found): Promise<boolean> {
  const doc = storedTask(found) ?? { tombstoneUntil: table.now() + DAY };
  return (await table.put(TASK, taskKey(found.ref), doc, found.stored)) !== undefined;
}

/** Does at once what DynamoDB's TTL would get to within days. */
export async function removeIfExpired(table: Table, { stored }: Found): Promise<void> {
  const expiresAt = stored && TASK.expiresAt?.(stored.doc);
  if (stored && expiresAt !== undefined && expiresAt <= table.now()) await table.remove(stored);
}

/** The lists that hold a queue's tasks of one state, or of all. */
export function taskLists(queue: QueueRef, partitions: number, state?: TaskState): string[] {
  const lists = state ? [LIST_OF[state]] : [...new Set(Object.values(LIST_OF))];
  return lists.flatMap((list) => Array.from({ length: partitions }, (_, partition) => listKey(queue, list, partition)));
}

/** Which tasks of a list to read, by their time of creation. */
export interface ListRange {
  since?: number;
  until?: number;
  oldestFirst?: boolean;
  /** The place at which to begin, inclusive. */
  startAt?: string;
  limit: number;
}

export function spanOf({ since = 0, until, oldestFirst, startAt, limit }: ListRange): Span {
  const from = sortable(Math.max(0, since));
  const to = until === undefined ? undefined : sortable(Math.max(0, until)) + LAST;
  return oldestFirst ? { from: startAt ?? from, to, limit } : { from, to: startAt ?? to, limit, descending: true };
}

/** The tasks of a list, by default the newest first. */
export async function readTaskList(table: Table, list: string, range: ListRange): Promise<ListEntry[]> {
  const entries = await table.list(list, spanOf(range));
  return entries.map(({ order }) => listEntry(order));
}
