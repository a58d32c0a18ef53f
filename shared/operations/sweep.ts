import type { Context } from "../context.ts";
import { runEffects } from "../effects/dispatcher.ts";
import { fileHistory } from "../features/history/filing.ts";
import { reapReplyQueues } from "../features/replies/queues.ts";
import { isOpen } from "../matching/address.rules.ts";
import { listAddresses } from "../matching/queues.store.ts";
import { inParallel, together } from "../parallel.ts";
import { deleteQueue, listQueues } from "../private-queues.ts";
import { MINUTE, SECOND } from "../protocol/limits.ts";
import { inboxPrefix, workerOfInbox } from "../protocol/names.ts";
import { workerId } from "../protocol/workers.ts";
import { listDue, TIMER_REACH_MS } from "../table/due.ts";
import { inboxOf } from "../workers/inboxes.ts";
import { arrangeRests } from "../workers/rests.ts";
import { listWorkerIds, readWorkers } from "../workers/worker.store.ts";
import { emitGauges } from "./gauges.ts";
import { readLastSweep, recordSweep, type Sweep } from "./sweep.store.ts";

/** Two sweeps can be two minutes apart, since the scheduler fires anywhere within its minute. */
const LOOK_AHEAD_MS = 150 * SECOND;
/** A message that is less late than this is left to arrive. */
const OVERDUE_MS = 3 * SECOND;
const REAP_EVERY_MS = 10 * MINUTE;

/**
 * Sends timers for the items that are overdue, and for the far ones that have come within reach since `armedUntil`, so
 * that each of those is armed once. Gives the time up to which that is now done.
 */
async function armDue(ctx: Context, armedUntil: number, rearm: boolean): Promise<number> {
  const { requests } = ctx.table;
  const now = ctx.now();
  const overdueBy = now - OVERDUE_MS;
  // A time beyond reach was stored by a clock that ran ahead, and says nothing of what has been armed.
  const trusted = !rearm && armedUntil <= now + TIMER_REACH_MS;
  const [near, overdue, coming] = await together(
    listDue(requests, "near", 0, rearm ? now + TIMER_REACH_MS : overdueBy),
    listDue(requests, "far", 0, overdueBy),
    listDue(requests, "far", Math.max(overdueBy, trusted ? armedUntil : 0), now + LOOK_AHEAD_MS),
  );
  for (const { key, at } of [...near.items, ...overdue.items, ...coming.items]) ctx.wakeups.due(key, at);
  await ctx.wakeups.send();
  return coming.reached;
}

/** A worker's item is written before its inbox and deleted after it, so an inbox without one is a stray. */
async function reapInboxes(ctx: Context): Promise<void> {
  const listed = await listQueues(ctx.platform, inboxPrefix(ctx.platform.resources.deployment));
  const names = listed.filter((name) => workerId.safeParse(workerOfInbox(name)).success);
  const workers = await readWorkers(ctx.table, names.map(workerOfInbox));
  const owned = new Set(workers.map((worker) => inboxOf(ctx.platform, worker)));
  await inParallel(
    names.filter((name) => !owned.has(name)),
    (name) => deleteQueue(ctx.platform, name),
  );
}

/** The history, the gauges and the rests share one reading of every worker. Gives how far the history has got. */
async function surveyWorkers(ctx: Context, last: Sweep | undefined): Promise<Sweep["history"]> {
  const beganAt = ctx.now();
  const [workers, addresses] = await together(
    listWorkerIds(ctx.table).then((ids) => readWorkers(ctx.table, ids)),
    listAddresses(ctx.table).then((all) => all.filter(isOpen)),
  );
  const survey = { beganAt, workers, addresses };
  let history = last?.history;
  const file = async () => {
    history = await fileHistory(ctx, survey, history);
  };
  await together(ctx.attempt("file the queues' history", file), emitGauges(ctx, survey, last?.finishedAt));
  await ctx.attempt("arrange rests", async () => runEffects(ctx, await arrangeRests(ctx, workers)));
  return history;
}

/**
 * Once a minute: sends a message for whatever is due and has none, emits the gauges, files the queues' history, and has
 * surplus workers rest. With `rearm`, every timer message is taken to be lost.
 */
export async function sweep(ctx: Context, { rearm = false } = {}): Promise<void> {
  const last = await readLastSweep(ctx.table);
  const [armedUntil, history] = await together(armDue(ctx, last?.armedUntil ?? 0, rearm), surveyWorkers(ctx, last));
  const reap = () => together(reapInboxes(ctx), reapReplyQueues(ctx));
  let reapedAt = last?.reapedAt ?? 0;
  if (ctx.now() - reapedAt >= REAP_EVERY_MS && (await ctx.attempt("reap queues", reap))) {
    reapedAt = ctx.now();
  }
  await recordSweep(ctx.table, { ...last, finishedAt: ctx.now(), reapedAt, armedUntil, history });
  ctx.meter.set("Sweeps", 1);
}
