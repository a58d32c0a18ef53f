import { reviveError, TaskberthError } from "../../protocol/errors.ts";
import { type Appended, encodeInputs, SEQUENCE_LIMITS } from "../../protocol/sequences.ts";
import { quote } from "../../protocol/text.ts";
import { digest } from "../../rules/digest.ts";
import { commit, type Sequence, type SequenceRef } from "../../rules/sequence-state.ts";
import { NOT_ACCEPTING } from "../../rules/waiting.ts";
import { isDraining } from "../../store/deployment.ts";
import { discardInputs, readReceipt, stageInputs } from "../../store/sequence-inputs.ts";
import type { Context } from "../context.ts";
import { existing } from "./operations.ts";
import { changeSequence } from "./window.ts";

interface Append {
  requestId: string;
  inputs: unknown[];
  expectedHead?: number;
}

/** Refuses an append that can never be made, since a head only rises. */
function refuseAtHead({ name, head }: Sequence, { inputs, expectedHead = head }: Append): void {
  const refuse = (why: string) => {
    const message = `The head of the sequence ${quote(name)} is ${head}, ${why}. Nothing was appended.`;
    throw new TaskberthError("INVALID_STATE", message, { details: { head, expectedHead } });
  };
  if (head !== expectedHead) refuse(`not ${expectedHead}`);
  if (inputs.length > SEQUENCE_LIMITS.highestIndex - head) refuse("and there are not enough indexes left");
}

/** The inputs are stored first, and one write of the sequence then gives them their indexes: there is never a hole. */
export async function append(ctx: Context, ref: SequenceRef, request: Append): Promise<Appended> {
  const { requestId, inputs, expectedHead } = request;
  const texts = encodeInputs(inputs);
  const id = expectedHead === undefined ? requestId : digest([expectedHead, inputs]);
  const draining = await isDraining(ctx.table);
  let staged: { incarnation: string; ends: number[] } | undefined;
  let answer: Appended | undefined;

  await changeSequence(ctx, ref, async (current) => {
    if (staged && staged.incarnation !== current?.incarnation) {
      await discardInputs(ctx.table, { ...ref, ...staged }, { id, ...staged });
      staged = undefined;
    }
    const sequence = existing(current, ref);
    // The receipt is written before the debt is struck out, so read in this order, one of them shows a repeat.
    answer = sequence.owed.file.find((batch) => batch.id === id) ?? (await readReceipt(ctx.table, sequence, id));
    if (answer) return undefined;
    if (draining) throw reviveError(NOT_ACCEPTING);
    if (staged && sequence.head !== (expectedHead ?? sequence.head))
      await discardInputs(ctx.table, sequence, { id, ...staged });
    refuseAtHead(sequence, request);

    answer = { first: sequence.head + 1, last: sequence.head + inputs.length };
    if (inputs.length === 0) return undefined;
    staged ??= { incarnation: sequence.incarnation, ends: await stageInputs(ctx.table, sequence, id, texts) };
    return commit(sequence, { id, ...answer, ends: staged.ends });
  });
  const { first, last } = answer as Appended;
  return { first, last };
}

export async function advance(ctx: Context, ref: SequenceRef, head: number): Promise<{ head: number }> {
  const draining = await isDraining(ctx.table);
  const sequence = await changeSequence(ctx, ref, (current) => {
    const before = existing(current, ref);
    if (head <= before.head) return undefined;
    if (draining) throw reviveError(NOT_ACCEPTING);
    return { ...before, head };
  });
  return { head: existing(sequence, ref).head };
}
