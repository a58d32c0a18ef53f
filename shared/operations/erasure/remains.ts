// Erases one task that has ended, with all that the features keep of it.

import type { Context } from "../../context.ts";
import { claimOf } from "../../features/claims/claims.rules.ts";
import { CLAIM, claimKey } from "../../features/claims/claims.store.ts";
import { checkClaim, rememberErased } from "../../features/claims/claims.ts";
import { withoutErrorsOf } from "../../features/quarantine/conduct.rules.ts";
import { changeConduct } from "../../features/quarantine/conduct.ts";
import { eraseInput } from "../../features/sequences/inputs.store.ts";
import { stepsPk } from "../../features/steps/step.store.ts";
import { streamPk } from "../../features/streams/stream.store.ts";
import { tagKeys } from "../../features/tags/tags.store.ts";
import { inParallel, together } from "../../parallel.ts";
import { closeAnnex, removeSome } from "../../tasks/annexes.ts";
import { ownPayloads, refsOf } from "../../tasks/payloads.rules.ts";
import type { Ended, Task } from "../../tasks/task.rules.ts";
import { readWorkers } from "../../workers/worker.store.ts";

/** What is left of a task: its id, its address, and the way to the job's other tasks. */
export function emptied(task: Ended): Task {
  const { namespace, id, queue, activity, createdAt, chain, parent, root, fork, cleanupTask, erasedUntil, status } =
    task;
  const links = status.state === "completed" ? { continuedAs: status.continuedAs, latest: status.latest } : {};
  return {
    ...{ namespace, id, queue, activity, createdAt, chain, parent, root, fork, cleanupTask, erasedUntil },
    ...{ digest: "", options: {}, partition: 0, attempt: 0, run: 0, losses: 0 },
    status: { state: "completed", at: status.at, ...links },
  };
}

export const isEmptied = (task: Task): boolean => task.digest === "";

/** False where there was no time to remove it all. */
async function removeAnnex(ctx: Context, pk: string): Promise<boolean> {
  while (await removeSome(ctx, pk)) if (!ctx.hasTime()) return false;
  await closeAnnex(ctx, pk);
  return true;
}

/** A key that another job has taken since is that job's. */
async function removeClaim(ctx: Context, task: Task): Promise<void> {
  await rememberErased(ctx, task);
  const ref = claimOf(task);
  const stored = ref && (await ctx.table.get(CLAIM, claimKey(ref)));
  if (stored?.doc.taskId === task.id) await checkClaim(ctx, stored);
}

/** A worker remembers how its last failure began. Where the task no longer has that error, whatever the worker quotes goes. */
async function forgetErrors(ctx: Context, task: Task): Promise<void> {
  const { history = [], droppedOn = [], activity } = task;
  const kept = history.map(({ error }) => error.message);
  const workers = await readWorkers(ctx.table, [...new Set([...history.map(({ worker }) => worker), ...droppedOn])]);
  await inParallel(workers, (worker) =>
    changeConduct(ctx, worker, (conduct) => {
      const suspect = droppedOn.includes(worker.id) ? conduct.filter((entry) => entry.activity === activity) : [];
      return withoutErrorsOf(conduct, [...kept, ...suspect.flatMap(({ streak }) => streak?.message ?? [])]);
    }),
  );
}

/** Removes what a task that is marked as erased leads to. It is safe to repeat, and is false where it has to be. */
export async function removeRemains(ctx: Context, task: Task): Promise<boolean> {
  const { namespace, stream, origin } = task;
  const annexes = [
    ...(task.run > 0 ? [stepsPk(task)] : []),
    ...(stream ? [streamPk({ namespace, id: stream.id })] : []),
  ];
  const [removed] = await together(
    inParallel(annexes, (pk) => removeAnnex(ctx, pk)),
    ctx.payloads.remove(refsOf(ownPayloads(task))),
    ctx.table.removeAll(tagKeys(task)),
    removeClaim(ctx, task),
    forgetErrors(ctx, task),
    origin?.type === "sequence" && !task.chain && eraseInput(ctx, { namespace, ...origin }, origin.index),
  );
  return removed.every(Boolean);
}
