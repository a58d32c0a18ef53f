import { inParallel, together } from "../../parallel.ts";
import { groupBy } from "../../protocol/collections.ts";
import { DAY } from "../../protocol/limits.ts";
import { quote } from "../../protocol/text.ts";
import { checkpoint, itemIdPrefix } from "../../rules/sequence.ts";
import {
  armed,
  block,
  finish,
  isBeingPaid,
  isCollectable,
  paid,
  type Sequence,
  type SequenceRef,
  unblock,
} from "../../rules/sequence-state.ts";
import { isIn, type Task } from "../../rules/task.ts";
import { collectInputs, fileBatches, loadInputs } from "../../store/sequence-inputs.ts";
import { SEQUENCE, sequenceKey } from "../../store/sequences.ts";
import type { Stored } from "../../store/table.ts";
import { findTask } from "../../store/tasks.ts";
import type { Context } from "../context.ts";
import { raise } from "../events.ts";
import { admit } from "../tasks/admit.ts";
import { endOfChain } from "../tasks/chains.ts";
import { releaseTask } from "../tasks/control.ts";

/** Every producer and every worker of a sequence writes its one item, so a writer must be ready to lose often. */
const ATTEMPTS = 40;
/** A caller waits while its invocation pays for others; nobody waits for a timer's. */
const ROUNDS_WAITED_FOR = 3;
const ROUNDS_ON_TIMER = 10;

/** Answers undefined to leave the sequence alone. It may be shown the result of its own earlier decision. */
type Decide = (current: Sequence | undefined) => Sequence | undefined | Promise<Sequence | undefined>;

function write(ctx: Context, ref: SequenceRef, decide: Decide, stored?: Stored<Sequence>) {
  const contention = { attempts: ATTEMPTS, subject: `The sequence ${quote(ref.name)}` };
  return ctx.table.change(SEQUENCE, sequenceKey(ref), decide, stored && { stored }, contention);
}

/**
 * Changes a sequence, and gives every free place to an item in the same write. Then it pays what the sequence owes,
 * unless somebody is already paying, who will find the new debts.
 */
export async function changeSequence(ctx: Context, ref: SequenceRef, decide: Decide): Promise<Sequence | undefined> {
  let pays = false;
  const stored = await write(ctx, ref, async (current) => {
    const next = await decide(current);
    pays = !current || !isBeingPaid(current, ctx.now());
    return next && armed(finish(next), ctx.now(), pays ? "now" : "by another");
  });
  if (pays && stored?.doc.dueAt !== undefined) await ctx.attempt("follow up a sequence", () => settle(ctx, stored));
  return stored?.doc;
}

/** Pays a sequence's debts and strikes them out, and then does the same for those that came meanwhile. */
async function settle(ctx: Context, first: Stored<Sequence>, rounds = ROUNDS_WAITED_FOR): Promise<void> {
  const sequence = first.doc;
  const collected = await pay(ctx, sequence);
  const goesOn = rounds > 1 && ctx.hasTime();
  const strikeOut = (current: Sequence | undefined) =>
    current?.incarnation === sequence.incarnation
      ? armed(paid(current, sequence.owed, collected), ctx.now(), goesOn ? "now" : "by timer")
      : undefined;
  const stored = await write(ctx, sequence, strikeOut, first);
  if (goesOn && stored?.doc.dueAt !== undefined) await settle(ctx, stored, rounds - 1);
}

export const wakeSequence = (ctx: Context, stored: Stored<Sequence>) => settle(ctx, stored, ROUNDS_ON_TIMER);

/** Each step is safe to repeat. Gives the index up to which the inputs have been removed. */
async function pay(ctx: Context, sequence: Sequence): Promise<number> {
  const { namespace, owed } = sequence;
  await fileBatches(ctx.table, sequence, owed.file, ctx.now() + Math.max(DAY, ctx.config.retention));
  const [collected] = await together(
    isCollectable(sequence) ? collectInputs(ctx.table, sequence, checkpoint(sequence)) : sequence.collected,
    startItems(ctx, sequence),
    inParallel(owed.announce, (event) => raise(ctx, event)),
    inParallel(owed.release, (id) => releaseTask(ctx, { namespace, id })),
  );
  return collected;
}

async function startItems(ctx: Context, sequence: Sequence): Promise<void> {
  const { namespace, name, incarnation, queue, activity, options, owed } = sequence;
  const withInput = owed.start.filter((index) => index <= sequence.stored);
  const inputs = withInput.length > 0 ? await loadInputs(ctx.table, sequence, withInput) : [];
  let wanted = owed.start;
  if (inputs.includes(undefined)) {
    // Either `advance` made the item, or its input has gone because the sequence has moved on or been deleted.
    const current = (await ctx.table.get(SEQUENCE, sequenceKey(sequence)))?.doc;
    wanted = current?.incarnation === incarnation ? current.owed.start : [];
  }
  const requests = owed.start.map((index, at) => ({
    ...{ namespace, id: itemIdPrefix(name, incarnation) + index, queue, activity, input: inputs[at], options },
    origin: { type: "sequence" as const, name, incarnation, index },
  }));
  await admit(
    ctx,
    requests.filter(({ origin }) => wanted.includes(origin.index)),
  );
}

/** Blocks, unblocks or finishes an item, by how the chain from one of its tasks stands at this moment. */
export async function reconsider(ctx: Context, sequence: Sequence, index: number, id: string): Promise<Sequence> {
  const { task } = await endOfChain(ctx, await findTask(ctx.table, { namespace: sequence.namespace, id }));
  if (isIn(task, "failed") || isIn(task, "cancelled")) return block(sequence, index, task);
  return isIn(task, "completed") ? finish(sequence, [index]) : task ? unblock(sequence, index) : sequence;
}

/**
 * Tells their sequences that these tasks have ended or been retried, in one write for each sequence.
 *
 * A failure can be undone by a retry, so it is read afresh after the sequence, and the sequence is always written:
 * of two reports that cross, the later one then decides.
 */
export async function reportItems(ctx: Context, tasks: readonly Task[]): Promise<void> {
  const items = tasks.flatMap(({ namespace, id, origin, status }) =>
    origin?.type === "sequence" ? [{ ...origin, namespace, id, done: status.state === "completed" }] : [],
  );
  const groups = groupBy(items, ({ namespace, name, incarnation }) => JSON.stringify([namespace, name, incarnation]));
  await inParallel(groups, async (group) => {
    const holdsPlace = (sequence: Sequence | undefined, { incarnation, index }: (typeof group)[number]) =>
      sequence?.incarnation === incarnation && sequence.unfinished.includes(index);
    const sequence = await changeSequence(ctx, group[0], async (current) => {
      const open = group.filter((item) => holdsPlace(current, item));
      if (!current || open.length === 0) return undefined;
      let next = current;
      for (const { index, id, done } of open) if (!done) next = await reconsider(ctx, next, index, id);
      return finish(
        next,
        open.filter(({ done }) => done).map(({ index }) => index),
      );
    });
    // A task that failed after its item was skipped, or its sequence deleted, blocks nothing.
    const idle = group.filter((item) => !item.done && !holdsPlace(sequence, item));
    await inParallel(idle, (item) => releaseTask(ctx, item));
  });
}
