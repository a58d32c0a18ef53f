import type { Context } from "../../context.ts";
import type { Effect, Owed, WithEffects } from "../../effects/effect.ts";
import { createTasks, newTask } from "../../matching/create.ts";
import { changeEndOfChain, releaseTasks } from "../../matching/jobs.ts";
import { inParallel } from "../../parallel.ts";
import { groupBy } from "../../protocol/collections.ts";
import { TaskberthError } from "../../protocol/errors.ts";
import { quote } from "../../protocol/text.ts";
import { changeItem } from "../../table/outbox.ts";
import type { Decide } from "../../table/table.ts";
import { LOST } from "../../table/table.ts";
import { currentTask, endOfChain, findFirst } from "../../tasks/chains.ts";
import { cancel } from "../../tasks/endings.rules.ts";
import { isIn, type Task } from "../../tasks/task.rules.ts";
import { fenceTask } from "../../tasks/task.store.ts";
import { loadInputs } from "./inputs.store.ts";
import { itemIdPrefix } from "./progress.rules.ts";
import { block, finish, type IncarnationRef, type Sequence, type SequenceRef, unblock } from "./sequence.rules.ts";
import { SEQUENCE, sequenceKey } from "./sequence.store.ts";

/** Throws NOT_FOUND where there is no sequence. */
export function existing(sequence: Sequence | undefined, { namespace, name }: SequenceRef): Sequence {
  if (sequence) return sequence;
  const message = `There is no sequence ${quote(name)} in namespace ${quote(namespace)}.`;
  throw new TaskberthError("NOT_FOUND", message, { details: { name } });
}

/** Changes a sequence, and begins every item that there is room for in the same write. Any answer but undefined is written. */
export async function changeSequence(
  ctx: Context,
  ref: SequenceRef,
  decide: Decide<Sequence>,
): Promise<WithEffects<{ sequence: Sequence | undefined }>> {
  const decideAndFill = async (current: Sequence | undefined) => {
    const next = await decide(current);
    return next && finish(next, [], ctx.now());
  };
  const options = { subject: `The sequence ${quote(ref.name)}` };
  const { stored, effects } = await changeItem(ctx, SEQUENCE, sequenceKey(ref), decideAndFill, options);
  return { sequence: stored?.doc, effects };
}

/** Groups effects by the sequence that they are about. */
export function bySequence<About extends { sequence: IncarnationRef }>(effects: readonly About[]) {
  return groupBy(effects, ({ sequence }) => JSON.stringify([sequence.namespace, sequence.name, sequence.incarnation]));
}

/** Reads a sequence, with those of the items that are still open and have not failed. */
async function readUnfinished(ctx: Context, ref: IncarnationRef, indexes: readonly number[]) {
  const sequence = (await ctx.table.get(SEQUENCE, sequenceKey(ref)))?.doc;
  if (sequence?.incarnation !== ref.incarnation) return undefined;
  const isBlocked = (index: number) => sequence.blocked.some((item) => item.index === index);
  return { sequence, indexes: indexes.filter((index) => sequence.unfinished.includes(index) && !isBlocked(index)) };
}

async function startInSequence(ctx: Context, ref: IncarnationRef, owed: readonly number[]): Promise<Effect[]> {
  const unfinished = await readUnfinished(ctx, ref, owed);
  if (!unfinished) return [];
  const { sequence, indexes } = unfinished;
  const withInput = indexes.filter((index) => index <= sequence.stored);
  const inputs = withInput.length > 0 ? await loadInputs(ctx.table, sequence, withInput) : [];
  // An input is missing either because `advance` made the item, or because the sequence has moved on since it was read.
  const wanted = inputs.includes(undefined) ? ((await readUnfinished(ctx, ref, indexes))?.indexes ?? []) : indexes;

  const { namespace, name, incarnation, queue, activity, options } = sequence;
  const tasks = wanted.map((index) => {
    const id = itemIdPrefix(name, incarnation) + index;
    const origin = { type: "sequence", name, incarnation, index } as const;
    return newTask({ namespace, id, queue, activity, input: inputs[indexes.indexOf(index)], options, origin });
  });
  return (await createTasks(ctx, tasks)).effects;
}

/** Creates the tasks of items that have been opened. */
export async function startItems(ctx: Context, starts: readonly Owed<"startItems">[]): Promise<Effect[]> {
  const effects = await inParallel(bySequence(starts), (group) => {
    const indexes = group.flatMap((start) => start.indexes);
    return startInSequence(ctx, group[0].sequence, indexes);
  });
  return effects.flat();
}

/** Blocks, unblocks or finishes an item, by how the chain from one of its tasks stands at this moment. */
export async function reviewItem(ctx: Context, sequence: Sequence, index: number, id: string): Promise<Sequence> {
  const last = await endOfChain(ctx, await findFirst(ctx, { namespace: sequence.namespace, id }));
  const task = currentTask(last);
  if (isIn(task, "failed") || isIn(task, "cancelled")) return block(sequence, index, task, ctx.now());
  if (isIn(task, "completed")) return finish(sequence, [index], ctx.now());
  return last.task ? unblock(sequence, index) : sequence;
}

type Report = Owed<"reportItem">;

function isItemOpen(sequence: Sequence | undefined, report: Report): boolean {
  return sequence?.incarnation === report.sequence.incarnation && sequence.unfinished.includes(report.index);
}

/**
 * A failure can be undone by a retry, so the task is read afresh after the sequence, and the sequence is always written.
 * Of two reports that cross, the later one then decides.
 */
async function reportToSequence(ctx: Context, reports: [Report, ...Report[]]): Promise<Effect[]> {
  const { sequence, effects } = await changeSequence(ctx, reports[0].sequence, async (current) => {
    const relevant = reports.filter((report) => isItemOpen(current, report));
    if (!current || relevant.length === 0) return undefined;
    let next = current;
    for (const { index, taskId, completed } of relevant) {
      if (!completed) next = await reviewItem(ctx, next, index, taskId);
    }
    const done = relevant.filter(({ completed }) => completed).map(({ index }) => index);
    return finish(next, done, ctx.now());
  });
  // A task that failed after its item was skipped, or its sequence deleted, blocks nothing, and need not be kept.
  const needless = reports.filter((report) => !report.completed && !isItemOpen(sequence, report));
  const refs = needless.map((report) => ({ namespace: report.sequence.namespace, id: report.taskId }));
  return [...effects, ...(await releaseTasks(ctx, refs))];
}

/** Tells their sequences that tasks have ended or been retried, in one write for each sequence. */
export async function reportItems(ctx: Context, reports: readonly Report[]): Promise<Effect[]> {
  return (await inParallel(bySequence(reports), (group) => reportToSequence(ctx, group))).flat();
}

/** Marks the tasks of skipped items. One that was retried at the same moment is cancelled. */
export async function markSkipped(ctx: Context, skips: readonly Owed<"markSkipped">[]): Promise<Effect[]> {
  const mark = (task: Task) =>
    task.skipped || isIn(task, "completed")
      ? undefined
      : ({ ...(cancel(task, ctx.forRules()) ?? task), skipped: true } as const);
  const effects: Effect[] = [];
  await inParallel(skips, ({ sequence: { namespace }, taskId }) =>
    ctx.table.untilHeld(`Task ${quote(taskId)}`, async () => {
      const first = await findFirst(ctx, { namespace, id: taskId });
      if (!(await endOfChain(ctx, first)).task) return true;
      const { task, effects: more } = await changeEndOfChain(ctx, first, mark);
      effects.push(...more);
      // The retry of a job that has a cleanup writes its first task, and may not have seen the mark.
      return !task.chain || !task.cleanupTask || (await fenceTask(ctx.table, first)) ? true : LOST;
    }),
  );
  return effects;
}
