import type { Context } from "../context.ts";
import { EVENT } from "../diagnosis/events.store.ts";
import { addressId, addressOf } from "../diagnosis/reasons.rules.ts";
import { checkAddresses } from "../diagnosis/review.ts";
import { runEffectsOfMessage } from "../effects/dispatcher.ts";
import type { Effect } from "../effects/effect.ts";
import { EARLY_MS, type Wakeup } from "../effects/wakeups.ts";
import { CLAIM } from "../features/claims/claims.store.ts";
import { checkClaim } from "../features/claims/claims.ts";
import { FORK } from "../features/forks/fork.store.ts";
import { wakeForks } from "../features/forks/steps.ts";
import { groupRefOf } from "../features/groups/group.store.ts";
import { wakeSchedule } from "../features/schedules/occurrences.ts";
import { SCHEDULE } from "../features/schedules/schedule.store.ts";
import { carryOutDeletion } from "../features/sequences/deletion.ts";
import { APPEND_ATTEMPT } from "../features/sequences/inputs.store.ts";
import { closeAppendAttempt } from "../features/sequences/inputs.ts";
import { DELETION, SEQUENCE } from "../features/sequences/sequence.store.ts";
import { auditTagEntry } from "../features/tags/entries.ts";
import { TAG_ENTRY } from "../features/tags/tags.store.ts";
import type { Address } from "../matching/address.rules.ts";
import { countInTime } from "../matching/budget.ts";
import { queueId } from "../matching/queue.rules.ts";
import { ADDRESS, addressKey } from "../matching/queues.store.ts";
import { acknowledgeWake } from "../matching/throttle.ts";
import { wakeTasks } from "../matching/timers.ts";
import { inParallel, isolatingFailures, PARALLEL_CALLS } from "../parallel.ts";
import { groupBy, present } from "../protocol/collections.ts";
import { TaskberthError } from "../protocol/errors.ts";
import { quote } from "../protocol/text.ts";
import { type Due, TIMER_REACH_MS } from "../table/due.ts";
import { type Key, prefixOf } from "../table/keys.ts";
import { emptyOutbox } from "../table/outbox.ts";
import { type ItemType, type Stored, wakeTimeOf } from "../table/table.ts";
import { payloadRefOf } from "../tasks/payloads.store.ts";
import { auditPayload } from "../tasks/payloads.ts";
import { TASK, type TaskItem } from "../tasks/task.store.ts";
import { KIND } from "../workers/pools.store.ts";
import { callRoll } from "../workers/roll-call.ts";
import { roomOf } from "../workers/worker.rules.ts";
import { readWorker, readWorkers, workerIdOf } from "../workers/worker.store.ts";
import { checkLease } from "./leases.ts";

/** Reads the items that a message names, and does what each is due for. */
type Waker = (ctx: Context, timers: readonly Due[]) => Promise<Effect[]>;

/** Must move each item's due time on or clear it. Until it does, every sweep wakes the item again. */
type Act<Item> = (ctx: Context, due: readonly Item[]) => Promise<Effect[]>;

const hasCome = (ctx: Context, time: number | undefined) => time !== undefined && time <= ctx.now();

/** Sends a timer again that came too early. If its item's time has been moved, whoever moved it has sent another. */
function resendIfEarly(ctx: Context, { key, at }: Due, dueAt: number | undefined): void {
  if (dueAt === at && !hasCome(ctx, at) && at - ctx.now() <= TIMER_REACH_MS) ctx.wakeups.due(key, at);
}

function documentWaker<Doc>(type: ItemType<Doc>, act?: Act<Stored<Doc>>): Waker {
  return async (ctx, timers) => {
    const items = await ctx.table.getMany(
      type,
      timers.map(({ key }) => key),
    );
    for (const [index, stored] of items.entries()) {
      if (stored) resendIfEarly(ctx, timers[index] as Due, wakeTimeOf(type, stored.doc));
    }
    const found = items.filter(present);
    const owing = found.filter(({ doc }) => hasCome(ctx, type.outbox?.(doc)?.dueAt));
    const due = found.filter(({ doc }) => hasCome(ctx, type.dueAt?.(doc)));
    const effects = act ? await act(ctx, due) : [];
    return [...owing.flatMap((stored) => emptyOutbox(type, stored)), ...effects];
  };
}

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

async function wakePayload(ctx: Context, timer: Due): Promise<Effect[]> {
  const ref = payloadRefOf(timer.key);
  const ownership = await ctx.payloads.readOwnership(ref);
  resendIfEarly(ctx, timer, ownership?.auditAt);
  if (ownership && hasCome(ctx, ownership.auditAt)) await auditPayload(ctx, ref, ownership);
  return [];
}

/** Gives each item its turn while there is time, and sends timers for the rest. */
function whileThereIsTime<Item extends { key: Key }>(act: (ctx: Context, item: Item) => Promise<Effect[]>): Act<Item> {
  return async (ctx, due) => {
    const effects = await inParallel(due, async (item, index) => {
      if (index < PARALLEL_CALLS || ctx.hasTime()) return act(ctx, item);
      ctx.wakeups.due(item.key, ctx.now());
      return [];
    });
    return effects.flat();
  };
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

/** A group has several timers, and settling it does no harm, so it is settled whichever has come. */
const wakeGroups: Waker = async (_, timers) =>
  timers.map(({ key, at }) => ({ type: "settleGroup", group: groupRefOf(key), woken: true, check: at === 0 }));

/** By the first part of the partition key. */
const WAKERS = new Map<string, Waker>([
  ["T", documentWaker(TASK, wakeTasksInTime)],
  ["Q", documentWaker(ADDRESS, checkByQueue)],
  ["TG", documentWaker(TAG_ENTRY, whileThereIsTime(auditTagEntry))],
  ["E", documentWaker(EVENT, async (_, events) => [{ type: "sendEvents", events: [...events] }])],
  ["M", documentWaker(KIND, whileThereIsTime(callRoll))],
  ["C", documentWaker(SCHEDULE, whileThereIsTime(wakeSchedule))],
  ["SQ", documentWaker(SEQUENCE)],
  ["SA", documentWaker(APPEND_ATTEMPT, whileThereIsTime(closeAppendAttempt))],
  ["SD", documentWaker(DELETION, whileThereIsTime(carryOutDeletion))],
  ["U", documentWaker(CLAIM, whileThereIsTime(checkClaim))],
  ["FK", documentWaker(FORK, wakeForks)],
  ["GR", wakeGroups],
  ["W", whileThereIsTime(wakeWorker)],
  ["P", whileThereIsTime(wakePayload)],
]);

async function wakeItems(ctx: Context, timers: [Due, ...Due[]]): Promise<void> {
  const prefix = prefixOf(timers[0].key);
  const waker = WAKERS.get(prefix);
  const stranger = timers.find(({ key }) => !waker || prefixOf(key) !== prefix);
  if (!waker || stranger) {
    throw new TaskberthError("INVALID_REQUEST", `Invalid message: ${quote(stranger?.key.pk)} cannot be due in it.`);
  }
  const soon = timers.map(({ at }) => at - ctx.now()).filter((early) => early > 0 && early <= EARLY_MS);
  if (soon.length > 0) await ctx.platform.clock.sleep(Math.max(...soon) + 1);

  const parts = await isolatingFailures(timers, (some) => waker(ctx, some));
  const effects = parts.flatMap((part) => (part.ok ? part.result : []));
  // Most items have moved their due time on by now. A group's message always settles it, so a second would only multiply.
  await runEffectsOfMessage(ctx, effects, ({ type }) => prefix === "GR" && type === "settleGroup");
  const failed = parts.find((part) => !part.ok);
  if (failed) throw failed.error;
}

async function match(ctx: Context, message: Extract<Wakeup, { type: "match" }>): Promise<void> {
  const { namespace, queue, activity, node, requirement, wakeAt, workers: ids = [] } = message;
  if (ids.length > 0) {
    const workers = (await readWorkers(ctx.table, ids)).filter((worker) => roomOf(worker, ctx.now()) > 0);
    return runEffectsOfMessage(ctx, [{ type: "findWork", queue: { namespace, queue }, workers }]);
  }
  const scope =
    activity === undefined
      ? { namespace, queue, allNodes: true as const }
      : { namespace, queue, activity, node, requirement };
  if (wakeAt === undefined) {
    return runEffectsOfMessage(ctx, [
      { type: "findWorkers", scope },
      { type: "reviewAddresses", scope },
    ]);
  }
  await acknowledgeWake(ctx, message, wakeAt);
  await runEffectsOfMessage(ctx, [{ type: "findWorkers", scope }]);
}

/** Acts on a message from the redrive or timers queue. It throws where the message should come again. */
export function wake(ctx: Context, message: Wakeup): Promise<void> {
  if (message.type === "match") return match(ctx, message);
  const { key, at, more = [] } = message;
  return wakeItems(ctx, [{ key, at }, ...more]);
}
