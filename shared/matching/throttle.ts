import type { Context } from "../context.ts";
import { MINUTE } from "../protocol/limits.ts";
import type { RateLimit } from "../protocol/queues.ts";
import type { Stored } from "../table/table.ts";
import type { QueueRef } from "../tasks/address.rules.ts";
import { BUCKET, bucketKey } from "./queues.store.ts";
import { type Bucket, FULL_BUCKET, returnStarts, takeStarts, wakeUpFor } from "./rate.rules.ts";

/** One pass's use of a queue's rate limit. */
export class Throttle {
  readonly #ctx: Context;
  readonly #queue: QueueRef;
  readonly #limit: RateLimit;
  #stored: Stored<Bucket> | undefined;

  private constructor(ctx: Context, queue: QueueRef, limit: RateLimit, stored: Stored<Bucket> | undefined) {
    this.#ctx = ctx;
    this.#queue = queue;
    this.#limit = limit;
    this.#stored = stored;
  }

  static async read(ctx: Context, queue: QueueRef, limit: RateLimit): Promise<Throttle> {
    return new Throttle(ctx, queue, limit, await ctx.table.get(BUCKET, bucketKey(queue)));
  }

  /** How many of `wanted` start times there are, as last read. */
  available(wanted: number, leadMs: number): number {
    return takeStarts(this.#stored?.doc ?? FULL_BUCKET, this.#limit, wanted, this.#ctx.now(), leadMs).starts.length;
  }

  /** Takes up to `wanted` start times. Where tasks are left without one, a message will come when there are more. */
  async take(wanted: number, othersWait: boolean, leadMs: number): Promise<number[]> {
    let starts: number[] = [];
    await this.#change((current) => {
      const now = this.#ctx.now();
      const taken = takeStarts(current, this.#limit, wanted, now, leadMs);
      starts = taken.starts;
      const areTasksLeft = othersWait || starts.length < wanted;
      const wakeAt = areTasksLeft ? wakeUpFor(taken.bucket, this.#limit, now, MINUTE) : undefined;
      if (wakeAt === undefined) return starts.length > 0 ? taken.bucket : undefined;
      this.#ctx.wakeups.findWorkers(this.#queue, wakeAt);
      return { ...taken.bucket, wakeAt };
    });
    return starts;
  }

  async giveBack(starts: number[]): Promise<void> {
    if (starts.length === 0) return;
    // Once only: handing a start time back twice would break the limit.
    const stored = await this.#ctx.table.get(BUCKET, bucketKey(this.#queue));
    if (stored) await this.#ctx.table.put(BUCKET, stored.key, returnStarts(stored.doc, starts), stored);
  }

  async #change(decide: (bucket: Bucket) => Bucket | undefined): Promise<void> {
    const key = bucketKey(this.#queue);
    const known = { stored: this.#stored };
    const { stored } = await this.#ctx.table.change(BUCKET, key, (bucket = FULL_BUCKET) => decide(bucket), { known });
    this.#stored = stored;
  }
}

/** Notes that the message a bucket was expecting has come. */
export async function acknowledgeWake(ctx: Context, queue: QueueRef, wakeAt: number): Promise<void> {
  await ctx.table.change(BUCKET, bucketKey(queue), (bucket) =>
    bucket?.wakeAt === wakeAt ? { ...bucket, wakeAt: undefined } : undefined,
  );
}
