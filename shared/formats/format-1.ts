// Format 1 had no shared outbox: each type of item kept what it owed in fields of its own. An item that owes nothing is
// still written in that format, so that the previous release can read it during a deploy or after a rollback.

import type { Event } from "../diagnosis/events.rules.ts";
import type { Schedule } from "../features/schedules/schedule.rules.ts";
import type { Batch } from "../features/sequences/progress.rules.ts";
import { collect, incarnationOf, itemReport, type Sequence } from "../features/sequences/sequence.rules.ts";
import { taskEvent } from "../features/task-events/task-events.rules.ts";
import type { Address } from "../matching/address.rules.ts";
import type { Requirement } from "../protocol/offers.ts";
import type { Options } from "../protocol/tasks.ts";
import { type HasOutbox, type OwedEffect, owe } from "../table/outbox.rules.ts";
import type { Format1 } from "../table/table.ts";
import { followChain, nextInChain } from "../tasks/chains.rules.ts";
import type { NewTask } from "../tasks/fields.rules.ts";
import type { Ended, Task } from "../tasks/task.rules.ts";

type Task1 = Ended & { owed?: { dueAt: number; child?: NewTask; event?: true; sequence?: true } };
type Address1 = Omit<Address, "outbox"> & { outbox: Event[] };
type Schedule1 = Schedule & { unannounced: Event[] };
type Sequence1 = Sequence & {
  owed: { file: Batch[]; start: number[]; announce: Event[]; release: string[] };
  dueAt?: number;
  payingUntil?: number;
};

/** For a type of item that came with format 2. */
export const NOT_IN_FORMAT_1: Format1<unknown> = { read: (stored) => stored, write: () => undefined };

const publishing = (events: Event[]) => events.map((event): OwedEffect => ({ type: "publishEvent", event }));

/** The outbox keeps the due time that the item was stored with, because its timer message names that time. */
function withOutbox<Doc extends HasOutbox>(doc: Doc, effects: OwedEffect[], dueAt = 0): Doc {
  return effects.length > 0 ? { ...doc, outbox: { effects, dueAt } } : doc;
}

/** The fields in which a task, an address, a schedule or a sequence can hold something that release 1 would drop or ignore. */
type Additions = Partial<
  Pick<Task, "outbox" | "headers" | "status" | "unique" | "debounce" | "fork" | "joins" | "root">
> &
  Requirement & { options?: Options };

function needsFormat2(doc: Additions): boolean {
  const { outbox, headers, options, status, unique, debounce, fork, joins, root, requires, needs } = doc;
  const extendedTo = status?.state === "running" ? status.extendedTo : undefined;
  const ofOptions = [options?.tags, options?.retry?.for, options?.group, options?.requires, options?.needs];
  return [outbox, headers, unique, debounce, fork, joins, root, requires, needs, extendedTo, ...ofOptions].some(
    (field) => field !== undefined,
  );
}

/** Writes an item that format 1 can express, with the empty fields that it requires. */
function writing(emptyFields: object) {
  return (doc: object) => (needsFormat2(doc) ? undefined : { ...doc, ...emptyFields });
}

export const TASK_FORMAT_1: Format1<object> = {
  write: writing({}),
  read(stored: Task1) {
    if (!stored.owed) return stored;
    const { owed, ...task } = stored;
    const { at } = task.status;
    const report = owed.sequence && itemReport(task, at);
    const event = owed.event && taskEvent(task);
    const effects: OwedEffect[] = [];
    if (owed.child) effects.push({ type: "createTask", task: nextInChain(task, owed.child, at) });
    if (report) effects.push(report);
    effects.push(...(followChain(task, { now: at }).outbox?.effects ?? []));
    if (event) effects.push(...publishing([event]));
    return withOutbox(task, effects, owed.dueAt);
  },
};

export const ADDRESS_FORMAT_1: Format1<Address> = {
  write: writing({ outbox: [] }),
  read: ({ outbox, ...address }: Address1) => withOutbox<Address>(address, publishing(outbox), address.checkAt),
};

export const SCHEDULE_FORMAT_1: Format1<Schedule> = {
  write: writing({ unannounced: [] }),
  read: ({ unannounced, ...schedule }: Schedule1) => withOutbox(schedule, publishing(unannounced), schedule.wakeAt),
};

export const SEQUENCE_FORMAT_1: Format1<Sequence> = {
  write: writing({ owed: { file: [], start: [], announce: [], release: [] } }),
  read({ owed, dueAt, payingUntil: _, ...doc }: Sequence1) {
    const sequence = incarnationOf(doc);
    const effects: OwedEffect[] = owed.file.map((batch) => ({ type: "fileInputs", sequence, batch }));
    if (owed.start.length > 0) effects.push({ type: "startItems", sequence, indexes: owed.start });
    effects.push(...publishing(owed.announce));
    for (const id of owed.release) effects.push({ type: "releaseTask", namespace: doc.namespace, id });
    const owing = collect(owe(doc, effects, 0), 0);
    return withOutbox(owing, owing.outbox?.effects ?? [], dueAt);
  },
};
