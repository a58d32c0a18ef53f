import { inParallel, together } from "../../parallel.ts";
import { groupBy, present } from "../../protocol/collections.ts";
import { quote } from "../../protocol/text.ts";
import { addressOf } from "../../rules/census.ts";
import { queueId } from "../../rules/queue.ts";
import { type Draft, isIn, payloadRefs, type Task } from "../../rules/task.ts";
import { pointerKey } from "../../store/backlog.ts";
import { type QueueView, readQueue } from "../../store/queues.ts";
import { contended } from "../../store/table.ts";
import { type Found, findTasks, saveTask } from "../../store/tasks.ts";
import type { Context } from "../context.ts";
import { syncMatch } from "../matching/sync-match.ts";
import { park } from "../queues/park.ts";
import { payDebts } from "./debts.ts";

/** A decision about a task, and the item that it was made on. */
export interface Change {
  found: Found;
  next: Draft;
  /** Set once the write has held. */
  written?: Found;
}

/** Queue views that the caller has just read, by `queueId`. */
export type Views = ReadonlyMap<string, QueueView>;

const ATTEMPTS = 12;

const isSettled = (draft: Draft): draft is Task => draft.status.state !== "ready";

/** Gives each ready task a free slot, or else a place in its backlog. */
async function place(ctx: Context, changes: Change[], views?: Views): Promise<void> {
  await inParallel(
    groupBy(changes, ({ next }) => queueId(next)),
    async (group) => {
      const view = views?.get(queueId(group[0].next)) ?? (await readQueue(ctx.table, ctx.config, group[0].next));
      await park(ctx, view, await syncMatch(ctx, view, group));
    },
  );
}

/** Removes the pointers and payloads that the old states relied on and the new ones do not. */
async function releaseOld(ctx: Context, changes: Change[]): Promise<void> {
  const olds = changes.flatMap(({ found: { stored }, next }) =>
    stored && "id" in stored.doc ? [{ old: stored.doc, next }] : [],
  );
  const pointers = olds.map(({ old, next }) =>
    isIn(old, "parked") && next.status.state !== "parked" ? pointerKey(addressOf(old), old.status.pointer) : undefined,
  );
  const refs = olds.flatMap(({ old, next }) => {
    const kept = payloadRefs(next, { owed: true });
    return payloadRefs(old).filter((ref) => !kept.includes(ref));
  });
  await together(ctx.table.removeAll(pointers.filter(present)), ctx.payloads.remove(refs));
}

/** Writes each change unless its task has changed since it was found, and follows up those that held. */
export async function commit(ctx: Context, changes: Change[], views?: Views): Promise<void> {
  try {
    await together(
      place(
        ctx,
        changes.filter(({ next }) => !isSettled(next)),
        views,
      ),
      inParallel(changes, async (change) => {
        if (isSettled(change.next)) change.written = await saveTask(ctx.table, change.found, change.next);
      }),
    );
  } finally {
    const held = changes.filter(({ written }) => written);
    for (const { found, next } of held) {
      for (const ref of payloadRefs(next, { owed: true })) ctx.unheld.delete(ref);
      const failed = next.status.state === "failed" && !isIn(found.task, "failed");
      if (failed && !next.request) ctx.meter.add("TasksFailed", 1, next);
    }
    const written = held.map((change) => change.written).filter(present);
    await together(
      ctx.attempt("release old pointers and payloads", () => releaseOld(ctx, held)),
      ctx.attempt("follow up ended tasks", () => payDebts(ctx, written)),
    );
  }
}

export interface Changed {
  /** The item as it now stands. */
  found: Found;
  /** Whether this call wrote it, and if so, what the task was before. */
  changed: boolean;
  before: Task | undefined;
}

/** Answers undefined to leave the task alone. It may be shown the result of its own earlier decision. */
export type Decide = (found: Found, index: number) => Draft | undefined | Promise<Draft | undefined>;

/** Decides and writes, reading again those that somebody else changed, until every decision has held. */
export async function changeTasks(ctx: Context, founds: readonly Found[], decide: Decide, views?: Views) {
  const results: Changed[] = founds.map((found) => ({ found, changed: false, before: undefined }));
  let open = results.map((result, index) => ({ result, index }));
  for (let attempt = 1; ; attempt++) {
    const drafts = await inParallel(open, async ({ result, index }) => decide(result.found, index));
    const decided = open.flatMap((entry, at) => {
      const next = drafts[at];
      return next ? [{ ...entry, change: { found: entry.result.found, next } as Change }] : [];
    });
    await commit(
      ctx,
      decided.map(({ change }) => change),
      attempt === 1 ? views : undefined,
    );
    for (const { result, change } of decided) {
      if (change.written) Object.assign(result, { found: change.written, changed: true, before: change.found.task });
    }

    open = decided.filter(({ change }) => !change.written);
    if (!open[0]) return results;
    if (attempt === ATTEMPTS) throw contended(`Task ${quote(open[0].result.found.ref.id)}`);
    await ctx.table.backOff(attempt);
    const fresh = await findTasks(
      ctx.table,
      open.map(({ result }) => result.found.ref),
    );
    for (const [at, { result }] of open.entries()) result.found = fresh[at] ?? result.found;
  }
}

export async function changeTask(ctx: Context, found: Found, decide: Decide): Promise<Changed> {
  const [result = { found, changed: false, before: undefined }] = await changeTasks(ctx, [found], decide);
  return result;
}
