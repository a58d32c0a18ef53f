// Starts, stops and releases the children of a fork. Each of those is safe to repeat, and to run late.

import type { Context } from "../../context.ts";
import { type Effect, effectsOf, type WithEffects } from "../../effects/effect.ts";
import { createTasks } from "../../matching/create.ts";
import { changeEndOfChain } from "../../matching/jobs.ts";
import { inParallel } from "../../parallel.ts";
import { untilWoken } from "../../tasks/attempts.rules.ts";
import { type Draft, isIn, type Task } from "../../tasks/task.rules.ts";
import { type Found, findTasks } from "../../tasks/task.store.ts";
import { type Fork, indexOf, newChild, refOfChild, type Tally } from "./fork.rules.ts";
import { readContinuations } from "./fork.store.ts";
import { releaseChild, restartChild, stopChild } from "./members.rules.ts";
import type { Occupant } from "./seats.rules.ts";

export const findChildren = (ctx: Context, fork: Pick<Fork, "namespace" | "id">, indexes: readonly number[]) =>
  findTasks(
    ctx.table,
    indexes.map((index) => refOfChild(fork, index)),
  );

const indexesOf = (fork: Fork, occupants: readonly Occupant[]) => occupants.map((occupant) => indexOf(fork, occupant));

async function newChildren(ctx: Context, fork: Fork, occupants: readonly Occupant[], round: number) {
  const asked = await readContinuations(ctx.table, fork, indexesOf(fork, occupants));
  return occupants.flatMap((occupant, at) =>
    asked[at] ? [newChild(fork, occupant, asked[at], round, ctx.now())] : [],
  );
}

/** Changes the last task of each child that exists. */
function changeChildren(ctx: Context, founds: readonly Found[], decide: (child: Task) => Draft | undefined) {
  const existing = founds.filter(({ task }) => task);
  return inParallel(existing, (found) => changeEndOfChain(ctx, found, decide));
}

/** Makes sure that the children in some seats exist and, after a retry of their job, run again. */
export async function startChildren(ctx: Context, fork: Fork, occupants: readonly Occupant[], round: number) {
  const { creations, effects } = await createTasks(ctx, await newChildren(ctx, fork, occupants, round));
  const earlier = round === 0 ? [] : occupants.filter((_, at) => !creations[at]?.created);
  const founds = await findChildren(ctx, fork, indexesOf(fork, earlier));
  const restarted = await changeChildren(ctx, founds, (child) => restartChild(child, round, ctx.forRules()));
  return [...effects, ...effectsOf(restarted)];
}

export function tallyOf(children: readonly (Task | undefined)[]): Tally {
  const count = (state: "completed" | "failed") => children.filter((child) => isIn(child, state)).length;
  return { completed: count("completed"), failed: count("failed") };
}

/**
 * Cancels the children in some seats. One that does not exist yet is first created as delayed, so that a function which
 * is about to create it finds it there and starts nothing.
 */
export async function stopChildren(
  ctx: Context,
  fork: Fork,
  occupants: readonly Occupant[],
  round: number,
): Promise<WithEffects<{ tally: Tally }>> {
  const children = await newChildren(ctx, fork, occupants, round);
  const created = await createTasks(
    ctx,
    children.map((child) => ({ ...child, runAt: untilWoken(ctx.now()) })),
  );
  const founds = await findTasks(ctx.table, children);
  const stopped = await changeChildren(ctx, founds, (child) => stopChild(child, round, ctx.forRules()));
  return { tally: tallyOf(stopped.map(({ task }) => task)), effects: effectsOf([created, ...stopped]) };
}

/** Starts the retention of some children. */
export async function releaseChildren(ctx: Context, fork: Fork, indexes: readonly number[]): Promise<Effect[]> {
  const founds = await findChildren(ctx, fork, indexes);
  const decide = (child: Task) => releaseChild(child, fork.outlivedParent ?? false, ctx.forRules());
  return effectsOf(await changeChildren(ctx, founds, decide));
}
