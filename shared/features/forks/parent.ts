// What happens to the parent of a fork: it stores the fork, and then goes on, fails, or is retried.

import type { Context } from "../../context.ts";
import type { Effect, WithEffects } from "../../effects/effect.ts";
import { changeTask } from "../../matching/transitions.ts";
import type { ForkRequest } from "../../protocol/jobs.ts";
import { LIMITS } from "../../protocol/limits.ts";
import { errorData, fail } from "../../tasks/endings.rules.ts";
import { inline } from "../../tasks/fields.rules.ts";
import { copyPayload } from "../../tasks/payloads.ts";
import type { Draft, TaskIn } from "../../tasks/task.rules.ts";
import { findTask, findTasks } from "../../tasks/task.store.ts";
import type { Change } from "../../tasks/writes.ts";
import { type Fork, newFork } from "./fork.rules.ts";
import { readContinuations, readWholeFork, storeFork } from "./fork.store.ts";
import {
  completeWith,
  type ForkRef,
  failForChild,
  inNextRound,
  type Joined,
  type Parent,
  startJoin,
  waitsFor,
} from "./members.rules.ts";
import { gatherResults } from "./outcomes.ts";
import { bankCount, countChildren, isDone } from "./seats.rules.ts";

/** Stores the items of a fork, which must exist before the parent is written as waiting for it. */
export async function prepareFork(ctx: Context, parent: TaskIn<"running">, request: ForkRequest): Promise<void> {
  const headers = await copyPayload(ctx, parent.headers);
  const { fork, lists } = newFork(parent, request, headers, ctx.now());
  await storeFork(ctx, fork, lists);
}

export const findParent = (ctx: Context, { namespace, parent: id }: Fork) => findTask(ctx.table, { namespace, id });

/** Reads what the parent of a finished fork needs, and gives the decision about it. */
async function decideEnding(ctx: Context, fork: Fork, joined: Joined): Promise<(parent: Parent) => Draft> {
  const [join] = fork.hasJoin ? await readContinuations(ctx.table, fork, [fork.total]) : [];
  if (join) return (parent) => startJoin(parent, join, joined, ctx.forRules());
  const { wire, size } = await gatherResults(ctx, fork);
  if (size <= LIMITS.largestPayload)
    return (parent) => completeWith(parent, inline(wire), joined.counts, ctx.forRules());
  const message =
    `The results of the ${fork.total} children are ${size} bytes together; the limit is ` +
    `${LIMITS.largestPayload} (100 MiB). Give the fork a join, which reads them one at a time from ctx.children().`;
  return (parent) => fail(parent, errorData("PAYLOAD_TOO_LARGE", message, { bytes: size }), ctx.forRules());
}

/** Lets the parent go on if no bank has a child left. Whoever empties a bank calls this afterwards. */
export async function finishIfDone(ctx: Context, ref: ForkRef): Promise<Effect[]> {
  const whole = await readWholeFork(ctx.table, ref);
  if (!whole || whole.banks.filter(isDone).length < bankCount(whole.fork)) return [];
  const { fork, banks } = whole;
  const found = await findParent(ctx, fork);
  if (!waitsFor(found.task, fork.id)) return [];
  const joined = { counts: countChildren(fork.total, banks), hasPacked: banks.some(({ hasPacked }) => hasPacked) };
  const ending = await decideEnding(ctx, fork, joined);
  return (await changeTask(ctx, found, ({ task }) => (waitsFor(task, fork.id) ? ending(task) : undefined))).effects;
}

/** Fails the parent for the first of these tasks that belongs to its present round. That stops the other children. */
export async function failParent(
  ctx: Context,
  fork: Fork,
  taskIds: readonly string[],
): Promise<WithEffects<{ stillWaits: boolean }>> {
  const found = await findParent(ctx, fork);
  if (!waitsFor(found.task, fork.id)) return { stillWaits: false, effects: [] };
  const tasks = await findTasks(
    ctx.table,
    taskIds.map((id) => ({ namespace: fork.namespace, id })),
  );
  const changed = await changeTask(ctx, found, ({ task: parent }) => {
    if (!waitsFor(parent, fork.id)) return undefined;
    return tasks.map(({ task }) => task && failForChild(parent, task, ctx.forRules())).find(Boolean);
  });
  return { stillWaits: waitsFor(changed.found.task, fork.id), effects: changed.effects };
}

/** A parent that has been made ready is not offered to a worker. It waits for its children again. */
export function sparingParent(ctx: Context, change: Change): Change {
  const waiting = change.next.status.state === "ready" ? inNextRound(change.next, ctx.now()) : undefined;
  return waiting ? { ...change, next: waiting } : change;
}
