import { SendMessageBatchCommand } from "@aws-sdk/client-sqs";
import * as z from "zod";
import type { AddressScope } from "../matching/queues.store.ts";
import { inParallel } from "../parallel.ts";
import type { Platform, QueueId } from "../platform.ts";
import { batches } from "../protocol/batches.ts";
import { groupBy } from "../protocol/collections.ts";
import { name } from "../protocol/fields.ts";
import { sqsJson } from "../protocol/json.ts";
import { SECOND } from "../protocol/limits.ts";
import { FORMAT_VERSION, READABLE_FORMATS } from "../protocol/versions.ts";
import { workerId } from "../protocol/workers.ts";
import { type Due, TIMER_REACH_MS } from "../table/due.ts";
import { type Key, keyId, prefixOf } from "../table/keys.ts";
import type { QueueRef } from "../tasks/address.rules.ts";
import { queueId } from "../tasks/address.rules.ts";

const v = z.literal(READABLE_FORMATS);
const keyPart = z.string().min(1).max(2048);
const due = z.object({ key: z.object({ pk: keyPart, sk: keyPart }), at: z.number() });

/** What the redrive and timers queues carry. None holds anything that the table does not. */
export const wakeupSchema = z.discriminatedUnion("type", [
  // `more` has other items of the same type that fall due within the same second.
  due.extend({ v, type: z.literal("due"), more: z.array(due).optional() }),
  z.object({
    v,
    type: z.literal("match"),
    namespace: name,
    queue: name,
    /** Find work for these workers. Without any, find workers for the queue's parked tasks. */
    workers: z.array(workerId).optional(),
    /** Find workers for this one address. */
    activity: name.optional(),
    node: name.optional(),
    requirement: name.optional(),
    /** Marks the message that a rate limit's bucket is expecting. */
    wakeAt: z.number().optional(),
    /** The message comes up to a second before this time, and its handler waits out the rest. */
    notBefore: z.number().optional(),
  }),
]);
export type Wakeup = z.output<typeof wakeupSchema>;
type MatchMessage = Extract<Wakeup, { type: "match" }>;

/** SQS delays are whole seconds. A timer may come this much early, and its handler waits out the rest. */
export const EARLY_MS = 250;

/** Items that fall due together share messages, so that a crowd of them does not hold up the timers behind it. */
const ITEMS_PER_MESSAGE = 250;
/** Ten messages of this size fit in one SQS batch. */
const MESSAGE_SIZE = { bytes: 100_000, of: (item: Due) => Buffer.byteLength(sqsJson(item)) + 1 };
const SEND_ATTEMPTS = 3;
/** For more of its addresses than this, one message has a whole queue matched, so that they share its reads. */
const MOST_ADDRESS_MESSAGES = 32;

/** The time of a wake-up that is not to wait. */
export const AT_ONCE = 0;

const reminderId = ({ key, at }: Due) => `${at} ${keyId(key)}`;

interface Outgoing {
  to: QueueId;
  message: Wakeup;
  delaySeconds: number;
}

/** Gathers an invocation's wake-ups, so that they go in batches, and only those still needed at its end. */
export class Wakeups {
  readonly #platform: Platform;
  readonly #timers = new Map<string, Due>();
  readonly #matches = new Map<string, MatchMessage>();

  constructor(platform: Platform) {
    this.#platform = platform;
  }

  /** Wakes an item at a time within SQS's reach; undefined withdraws a wake-up that has not been sent. */
  due(key: Key, at: number | undefined): void {
    if (at === undefined) this.#timers.delete(keyId(key));
    else this.#timers.set(keyId(key), { key, at });
  }

  /** Has the dispatch function find work for these workers, beginning with this queue. */
  findWork({ namespace, queue }: QueueRef, workers: string[]): void {
    if (workers.length > 0) this.#match({ namespace, queue, workers });
  }

  /** Has the dispatch function find workers for parked tasks: now, or at the time that a rate limit expects. */
  findWorkers({ namespace, queue, activity, node, requirement }: AddressScope, wakeAt?: number): void {
    this.#match({ namespace, queue, activity, node: activity === undefined ? undefined : node, requirement, wakeAt });
  }

  /** Has the dispatch function find workers for a queue at an exact time. */
  findWorkersAt({ namespace, queue }: QueueRef, notBefore: number): void {
    this.#match({ namespace, queue, notBefore });
  }

  /** Wakes an item at a further time. It neither replaces another of the item's wake-ups, nor is replaced by one. */
  remind(key: Key, at: number): void {
    this.#timers.set(reminderId({ key, at }), { key, at });
  }

  /** Has an item checked at once, after work on it that has failed or found no time. */
  recheck(key: Key): void {
    this.remind(key, AT_ONCE);
  }

  /** Withdraws the reminders that a message stands for, since that message is going to come again. */
  withdraw(timers: readonly Due[]): void {
    for (const timer of timers) this.#timers.delete(reminderId(timer));
  }

  /** Forgets the workers for whom work was to be found. Each looks for itself at its next heartbeat. */
  dropSearches(): void {
    for (const [id, { workers }] of this.#matches) if (workers) this.#matches.delete(id);
  }

  async send(): Promise<void> {
    const matches = this.#matchMessages().map((message): Outgoing => {
      const { wakeAt = 0, notBefore = 0 } = message;
      return {
        to: "redrive",
        message,
        delaySeconds: this.#delayUntil(Math.max(wakeAt, notBefore - SECOND + EARLY_MS)),
      };
    });
    const outgoing = [...this.#timerMessages(), ...matches];
    this.#timers.clear();
    this.#matches.clear();
    const sends = groupBy(outgoing, ({ to }) => to).flatMap((group) =>
      batches(group, 10).map((batch) => ({ to: group[0].to, batch })),
    );
    await inParallel(sends, ({ to, batch }) => this.#sendBatch(to, batch));
  }

  #match(fields: Omit<MatchMessage, "v" | "type">): void {
    this.#matches.set(JSON.stringify(fields), { v: FORMAT_VERSION, type: "match", ...fields });
  }

  #delayUntil(at: number): number {
    const waitMs = Math.min(TIMER_REACH_MS, at - this.#platform.clock.now() - EARLY_MS);
    return Math.ceil(Math.max(0, waitMs) / SECOND);
  }

  #matchMessages(): MatchMessage[] {
    return groupBy(this.#matches.values(), queueId).flatMap((ofQueue) => {
      const others = ofQueue.filter(({ activity }) => activity === undefined);
      if (ofQueue.length - others.length <= MOST_ADDRESS_MESSAGES) return ofQueue;
      return [
        ...others,
        {
          ...ofQueue[0],
          workers: undefined,
          activity: undefined,
          node: undefined,
          requirement: undefined,
          wakeAt: undefined,
          notBefore: undefined,
        },
      ];
    });
  }

  #timerMessages(): Outgoing[] {
    const crowds = groupBy(this.#timers.values(), ({ key, at }) => `${prefixOf(key)} ${this.#delayUntil(at)}`);
    const bundles = crowds.flatMap((crowd) => batches(crowd, ITEMS_PER_MESSAGE, MESSAGE_SIZE));
    return bundles.map(([first, ...more]) => ({
      // Checking an address is matching, which is the dispatch function's work.
      to: prefixOf(first.key) === "Q" ? "redrive" : "timers",
      message: { v: FORMAT_VERSION, type: "due", ...first, more: more.length > 0 ? more : undefined },
      delaySeconds: this.#delayUntil(first.at),
    }));
  }

  async #sendBatch(to: QueueId, batch: Outgoing[]): Promise<void> {
    const { sqs, resources } = this.#platform;
    let entries = batch.map(({ message, delaySeconds }, index) => ({
      Id: String(index),
      MessageBody: sqsJson(message),
      DelaySeconds: delaySeconds,
    }));
    for (let attempt = 1; entries.length > 0; attempt++) {
      const command = new SendMessageBatchCommand({ QueueUrl: resources.queueUrls[to], Entries: entries });
      const { Failed = [] } = await sqs.send(command);
      if (Failed.length > 0 && attempt === SEND_ATTEMPTS) throw new Error(`SQS refused a wake-up: ${Failed[0]?.Code}`);
      entries = entries.filter(({ Id }) => Failed.some((failed) => failed.Id === Id));
    }
  }
}
