import { inParallel, together } from "../parallel.ts";
import { MINUTE, SECOND } from "../protocol/limits.ts";
import { workerId } from "../protocol/workers.ts";
import { readLastSweep, recordSweep } from "../store/deployment.ts";
import { listDue, TIMER_REACH_MS } from "../store/due.ts";
import { isPayloadKey } from "../store/payloads.ts";
import { readWorkers } from "../store/workers.ts";
import { deleteInbox, listInboxes } from "../transport/inboxes.ts";
import type { Context } from "./context.ts";
import { emitGauges } from "./gauges.ts";

/** Two sweeps can be two minutes apart, since the scheduler fires anywhere within its minute. */
const LOOK_AHEAD_MS = 150 * SECOND;
/** A message that is less late than this is left to arrive. */
const OVERDUE_MS = 3 * SECOND;
const MOST_PER_SHARD = 5000;
const REAP_EVERY_MS = 10 * MINUTE;

async function armDue(ctx: Context, rearm: boolean): Promise<void> {
  const now = ctx.now();
  const due = await together(
    listDue(ctx.table.requests, "near", rearm ? now + TIMER_REACH_MS : now - OVERDUE_MS, MOST_PER_SHARD),
    listDue(ctx.table.requests, "far", now + LOOK_AHEAD_MS, MOST_PER_SHARD),
  );
  // What is armed ahead is armed by two or three sweeps. An audit is dear, and need not be punctual.
  for (const { key, at } of due.flat()) if (at <= now || !isPayloadKey(key)) ctx.wakeups.due(key, at);
  await ctx.wakeups.send();
}

/** A worker's item is written before its inbox and deleted after it, so an inbox without one is a stray. */
async function reapInboxes(ctx: Context): Promise<void> {
  const ids = (await listInboxes(ctx.platform)).filter((id) => workerId.safeParse(id).success);
  const known = new Set((await readWorkers(ctx.table, ids)).map(({ id }) => id));
  await inParallel(
    ids.filter((id) => !known.has(id)),
    (id) => deleteInbox(ctx.platform, id),
  );
}

/**
 * Once a minute: sends a message for whatever is due and has none, and emits the gauges.
 * With `rearm`, every timer message is taken to be lost.
 */
export async function sweep(ctx: Context, { rearm = false } = {}): Promise<void> {
  const [last] = await together(readLastSweep(ctx.table), armDue(ctx, rearm), emitGauges(ctx));
  let reapedAt = last?.reapedAt ?? 0;
  if (ctx.now() - reapedAt >= REAP_EVERY_MS && (await ctx.attempt("reap inboxes", () => reapInboxes(ctx)))) {
    reapedAt = ctx.now();
  }
  await recordSweep(ctx.table, { finishedAt: ctx.now(), reapedAt });
  ctx.meter.set("Sweeps", 1);
}
