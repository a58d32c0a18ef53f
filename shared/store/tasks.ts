import * as z from "zod";
import { DAY } from "../protocol/limits.ts";
import type { TaskState } from "../protocol/tasks.ts";
import type { QueueRef } from "../rules/queue.ts";
import { hasEnded, type Task, type TaskRef, taskDueAt, taskSchema } from "../rules/task.ts";
import { joinKey, type Key, sortable } from "./keys.ts";
import { type Kind, LAST, type Stored, type Table } from "./table.ts";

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

export const TASK: Kind<TaskItem> = {
  schema: z.union([taskSchema, tombstone]),
  dueAt: (doc) => ("id" in doc ? taskDueAt(doc) : undefined),
  listing: (doc) =>
    "id" in doc && !doc.request
      ? { list: listKey(doc, LIST_OF[doc.status.state], doc.partition), order: sortable(doc.createdAt) + doc.id }
      : undefined,
  expiresAt: (doc) => {
    if (!("id" in doc)) return doc.tombstoneUntil;
    return hasEnded(doc) && taskDueAt(doc) === undefined ? doc.status.expiresAt : undefined;
  },
};

export const taskKey = ({ namespace, id }: TaskRef): Key => ({ pk: joinKey("T", namespace, id), sk: "T" });

/** What stands under a task's id. */
export interface Found {
  ref: TaskRef;
  /** The item that a write must replace. */
  stored: Stored<TaskItem> | undefined;
  /** Undefined where there is no item, a tombstone, or a task past its retention. */
  task: Task | undefined;
}

export function taskIn(item: TaskItem | undefined, now: number): Task | undefined {
  if (!item || !("id" in item)) return undefined;
  const expired = hasEnded(item) && !item.owed && (item.status.expiresAt ?? Number.POSITIVE_INFINITY) <= now;
  return expired ? undefined : item;
}

export async function findTasks(table: Table, refs: readonly TaskRef[]): Promise<Found[]> {
  const items = await table.getMany(TASK, refs.map(taskKey));
  return refs.map((ref, index) => ({ ref, stored: items[index], task: taskIn(items[index]?.doc, table.now()) }));
}

export async function findTask(table: Table, ref: TaskRef): Promise<Found> {
  const stored = await table.get(TASK, taskKey(ref));
  return { ref, stored, task: taskIn(stored?.doc, table.now()) };
}

/** Undefined where the item is no longer as it was found. */
export async function saveTask(table: Table, { ref, stored }: Found, task: Task): Promise<Found | undefined> {
  const saved = await table.put(TASK, taskKey(ref), task, stored);
  return saved && { ref, stored: saved, task };
}

/** As `saveTask`, but a refusal may be that of a resend, so it counts as written where the task `bearsIt`. */
export async function saveOrConfirm(table: Table, found: Found, task: Task, bearsIt: (current?: Task) => boolean) {
  const saved = await saveTask(table, found, task);
  if (saved) return saved;
  const current = await findTask(table, task);
  return bearsIt(current.task) ? current : undefined;
}

/** Fails every write that expects the item as it was found. False where it has changed already. */
export async function fenceTask(table: Table, { ref, stored }: Found): Promise<boolean> {
  const doc = stored && "id" in stored.doc ? stored.doc : { tombstoneUntil: table.now() + DAY };
  return (await table.put(TASK, taskKey(ref), doc, stored)) !== undefined;
}

/** The lists that hold a queue's tasks of one state, or of all. */
export function taskLists(queue: QueueRef, partitions: number, state?: TaskState): string[] {
  const lists = state ? [LIST_OF[state]] : [...new Set(Object.values(LIST_OF))];
  return lists.flatMap((list) => Array.from({ length: partitions }, (_, partition) => listKey(queue, list, partition)));
}

/** The newest tasks of a list, created from `since` to `until`, and no later in the list than `upTo`. */
export async function listNewest(
  table: Table,
  list: string,
  { since = 0, until, upTo, limit }: { since?: number; until?: number; upTo?: string; limit: number },
) {
  const to = upTo ?? (until === undefined ? undefined : sortable(Math.max(0, until)) + LAST);
  const entries = await table.list(list, { from: sortable(Math.max(0, since)), to, limit, descending: true });
  return entries.map(({ order }) => ({ order, id: order.slice(9), createdAt: Number.parseInt(order.slice(0, 9), 36) }));
}
