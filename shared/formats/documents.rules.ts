// Turns the documents of formats 1 and 2 into those of the present format.

import type { Event } from "../diagnosis/events.rules.ts";
import type { OwedEffect } from "../effects/effect.ts";
import { followChain } from "../features/chains/chains.rules.ts";
import type { Fork } from "../features/forks/fork.rules.ts";
import type { ForkRef } from "../features/forks/members.rules.ts";
import type { Schedule } from "../features/schedules/schedule.rules.ts";
import type { Batch } from "../features/sequences/progress.rules.ts";
import type { Sequence } from "../features/sequences/sequence.rules.ts";
import { collect, incarnationOf, itemReport } from "../features/sequences/sequence.rules.ts";
import { taskEvent } from "../features/task-events/task-events.rules.ts";
import type { Address } from "../matching/address.rules.ts";
import type { Continuation } from "../protocol/jobs.ts";
import { fromValue } from "../protocol/packing.ts";
import type { HasOutbox } from "../table/outbox.rules.ts";
import { owe } from "../table/outbox.rules.ts";
import { AVOIDANCE_MS } from "../tasks/attempts.rules.ts";
import { nextInChain } from "../tasks/chains.rules.ts";
import type { NewTask } from "../tasks/fields.rules.ts";
import type { Ended, Task } from "../tasks/task.rules.ts";

const publishing = (events: Event[]) => events.map((event): OwedEffect => ({ type: "publishEvent", event }));

/** The outbox keeps the due time that the item was stored with, because its timer message names that time. */
function withOutbox<Doc extends HasOutbox>(doc: Doc, effects: OwedEffect[], dueAt = 0): Doc {
  return effects.length > 0 ? { ...doc, outbox: { effects, dueAt } } : doc;
}

// Format 1 had no outbox: each type of item kept what it owed in fields of its own.

type Task1 = Ended & { owed?: { dueAt: number; child?: NewTask; event?: true; sequence?: true } };

export function taskOfFormat1({ owed, ...stored }: Task1): Task {
  // No parent was recorded, but that of a chain's second task is known.
  const task = stored.chain?.link === 1 ? { parent: stored.chain.root, ...stored } : stored;
  if (!owed) return task;
  const { at } = task.status;
  const report = owed.sequence && itemReport(task, at);
  const event = owed.event && taskEvent(task);

  const effects: OwedEffect[] = [];
  if (owed.child) effects.push({ type: "createTask", task: nextInChain(task, owed.child, at) });
  if (report) effects.push(report);
  effects.push(...(followChain(task, { now: at }).outbox?.effects ?? []));
  if (event) effects.push(...publishing([event]));
  return withOutbox(task, effects, owed.dueAt);
}

export function addressOfFormat1({ outbox, ...address }: Omit<Address, "outbox"> & { outbox: Event[] }): Address {
  return withOutbox<Address>(address, publishing(outbox), address.checkAt);
}

export function scheduleOfFormat1({ unannounced, ...schedule }: Schedule & { unannounced: Event[] }): Schedule {
  return withOutbox(schedule, publishing(unannounced), schedule.wakeAt);
}

type Sequence1 = Sequence & {
  owed: { file: Batch[]; start: number[]; announce: Event[]; release: string[] };
  dueAt?: number;
  payingUntil?: number;
};

export function sequenceOfFormat1({ owed, dueAt, payingUntil: _, ...doc }: Sequence1): Sequence {
  const sequence = incarnationOf(doc);
  const effects: OwedEffect[] = owed.file.map((batch) => ({ type: "fileInputs", sequence, batch }));
  if (owed.start.length > 0) effects.push({ type: "startItems", sequence, indexes: owed.start });
  effects.push(...publishing(owed.announce));
  for (const id of owed.release) effects.push({ type: "releaseTask", namespace: doc.namespace, id });
  const owing = collect(owe(doc, effects, 0), 0);
  return withOutbox(owing, owing.outbox?.effects ?? [], dueAt);
}

// Format 2 called a fork's bank a window, and the effect that advances a fork `settleFork`.

function withBank<Seated extends Pick<NewTask, "seat">>(seated: Seated): Seated {
  if (!seated.seat || !("window" in seated.seat)) return seated;
  const { window: bank, ...seat } = seated.seat;
  return { ...seated, seat: { ...seat, bank } };
}

function effectOfFormat2(effect: OwedEffect | (ForkRef & { type: "settleFork" })): OwedEffect {
  if (effect.type === "settleFork") return { ...effect, type: "advanceFork" };
  if (effect.type === "createTask") return { ...effect, task: withBank(effect.task) };
  return effect.type === "reportChild" ? withBank(effect) : effect;
}

export function taskOfFormat2(task: Task): Task {
  const { outbox } = task;
  return withBank({ ...task, outbox: outbox && { ...outbox, effects: outbox.effects.map(effectOfFormat2) } });
}

export function forkOfFormat2({ windowsDone, ...fork }: Fork & { windowsDone: number }): Fork {
  return { ...fork, banksDone: windowsDone };
}

/** A retry's avoidance did not lapse, so its pointer does not say when. It is given the longest time. */
export function pointerOfFormat2(pointer: { since: number; avoid?: string[] }): object {
  return pointer.avoid ? { ...pointer, avoidUntil: pointer.since + AVOIDANCE_MS.lastAttempt } : pointer;
}

// Formats 1 and 2 had only plain payloads, so data in them that looks like a packed one is the user's own.

export function forkListOfFormat2({ steps }: { steps: Continuation[] }): object {
  return { steps: steps.map((step) => ({ ...step, input: fromValue(step.input) })) };
}

/** Of a sequence's stored items, only a chunk of its inputs was a list. */
export function sequenceItemOfFormat2(doc: object): object {
  return Array.isArray(doc) ? { inputs: doc.map(fromValue) } : doc;
}
