import type { Context } from "../context.ts";
import { EVENT } from "../diagnosis/events.store.ts";
import { checkAddresses } from "../diagnosis/review.ts";
import { runEffectsOfMessage } from "../effects/dispatcher.ts";
import type { Effect } from "../effects/effect.ts";
import { EARLY_MS, type Wakeup } from "../effects/wakeups.ts";
import type { Address } from "../matching/address.rules.ts";
import { countInTime } from "../matching/budget.ts";
import { checkQueuePermits } from "../matching/queue-permits.ts";
import { ADDRESS, addressKey } from "../matching/queues.store.ts";
import { acknowledgeWake } from "../matching/throttle.ts";
import { wakeTasks } from "../matching/timers.ts";
import { inParallel, isolatingFailures, PARALLEL_CALLS } from "../parallel.ts";
import { groupBy } from "../protocol/collections.ts";
import { TaskberthError } from "../protocol/errors.ts";
import { SECOND } from "../protocol/limits.ts";
import { quote } from "../protocol/text.ts";
import type { Due } from "../table/due.ts";
import { prefixOf } from "../table/keys.ts";
import type { Stored } from "../table/table.ts";
import type { Waker } from "../table/timers.ts";
import { documentWaker, hasCome, resendIfEarly, whileThereIsTime } from "../table/timers.ts";
import { addressId, addressOf, queueId } from "../tasks/address.rules.ts";
import { TASK, type TaskItem } from "../tasks/task.store.ts";
import { KIND } from "../workers/pools.store.ts";
import { callRoll } from "../workers/roll-call.ts";
import { roomOf } from "../workers/worker.rules.ts";
import { readWorker, readWorkers, workerIdOf } from "../workers/worker.store.ts";
import { DELETION, wakeDeletion } from "./erasure/deletion.ts";
import { checkLease } from "./leases.ts";
import { wakeObject, wakePayload } from "./payload-audit.ts";

/** Wakes as many of the tasks as there is time for, and sends timers for the rest. */
async function wakeTasksInTime(ctx: Context, due: readonly Stored<TaskItem>[]): Promise<Effect[]> {
  const addressIds = due.map(({ doc }) => ("id" in doc ? addressId(addressOf(doc)) : ""));
  const count = countInTime(ctx, addressIds);
  for (const { key } of due.slice(count)) ctx.wakeups.due(key, ctx.now());
  return wakeTasks(ctx, due.slice(0, count));
}

async function wakeWorker(ctx: Context, timer: Due): Promise<Effect[]> {
  const worker = await readWorker(ctx.table, workerIdOf(timer.key));
  resendIfEarly(ctx, timer, worker?.watch.dueAt);
  return worker && hasCome(ctx, worker.watch.dueAt) ? checkLease(ctx, worker) : [];
}

/** The addresses of one queue share the reads of their check. */
async function checkByQueue(ctx: Context, due: readonly Stored<Address>[]): Promise<Effect[]> {
  const queues = groupBy(
    due.map(({ doc }) => doc),
    queueId,
  );
  const effects = await inParallel(queues, async (addresses, index) => {
    if (index < PARALLEL_CALLS || ctx.hasTime()) return checkAddresses(ctx, addresses);
    for (const address of addresses) ctx.wakeups.due(addressKey(address), ctx.now());
    return [];
  });
  return effects.flat();
}

/** By the first part of the partition key. */
const CORE_WAKERS: Record<string, Waker> = {
  T: documentWaker(TASK, wakeTasksInTime),
  Q: documentWaker(ADDRESS, checkByQueue),
  QP: whileThereIsTime(checkQueuePermits),
  E: documentWaker(EVENT, async (_, events) => [{ type: "sendEvents", events: [...events] }]),
  M: documentWaker(KIND, whileThereIsTime(callRoll)),
  W: whileThereIsTime(wakeWorker),
  P: whileThereIsTime(wakePayload),
  J: documentWaker(DELETION, whileThereIsTime(wakeDeletion)),
  O: whileThereIsTime(wakeObject),
};

async function wakeItems(ctx: Context, timers: [Due, ...Due[]]): Promise<void> {
  const prefix = prefixOf(timers[0].key);
  const waker = new Map(Object.entries({ ...CORE_WAKERS, ...ctx.features.timers })).get(prefix);
  const stranger = timers.find(({ key }) => !waker || prefixOf(key) !== prefix);
  if (!waker || stranger) {
    throw new TaskberthError("INVALID_REQUEST", `Invalid message: ${quote(stranger?.key.pk)} cannot be due in it.`);
  }
  const soon = timers.map(({ at }) => at - ctx.now()).filter((early) => early > 0 && early <= EARLY_MS);
  if (soon.length > 0) await ctx.platform.clock.sleep(Math.max(...soon) + 1);

  const parts = await isolatingFailures(timers, (some) => waker(ctx, some));
  const effects = parts.flatMap((part) => (part.ok ? part.result : []));
  try {
    // Most items have moved their due time on by now, so their timers would not ask for these effects again.
    await runEffectsOfMessage(ctx, effects, { askedOnce: true });
  } catch (error) {
    ctx.wakeups.withdraw(timers);
    throw error;
  }
  const failed = parts.find((part) => !part.ok);
  if (failed) throw failed.error;
}

async function match(ctx: Context, message: Extract<Wakeup, { type: "match" }>): Promise<void> {
  const { namespace, queue, activity, node, requirement, wakeAt, notBefore, workers: ids = [] } = message;
  if (ids.length > 0) {
    const workers = (await readWorkers(ctx.table, ids)).filter((worker) => roomOf(worker, ctx.now()) > 0);
    return runEffectsOfMessage(ctx, [{ type: "findWork", queue: { namespace, queue }, workers }]);
  }
  const scope =
    activity === undefined
      ? { namespace, queue, allNodes: true as const }
      : { namespace, queue, activity, node, requirement };
  if (wakeAt === undefined && notBefore === undefined) {
    return runEffectsOfMessage(ctx, [
      { type: "findWorkers", scope },
      { type: "reviewAddresses", scope },
    ]);
  }
  if (wakeAt !== undefined) await acknowledgeWake(ctx, message, wakeAt);
  if (notBefore !== undefined) await ctx.platform.clock.sleep(Math.min(SECOND, Math.max(0, notBefore - ctx.now())));
  await runEffectsOfMessage(ctx, [{ type: "findWorkers", scope }]);
}

/** Acts on a message from the redrive or timers queue. It throws where the message should come again. */
export function wake(ctx: Context, message: Wakeup): Promise<void> {
  if (message.type === "match") return match(ctx, message);
  const { key, at, more = [] } = message;
  return wakeItems(ctx, [{ key, at }, ...more]);
}
