import type { Context } from "../../context.ts";
import { requireDeclared } from "../../diagnosis/declarations.ts";
import { runEffects } from "../../effects/dispatcher.ts";
import { withReceivedCleanup } from "../../protocol/cleanup.ts";
import { isoTime } from "../../protocol/clock.ts";
import { TaskberthError } from "../../protocol/errors.ts";
import { randomId } from "../../protocol/ids.ts";
import type { Appended, SequenceDefinition, SequenceDescription } from "../../protocol/sequences.ts";
import type { Page } from "../../protocol/tasks.ts";
import { quote } from "../../protocol/text.ts";
import type { Decide } from "../../table/table.ts";
import { optionsForCaller } from "../../tasks/payloads.ts";
import { isOver } from "../../tasks/task.rules.ts";
import { findTask } from "../../tasks/task.store.ts";
import { beginDeletion } from "./deletion.ts";
import { type Append, advance, append } from "./inputs.ts";
import { changeSequence, existing, reviewItem } from "./items.ts";
import { checkpoint, itemIdPrefix } from "./progress.rules.ts";
import { configure, rememberRequest, type Sequence, type SequenceRef, skip } from "./sequence.rules.ts";
import { listSequences, SEQUENCE, sequenceKey } from "./sequence.store.ts";

/** Changes a sequence and runs what that owes. Throws NOT_FOUND where there is then no sequence. */
async function operate(ctx: Context, ref: SequenceRef, decide: Decide<Sequence>): Promise<Sequence> {
  const { sequence, effects } = await changeSequence(ctx, ref, decide);
  await runEffects(ctx, effects);
  return existing(sequence, ref);
}

function describe(ctx: Context, sequence: Sequence): SequenceDescription {
  const { name, namespace, queue, activity, concurrency, maxAhead, startAfter, stopped, head } = sequence;
  const options = optionsForCaller(ctx, sequence.options);
  return {
    ...{ name, namespace, queue, activity, concurrency, maxAhead, startAfter, options, stopped, head },
    checkpoint: checkpoint(sequence),
    running: sequence.unfinished.length - sequence.blocked.length,
    blockedAt: sequence.blocked[0]?.index,
    blocked: sequence.blocked.map(({ index, taskId }) => ({ index, taskId })),
    taskIdPrefix: itemIdPrefix(name, sequence.incarnation),
    createdAt: isoTime(sequence.createdAt),
  };
}

export async function describeSequence(ctx: Context, ref: SequenceRef): Promise<SequenceDescription> {
  return describe(ctx, existing((await ctx.table.get(SEQUENCE, sequenceKey(ref)))?.doc, ref));
}

export async function describeSequences(
  ctx: Context,
  namespace: string,
  cursor?: string,
): Promise<Page<SequenceDescription>> {
  const page = await listSequences(ctx.table, namespace, cursor);
  return { ...page, items: page.items.map((sequence) => describe(ctx, sequence)) };
}

export async function createSequence(ctx: Context, namespace: string, written: SequenceDefinition) {
  const definition = withReceivedCleanup(written, ctx);
  await requireDeclared(ctx, { namespace, ...definition });
  const ref = { namespace, name: definition.name };
  const birth = { namespace, incarnation: randomId(ctx.random, 8), now: ctx.now() };
  return describe(ctx, await operate(ctx, ref, (current) => configure(current, definition, birth)));
}

export async function stopSequence(ctx: Context, ref: SequenceRef, stopped: boolean): Promise<SequenceDescription> {
  const sequence = await operate(ctx, ref, (current) =>
    current?.stopped === stopped ? undefined : { ...existing(current, ref), stopped },
  );
  return describe(ctx, sequence);
}

export interface Unblocking {
  index: number;
  requestId: string;
}

const blockedItem = (sequence: Sequence, index: number) => sequence.blocked.find((item) => item.index === index);

function notBlocked({ name, started, startAfter, unfinished }: Sequence, index: number): TaskberthError {
  const begun = index <= started && index > startAfter;
  const state = unfinished.includes(index) ? "is running" : begun ? "is done" : "has not started";
  const message = `Item ${index} of the sequence ${quote(name)} ${state}; only a blocked item can be retried or skipped.`;
  return new TaskberthError("INVALID_STATE", message, { details: { index } });
}

function stillCleaning({ name }: Sequence, index: number, cleanup: string): TaskberthError {
  const message = `Item ${index} of the sequence ${quote(name)} cannot be skipped until its cleanup, ${quote(cleanup)}, has ended.`;
  return new TaskberthError("INVALID_STATE", message, { details: { index, cleanup } });
}

/** Notes the request to retry a blocked item, and gives the task to retry. Undefined where that has been done. */
export async function taskToRetry(ctx: Context, ref: SequenceRef, { index, requestId }: Unblocking) {
  const sequence = await operate(ctx, ref, (current) => {
    const before = existing(current, ref);
    if (before.requests.includes(requestId)) return undefined;
    if (!blockedItem(before, index)) throw notBlocked(before, index);
    return rememberRequest(before, requestId);
  });
  return blockedItem(sequence, index)?.taskId;
}

export async function skipItem(ctx: Context, ref: SequenceRef, { index, requestId }: Unblocking): Promise<void> {
  await operate(ctx, ref, async (current) => {
    const before = existing(current, ref);
    if (before.requests.includes(requestId)) return undefined;
    // Its task may have been retried a moment ago.
    const listed = blockedItem(before, index);
    const sequence = listed ? await reviewItem(ctx, before, index, listed.taskId) : before;
    const item = blockedItem(sequence, index);
    if (!item) throw notBlocked(sequence, index);
    const { task } = await findTask(ctx.table, { namespace: ref.namespace, id: item.taskId });
    if (task?.cleanupTask && !isOver(task)) throw stillCleaning(sequence, index, task.cleanupTask.id);
    return skip(rememberRequest(sequence, requestId), item, ctx.now());
  });
}

export async function appendToSequence(ctx: Context, ref: SequenceRef, request: Append): Promise<Appended> {
  const { effects, ...indexes } = await append(ctx, ref, request);
  await runEffects(ctx, effects);
  return indexes;
}

export async function advanceSequence(ctx: Context, ref: SequenceRef, to: number): Promise<{ head: number }> {
  const { head, effects } = await advance(ctx, ref, to);
  await runEffects(ctx, effects);
  return { head };
}

export async function deleteSequence(ctx: Context, ref: SequenceRef): Promise<void> {
  await runEffects(ctx, await beginDeletion(ctx, ref));
}
