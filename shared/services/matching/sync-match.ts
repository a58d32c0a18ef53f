import { inParallel } from "../../parallel.ts";
import { groupBy } from "../../protocol/collections.ts";
import { isOpen } from "../../rules/address.ts";
import { priorityOf } from "../../rules/backlog.ts";
import { addressOf } from "../../rules/census.ts";
import { Dealer } from "../../rules/plan.ts";
import { type Draft, isSuspect } from "../../rules/task.ts";
import { roomOf, serves } from "../../rules/worker.ts";
import { addressIn, type QueueView } from "../../store/queues.ts";
import { readWorkers } from "../../store/workers.ts";
import type { Context } from "../context.ts";
import type { Change } from "../tasks/transitions.ts";
import { cachedPool } from "../workers/census.ts";
import { assign } from "./assign.ts";

/** How many workers are read for a batch: its cost must not grow with the pool. */
const FEWEST_READ = 4;
const MOST_READ = 32;

function mayGoStraight(task: Draft, view: QueueView, now: number): boolean {
  if (isSuspect(task) || (task.status.state === "ready" && task.status.returning)) return false;
  if (task.request?.kind === "query") return true;
  if (view.paused || view.rateLimit) return false;
  const openedAt = addressIn(view, addressOf(task))?.doc.openedAt;
  return task.request !== undefined || openedAt === undefined || now - openedAt < view.config.syncMatchBacklogAge;
}

/** Hands ready tasks of one queue straight to free slots, and gives back, in order, those that must park. */
export async function syncMatch(ctx: Context, view: QueueView, changes: Change[]): Promise<Change[]> {
  const hopefuls = changes
    .filter(({ next }) => mayGoStraight(next, view, ctx.now()))
    .sort((a, b) => priorityOf(a.next) - priorityOf(b.next));
  const [first] = hopefuls;
  if (!first) return changes;

  const needs = hopefuls.map(({ next }) => addressOf(next));
  const pool = await cachedPool(ctx, view);
  const members = pool.rotate((member) => needs.some((need) => serves(member, need)), hopefuls.length);
  const behind = needs.map((need) => addressIn(view, need)).some((address) => address && isOpen(address.doc));
  const claimant = { from: "sync", leaveFree: behind ? 1 : 0 } as const;

  // The usual case is one task and an idle worker, and the reservation's own condition is the only look it needs.
  const guess = hopefuls.length === 1 && !behind ? members.shift() : undefined;
  if (guess && (await assign(ctx, guess, [first], claimant)).length === 0) {
    return changes.filter((change) => change !== first);
  }

  const some = members.slice(0, Math.min(MOST_READ, Math.max(FEWEST_READ, hopefuls.length)));
  const workers = await readWorkers(
    ctx.table,
    some.map(({ id }) => id),
  );
  const now = ctx.now();
  const dealer = new Dealer(workers, (worker) =>
    worker.heldUntil > now ? 0 : roomOf(worker, now) - claimant.leaveFree,
  );
  const dealt = hopefuls.flatMap((change) => {
    const worker = dealer.deal(addressOf(change.next));
    return worker ? [{ change, worker }] : [];
  });
  const handled = new Set(dealt.map(({ change }) => change));
  await inParallel(
    groupBy(dealt, ({ worker }) => worker.id),
    async (hand) => {
      const tasks = hand.map(({ change }) => change);
      for (const change of await assign(ctx, hand[0].worker, tasks, claimant)) handled.delete(change);
    },
  );
  return changes.filter((change) => !handled.has(change));
}
