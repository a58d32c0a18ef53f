import { SendMessageBatchCommand } from "@aws-sdk/client-sqs";
import * as z from "zod";
import { inParallel } from "../parallel.ts";
import type { Platform, QueueId } from "../platform.ts";
import { batches } from "../protocol/batches.ts";
import { groupBy } from "../protocol/collections.ts";
import { name } from "../protocol/fields.ts";
import { sqsJson } from "../protocol/json.ts";
import { SECOND } from "../protocol/limits.ts";
import { FORMAT_VERSION } from "../protocol/versions.ts";
import { workerId } from "../protocol/workers.ts";
import type { QueueRef } from "../rules/queue.ts";
import { TIMER_REACH_MS } from "../store/due.ts";
import { type Key, keyId, kindOf } from "../store/keys.ts";

const v = z.literal(FORMAT_VERSION);
const part = z.string().min(1).max(2048);

/** What the redrive and timers queues carry. None holds anything that the table does not. */
export const wakeupSchema = z.discriminatedUnion("type", [
  z.object({ v, type: z.literal("due"), key: z.object({ pk: part, sk: part }), at: z.number() }),
  z.object({
    v,
    type: z.literal("match"),
    namespace: name,
    queue: name,
    /** Workers that were asking for work. */
    workers: z.array(workerId).optional(),
    /** Marks the message that a rate limit's bucket is expecting. */
    wakeAt: z.number().optional(),
  }),
]);
export type Wakeup = z.output<typeof wakeupSchema>;

/** SQS delays are whole seconds. A timer may come this much early, and its handler waits out the rest. */
export const EARLY_MS = 250;

/** Gathers an invocation's wake-ups, so that they go in batches, and only those still needed at its end. */
export class Wakeups {
  readonly #platform: Platform;
  readonly #pending = new Map<string, { to: QueueId; message: Wakeup; at: number }>();

  constructor(platform: Platform) {
    this.#platform = platform;
  }

  /** Wakes an item at a time within SQS's reach; undefined withdraws a wake-up that has not been sent. */
  due(key: Key, at: number | undefined): void {
    if (at === undefined) return void this.#pending.delete(keyId(key));
    const to = kindOf(key) === "Q" ? "redrive" : "timers";
    this.#pending.set(keyId(key), { to, message: { v: FORMAT_VERSION, type: "due", key, at }, at });
  }

  /** Has the dispatch function match a queue: now, or at the time that its rate limit expects. */
  match({ namespace, queue }: QueueRef, { workers, wakeAt }: { workers?: string[]; wakeAt?: number } = {}): void {
    const message: Wakeup = { v: FORMAT_VERSION, type: "match", namespace, queue, workers, wakeAt };
    this.#pending.set(JSON.stringify(message), { to: "redrive", message, at: wakeAt ?? 0 });
  }

  async send(): Promise<void> {
    const { sqs, clock, resources } = this.#platform;
    const all = groupBy(this.#pending.values(), ({ to }) => to).flatMap((group) =>
      batches(group, 10).map((batch) => ({ to: group[0].to, batch })),
    );
    this.#pending.clear();
    await inParallel(all, async ({ to, batch }) => {
      let entries = batch.map(({ message, at }, index) => ({
        Id: String(index),
        MessageBody: sqsJson(message),
        DelaySeconds: Math.ceil(Math.max(0, Math.min(TIMER_REACH_MS, at - clock.now() - EARLY_MS)) / SECOND),
      }));
      for (let attempt = 1; entries.length > 0; attempt++) {
        const command = new SendMessageBatchCommand({ QueueUrl: resources.queueUrls[to], Entries: entries });
        const { Failed = [] } = await sqs.send(command);
        if (Failed.length > 0 && attempt === 3) throw new Error(`SQS refused a wake-up: ${Failed[0]?.Code}`);
        entries = entries.filter(({ Id }) => Failed.some((failed) => failed.Id === Id));
      }
    });
  }
}
