import { TaskberthError } from "../protocol/errors.ts";
import { quote } from "../protocol/text.ts";
import { TIMER_REACH_MS } from "../store/due.ts";
import { EVENT } from "../store/events.ts";
import { type Key, kindOf } from "../store/keys.ts";
import { payloadRefOf } from "../store/payloads.ts";
import { ADDRESS } from "../store/queues.ts";
import { SCHEDULE } from "../store/schedules.ts";
import { APPEND_ATTEMPT } from "../store/sequence-inputs.ts";
import { DELETION, SEQUENCE } from "../store/sequences.ts";
import type { Kind, Stored } from "../store/table.ts";
import { TASK } from "../store/tasks.ts";
import { readWorker, readWorkers, workerIdOf } from "../store/workers.ts";
import { EARLY_MS, type Wakeup } from "../transport/wakeups.ts";
import type { Context } from "./context.ts";
import { resendEvent } from "./events.ts";
import { matchQueue } from "./matching/match.ts";
import { acknowledgeWake } from "./matching/throttle.ts";
import { auditPayload } from "./payloads.ts";
import { checkAddress } from "./queues/review.ts";
import { wakeSchedule } from "./schedules/occurrences.ts";
import { closeAppendAttempt } from "./sequences/feed.ts";
import { carryOutDeletion } from "./sequences/operations.ts";
import { wakeSequence } from "./sequences/window.ts";
import { wakeTask } from "./tasks/timers.ts";
import { checkLease } from "./workers/expiry.ts";

/** Reads an item, and gives when it is due and what to do then. */
type Waker = (ctx: Context, key: Key) => Promise<{ dueAt: number | undefined; act(): Promise<void> } | undefined>;

/** `act` must move the item's due time on or clear it; until it does, every sweep wakes the item again. */
function waker<Doc>(kind: Kind<Doc>, act: (ctx: Context, stored: Stored<Doc>) => Promise<void>): Waker {
  return async (ctx, key) => {
    const stored = await ctx.table.get(kind, key);
    return stored && { dueAt: kind.dueAt?.(stored.doc), act: () => act(ctx, stored) };
  };
}

/** By the first part of the partition key. */
const WAKERS = new Map<string, Waker>([
  ["T", waker(TASK, wakeTask)],
  ["Q", waker(ADDRESS, checkAddress)],
  ["E", waker(EVENT, resendEvent)],
  ["C", waker(SCHEDULE, wakeSchedule)],
  ["SQ", waker(SEQUENCE, wakeSequence)],
  ["SA", waker(APPEND_ATTEMPT, closeAppendAttempt)],
  ["SD", waker(DELETION, carryOutDeletion)],
  [
    "W",
    async (ctx, key) => {
      const worker = await readWorker(ctx.table, workerIdOf(key));
      return worker && { dueAt: worker.watch.dueAt, act: () => checkLease(ctx, worker) };
    },
  ],
  [
    "P",
    async (ctx, key) => {
      const ref = payloadRefOf(key);
      const custody = await ctx.payloads.readCustody(ref);
      return custody && { dueAt: custody.auditAt, act: () => auditPayload(ctx, ref, custody) };
    },
  ],
]);

async function wakeItem(ctx: Context, key: Key, at: number): Promise<void> {
  const read = WAKERS.get(kindOf(key));
  if (!read) throw new TaskberthError("INVALID_REQUEST", `Invalid message: ${quote(key.pk)} is never due.`);
  const early = at - ctx.now();
  if (early > 0 && early <= EARLY_MS) await ctx.platform.clock.sleep(early + 1);

  const item = await read(ctx, key);
  if (item?.dueAt === undefined) return;
  const left = item.dueAt - ctx.now();
  if (left <= 0) return item.act();
  // Otherwise the time has been moved, and whoever moved it sent another message.
  if (item.dueAt === at && left <= TIMER_REACH_MS) ctx.wakeups.due(key, at);
}

/** Acts on a message from the redrive or timers queue. */
export async function wake(ctx: Context, message: Wakeup): Promise<void> {
  if (message.type === "due") return wakeItem(ctx, message.key, message.at);
  if (message.wakeAt !== undefined) await acknowledgeWake(ctx, message, message.wakeAt);
  await matchQueue(ctx, message, { workers: await readWorkers(ctx.table, message.workers ?? []), everyone: true });
}
