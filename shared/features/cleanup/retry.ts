// A cleanup has undone its job's work, so a retry of that job begins again from its first task.

import type { Context } from "../../context.ts";
import type { Effect } from "../../effects/effect.ts";
import { changeTask } from "../../matching/transitions.ts";
import { TaskberthError } from "../../protocol/errors.ts";
import { quote } from "../../protocol/text.ts";
import { owe } from "../../table/outbox.rules.ts";
import { LOST } from "../../table/table.ts";
import { currentTask, endOfChain, notFound } from "../../tasks/chains.ts";
import type { Payload } from "../../tasks/fields.rules.ts";
import { rootOf } from "../../tasks/jobs.rules.ts";
import { copyPayload } from "../../tasks/payloads.ts";
import { type Draft, hasEnded, isIn, type Task } from "../../tasks/task.rules.ts";
import { type Found, fenceTask, findTask } from "../../tasks/task.store.ts";
import { begunAgain } from "./cleanup.rules.ts";

function refusal(last: Task, why: string, details = {}): TaskberthError {
  const message = `Task ${quote(last.id)} cannot be retried: ${why}.`;
  return new TaskberthError("INVALID_STATE", message, { details: { state: last.status.state, ...details } });
}

/** Throws unless the cleanup has ended. False where it has changed since, as a retry of its own changes it. */
async function closeCleanup(ctx: Context, last: Task): Promise<boolean> {
  const { id = "", hasEnded: isKnownToHaveEnded } = last.cleanupTask ?? {};
  const found = await endOfChain(ctx, await findTask(ctx.table, { namespace: last.namespace, id }));
  const cleanup = currentTask(found);
  if (cleanup && hasEnded(cleanup)) return isIn(cleanup, "completed") || fenceTask(ctx.table, found);
  if (!found.task && isKnownToHaveEnded) return true;
  throw refusal(last, `its cleanup, ${quote(id)}, has not ended`, { cleanup: id });
}

/** The retry of a cleanup must not undo new work. So it and its job's retry each fence the task that the other writes. */
export async function forestallNewBeginning(ctx: Context, { task: before }: Found, draft: Draft): Promise<void> {
  if (!before?.cleansUp || !hasEnded(before) || hasEnded(draft)) return;
  const ref = { namespace: before.namespace, id: rootOf(before) };
  await ctx.table.untilHeld(`Task ${quote(ref.id)}`, async () => {
    const first = await findTask(ctx.table, ref);
    const { task: last } = await endOfChain(ctx, first);
    if (!last) return true;
    if (last.cleanupTask?.id === (before.chain?.root ?? before.id)) return (await fenceTask(ctx.table, first)) || LOST;
    throw refusal(before, `it is the cleanup of ${quote(ref.id)}, which has begun again`, { root: ref.id });
  });
}

export interface Retry {
  requestId: string;
  input?: Payload;
  /** Lets other features see to the first task, which is about to run again. */
  startOver(first: Task, revived: Draft): Draft;
}

/** Retries the job that ended with `ended`, which has a cleanup. */
export function beginAgain(ctx: Context, ended: Task, { requestId, input, startOver }: Retry): Promise<Effect[]> {
  const ref = { namespace: ended.namespace, id: rootOf(ended) };
  return ctx.table.untilHeld(`Task ${quote(ref.id)}`, async (losses) => {
    const found = await findTask(ctx.table, ref);
    const first = found.task;
    if (!first) throw notFound(ref);
    if (first.retriedBy === requestId) return [];
    const { task: last } = await endOfChain(ctx, found);
    if (!last || last.cleanupTask?.id !== ended.cleanupTask?.id) {
      // Somebody else's retry came between this one's read and its write, and has done all that a plain one asks.
      if (losses > 0 && !input) return [];
      throw refusal(ended, `its job, ${quote(ref.id)}, has already begun again`, { root: ref.id });
    }

    if (last.skipped) throw refusal(last, "its sequence has skipped it and gone on");
    if (!(await closeCleanup(ctx, last))) return LOST;
    const headers = last.chain ? await copyPayload(ctx, last.headers) : first.headers;
    const again = startOver(first, begunAgain(first, last, requestId, { input, headers }));
    // A sequence may have kept the old last task.
    const next = last.chain ? owe(again, [{ type: "releaseTask", ...ref, id: last.id }], ctx.now()) : again;
    const { changed, effects } = await changeTask(ctx, found, ({ stored }) =>
      stored?.rev === found.stored?.rev ? next : undefined,
    );
    return changed ? effects : LOST;
  });
}
