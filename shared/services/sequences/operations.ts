import { inParallel } from "../../parallel.ts";
import { isoTime } from "../../protocol/clock.ts";
import { TaskberthError } from "../../protocol/errors.ts";
import { randomId } from "../../protocol/ids.ts";
import { SECOND } from "../../protocol/limits.ts";
import type { SequenceDefinition, SequenceDescription } from "../../protocol/sequences.ts";
import type { Page } from "../../protocol/tasks.ts";
import { quote } from "../../protocol/text.ts";
import { checkpoint, itemIdPrefix } from "../../rules/sequence.ts";
import { configure, remember, type Sequence, type SequenceRef, skip } from "../../rules/sequence-state.ts";
import { purgeInputs } from "../../store/sequence-inputs.ts";
import { DELETION, type Deletion, deletionKey, listSequences, SEQUENCE, sequenceKey } from "../../store/sequences.ts";
import type { Stored } from "../../store/table.ts";
import type { Context } from "../context.ts";
import { releaseTask, retryTask } from "../tasks/control.ts";
import { requireDeclared } from "../tasks/declarations.ts";
import { changeSequence, reconsider } from "./window.ts";

const DELETION_GRACE_MS = 10 * SECOND;

/** Throws NOT_FOUND where there is no sequence. */
export function existing(sequence: Sequence | undefined, { namespace, name }: SequenceRef): Sequence {
  if (sequence) return sequence;
  const message = `There is no sequence ${quote(name)} in namespace ${quote(namespace)}.`;
  throw new TaskberthError("NOT_FOUND", message, { details: { name } });
}

function describe(sequence: Sequence): SequenceDescription {
  const { name, namespace, queue, activity, concurrency, maxAhead, startAfter, options, stopped, head } = sequence;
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
  return describe(existing((await ctx.table.get(SEQUENCE, sequenceKey(ref)))?.doc, ref));
}

export async function describeSequences(
  ctx: Context,
  namespace: string,
  cursor?: string,
): Promise<Page<SequenceDescription>> {
  const page = await listSequences(ctx.table, namespace, cursor);
  return { ...page, items: page.items.map(describe) };
}

export async function createSequence(ctx: Context, namespace: string, definition: SequenceDefinition) {
  await requireDeclared(ctx, { namespace, ...definition });
  const ref = { namespace, name: definition.name };
  const birth = { namespace, incarnation: randomId(ctx.random, 8), now: ctx.now() };
  return describe(existing(await changeSequence(ctx, ref, (current) => configure(current, definition, birth)), ref));
}

export async function stopSequence(ctx: Context, ref: SequenceRef, stopped: boolean): Promise<SequenceDescription> {
  const sequence = await changeSequence(ctx, ref, (current) =>
    current?.stopped === stopped ? undefined : { ...existing(current, ref), stopped },
  );
  return describe(existing(sequence, ref));
}

interface Unblocking {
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

export async function retryItem(ctx: Context, ref: SequenceRef, { index, requestId }: Unblocking): Promise<void> {
  const sequence = await changeSequence(ctx, ref, (current) => {
    const before = existing(current, ref);
    if (before.requests.includes(requestId)) return undefined;
    if (!blockedItem(before, index)) throw notBlocked(before, index);
    return remember(before, requestId);
  });
  const item = sequence && blockedItem(sequence, index);
  if (item) await retryTask(ctx, { namespace: ref.namespace, id: item.taskId }, requestId);
}

export async function skipItem(ctx: Context, ref: SequenceRef, { index, requestId }: Unblocking): Promise<void> {
  await changeSequence(ctx, ref, async (current) => {
    const before = existing(current, ref);
    if (before.requests.includes(requestId)) return undefined;
    // Its task may have been retried a moment ago.
    const listed = blockedItem(before, index);
    const sequence = listed ? await reconsider(ctx, before, index, listed.taskId) : before;
    const item = blockedItem(sequence, index);
    if (!item) throw notBlocked(sequence, index);
    return skip(remember(sequence, requestId), item);
  });
}

/** The intent is stored first, so that a deletion that has begun is finished whatever dies. */
export async function deleteSequence(ctx: Context, ref: SequenceRef): Promise<void> {
  const sequence = (await ctx.table.get(SEQUENCE, sequenceKey(ref)))?.doc;
  if (!sequence) return;
  const intent = { ...ref, incarnation: sequence.incarnation, dueAt: ctx.now() + DELETION_GRACE_MS };
  const stored = await ctx.table.change(DELETION, deletionKey(intent), (current) => current ?? intent);
  if (stored) await carryOutDeletion(ctx, stored);
}

export async function carryOutDeletion(ctx: Context, intent: Stored<Deletion>): Promise<void> {
  const { namespace, incarnation } = intent.doc;
  for (let gone = false; !gone; ) {
    const stored = await ctx.table.get(SEQUENCE, sequenceKey(intent.doc));
    if (stored?.doc.incarnation !== incarnation) break;
    const kept = [...stored.doc.blocked.map(({ taskId }) => taskId), ...stored.doc.owed.release];
    await inParallel(kept, (id) => releaseTask(ctx, { namespace, id }));
    gone = await ctx.table.remove(stored);
  }
  while (ctx.hasTime()) {
    if (await purgeInputs(ctx.table, intent.doc)) return void (await ctx.table.remove(intent));
  }
}
