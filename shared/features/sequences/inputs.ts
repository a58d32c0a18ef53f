import type { Context } from "../../context.ts";
import type { Effect, Owed, WithEffects } from "../../effects/effect.ts";
import { NOT_ACCEPTING } from "../../matching/waiting.rules.ts";
import { inParallel } from "../../parallel.ts";
import { reviveError, TaskberthError } from "../../protocol/errors.ts";
import { randomId } from "../../protocol/ids.ts";
import { DAY } from "../../protocol/limits.ts";
import { identityOf, received } from "../../protocol/packing.ts";
import { type Appended, checkAppend, SEQUENCE_LIMITS } from "../../protocol/sequences.ts";
import { quote } from "../../protocol/text.ts";
import { digest } from "../../table/digest.rules.ts";
import { stillOwed } from "../../table/outbox.rules.ts";
import type { Stored } from "../../table/table.ts";
import { isDraining } from "../../tasks/drain.store.ts";
import { OUTLASTS_FUNCTION_MS } from "../../wiring.ts";
import {
  type AppendAttempt,
  collectInputs,
  discardInputs,
  fileBatches,
  isFiled,
  readReceipt,
  stageInputs,
} from "./inputs.store.ts";
import { bySequence, changeSequence, existing } from "./items.ts";
import { stagedSchema } from "./progress.rules.ts";
import { commit, type Sequence, type SequenceRef } from "./sequence.rules.ts";

export interface Append {
  requestId: string;
  inputs: unknown[];
  expectedHead?: number;
}

/** A function that has slept through half of this time stages its inputs again. */
const GIVEN_UP_AFTER_MS = 60 * OUTLASTS_FUNCTION_MS;

/** Refuses an append that can never be made, since a head only rises. */
function refuseAtHead({ name, head }: Sequence, { inputs, expectedHead = head }: Append): void {
  const refuse = (why: string) => {
    const message = `The head of the sequence ${quote(name)} is ${head}, ${why}. Nothing was appended.`;
    throw new TaskberthError("INVALID_STATE", message, { details: { head, expectedHead } });
  };
  if (head !== expectedHead) refuse(`not ${expectedHead}`);
  if (inputs.length > SEQUENCE_LIMITS.highestIndex - head) refuse("and there are not enough indexes left");
}

/** What stands for an input when a replayed append is recognised. */
function comparable(wire: unknown): unknown {
  const identity = identityOf(wire);
  return (identity.bytes ?? identity.object) ? identity : identity.input;
}

const unfiledBatches = (sequence: Sequence) => stillOwed(sequence, "fileInputs").map(({ batch }) => batch);

/** The inputs are stored first, and one write of the sequence then gives them their indexes: there is never a hole. */
export async function append(ctx: Context, ref: SequenceRef, request: Append): Promise<WithEffects<Appended>> {
  const { requestId, expectedHead } = request;
  const inputs = request.inputs.map((input, at) => received(input ?? null, ["inputs", at], ctx));
  checkAppend(inputs);
  const id = expectedHead === undefined ? requestId : digest([expectedHead, inputs.map(comparable)]);
  const draining = await isDraining(ctx.table);
  let staged: AppendAttempt | undefined;
  let answer: Appended | undefined;

  const { effects } = await changeSequence(ctx, ref, async (current) => {
    const sequence = existing(current, ref);
    // The receipt is written before the outbox is cleared, so read in this order, one of them shows a repeat.
    answer = unfiledBatches(sequence).find((batch) => batch.id === id) ?? (await readReceipt(ctx.table, sequence, id));
    if (answer) return undefined;
    if (draining) throw reviveError(NOT_ACCEPTING);
    refuseAtHead(sequence, request);

    answer = { first: sequence.head + 1, last: sequence.head + inputs.length };
    if (inputs.length === 0) return undefined;
    const { namespace, name, incarnation } = sequence;
    if (staged?.incarnation !== incarnation || staged.dueAt - ctx.now() < GIVEN_UP_AFTER_MS / 2) {
      const [staging, dueAt] = [randomId(ctx.random), ctx.now() + GIVEN_UP_AFTER_MS];
      staged = await stageInputs(ctx, { namespace, name, incarnation, id, staging, dueAt }, inputs);
    }
    return commit(sequence, { ...stagedSchema.parse(staged), ...answer }, ctx.now());
  });
  const { first, last } = answer as Appended;
  return { first, last, effects };
}

/** Ends a try at an append that was never filed, and removes its inputs unless they were given indexes. */
export async function closeAppendAttempt(ctx: Context, stored: Stored<AppendAttempt>): Promise<Effect[]> {
  const staged = stored.doc;
  let committed = false;
  const { effects } = await changeSequence(ctx, staged, async (sequence) => {
    committed = false;
    if (sequence?.incarnation !== staged.incarnation) return undefined;
    const owed = unfiledBatches(sequence).some(({ staging }) => staging === staged.staging);
    committed = owed || (await isFiled(ctx.table, staged));
    // Written back as it is, the sequence refuses a commit that has stalled until now.
    return committed ? undefined : sequence;
  });
  if (!committed) await discardInputs(ctx, staged);
  await ctx.table.remove(stored);
  return effects;
}

export async function advance(ctx: Context, ref: SequenceRef, head: number): Promise<WithEffects<{ head: number }>> {
  const draining = await isDraining(ctx.table);
  const { sequence, effects } = await changeSequence(ctx, ref, (current) => {
    const before = existing(current, ref);
    if (head <= before.head) return undefined;
    if (draining) throw reviveError(NOT_ACCEPTING);
    return { ...before, head };
  });
  return { head: existing(sequence, ref).head, effects };
}

/** Makes appends that have been given their indexes findable. */
export async function fileInputs(ctx: Context, filings: readonly Owed<"fileInputs">[]): Promise<Effect[]> {
  const receiptsExpireAt = ctx.now() + Math.max(DAY, ctx.config.retention);
  await inParallel(bySequence(filings), (group) => {
    const committed = group.map(({ batch }) => batch);
    return fileBatches(ctx.table, group[0].sequence, committed, receiptsExpireAt);
  });
  return [];
}

/** Removes the inputs behind sequences' checkpoints. */
export async function collectSequenceInputs(
  ctx: Context,
  collections: readonly Owed<"collectInputs">[],
): Promise<Effect[]> {
  await inParallel(bySequence(collections), async (group) => {
    const checkpoint = Math.max(...group.map(({ upTo }) => upTo));
    let finished = false;
    while (!finished) finished = await collectInputs(ctx, group[0].sequence, checkpoint);
  });
  return [];
}
