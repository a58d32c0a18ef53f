import type { Event } from "../diagnosis/events.rules.ts";
import type { StoredEvent } from "../diagnosis/events.store.ts";
import type { FeatureEffect, FeatureOwedEffect } from "../features.ts";
import type { SlotRef } from "../matching/queue-permits.store.ts";
import type { AddressScope, QueueView } from "../matching/queues.store.ts";
import type { Abort } from "../protocol/workers.ts";
import type { Outbox } from "../table/outbox.rules.ts";
import type { ItemType, Stored } from "../table/table.ts";
import type { QueueRef } from "../tasks/address.rules.ts";
import type { NewTask } from "../tasks/fields.rules.ts";
import type { TaskIn, TaskRef } from "../tasks/task.rules.ts";
import type { Member } from "../workers/rosters.store.ts";
import type { Profile } from "../workers/worker.rules.ts";

/** An item that can owe effects, whatever its type. */
export interface OutboxOwner {
  itemType: ItemType<{ outbox?: Outbox }>;
  stored: Stored<{ outbox?: Outbox }>;
}

/**
 * Work that a write or a step asks for, and that the dispatcher runs. If one of these is lost, a timer or a heartbeat
 * does it later. Effects that must happen are stored in an outbox instead.
 */
export type Effect = CoreEffect | FeatureEffect;

export type CoreEffect =
  /** Run what an item owes. `round` counts the outboxes of that item which this invocation has already emptied. */
  | ({ type: "emptyOutbox"; round: number } & OutboxOwner)
  /** Put stored events on the bus. */
  | { type: "sendEvents"; events: Stored<StoredEvent>[] }
  /** Find parked tasks for workers that have room: in this queue, and then in those that each ranks lower. */
  | {
      type: "findWork";
      queue: QueueRef;
      workers: readonly Profile[];
      /** Whoever asks has seen to their vacancies, so those that find nothing need not be listed. */
      listed?: boolean;
      /** They were found by their vacancies, of which the pool may have more. */
      moreVacancies?: boolean;
      /** The queue as it was a moment ago, which saves a read if it shows work. */
      view?: QueueView;
    }
  /** Find workers for parked tasks. `count` is how many are worth reading for each address. */
  | { type: "findWorkers"; scope: AddressScope; count?: number }
  /** List the vacancies of workers that have room. */
  | { type: "listVacancies"; workers: readonly Profile[] }
  /** Take the vacancies of workers that were seen without room off the list. */
  | { type: "withdrawVacancies"; members: readonly Member[] }
  /** Work out afresh why the tasks of some addresses wait. */
  | { type: "reviewAddresses"; scope: AddressScope }
  /** Free the permits of a queue that went with these slots, which have been freed. */
  | { type: "freeQueuePermits"; queue: QueueRef; slots: readonly SlotRef[] }
  /** Tell a worker that a run is over. */
  | { type: "abortRun"; task: TaskIn<"running">; reason: Abort["reason"] }
  /** Fail a task that is too large to be sent to its worker. */
  | { type: "failUndeliverable"; task: TaskIn<"running"> }
  /** Remove payload items that their holder has let go. */
  | { type: "removePayloads"; refs: string[] }
  /** Remove payload items that were stored for a write which seems to have lost. */
  | { type: "discardPayloads"; task: TaskRef; refs: string[] };

export type EffectOf<Type extends Effect["type"]> = Extract<Effect, { type: Type }>;

/** An effect that must happen. It is stored by the write that causes it, and must be safe to run twice. */
export type OwedEffect = CoreOwedEffect | FeatureOwedEffect;

export type CoreOwedEffect =
  | { type: "publishEvent"; event: Event }
  | { type: "createTask"; task: NewTask }
  /** Starts the retention of a task that was being kept. */
  | { type: "releaseTask"; namespace: string; id: string };

export type Owed<Type extends OwedEffect["type"]> = Extract<OwedEffect, { type: Type }>;

/** A step's value, with the effects that it asks for. */
export type WithEffects<Value> = Value & { effects: Effect[] };

export const withdrawing = (members: readonly Member[]): Effect[] =>
  members.length > 0 ? [{ type: "withdrawVacancies", members }] : [];

export const effectsOf = (results: readonly { effects: Effect[] }[]): Effect[] =>
  results.flatMap(({ effects }) => effects);

/** Has a worker look for parked work in all its queues, in its own order. */
export function findWorkFor(worker: Profile, hints: { listed?: boolean; view?: QueueView } = {}): Effect {
  const { namespace, queues } = worker;
  return { type: "findWork", queue: { namespace, queue: queues[0] ?? "" }, workers: [worker], ...hints };
}

/** A worker has come, gone or changed, so the reasons of the addresses that it could serve may have changed too. */
export function reviewQueuesOf({ namespace, queues, node, labels, resources }: Profile): Effect[] {
  return queues.map((queue) => ({ type: "reviewAddresses", scope: { namespace, queue, node, labels, resources } }));
}
