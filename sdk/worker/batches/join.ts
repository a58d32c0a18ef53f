import type { BatchDefinition, BatchItem } from "../../activities/batch.ts";
import type { Context } from "../context.ts";
import type { RestartPoint } from "../emitter.ts";
import type { Gather } from "./gathering.ts";
import { Member } from "./member.ts";
import { hasNeeds, usedStep } from "./mistakes.ts";

/** What a run provides for a task that joins a batch. */
export interface Batching {
  gather: Gather;
  restartPoint: RestartPoint;
}

/**
 * Makes a task a member of a batch, and gives its result.
 *
 * @param made The outcomes that the task's context has made, which the run keeps up to date.
 */
export async function joinBatch(
  { gather, restartPoint }: Batching,
  definition: BatchDefinition,
  { input, ctx }: { input: unknown; ctx: Context },
  made: Map<unknown, unknown>,
): Promise<unknown> {
  if (Object.keys(ctx.resources).length > 0) throw hasNeeds(ctx.activity);
  const madeByMiddleware = new Set(made.keys());
  const restartStream = restartPoint();
  const startOver = () => {
    restartStream();
    for (const outcome of made.keys()) if (!madeByMiddleware.has(outcome)) made.delete(outcome);
  };
  return gather(definition, new Member({ input, ctx: withoutSteps(ctx) }, startOver));
}

function withoutSteps(ctx: Context): BatchItem["ctx"] {
  const refuse = (): never => {
    throw usedStep(ctx.activity);
  };
  const refusing: Context = { ...ctx, step: Object.assign(refuse, { sleep: refuse, waitFor: refuse }) };
  return refusing;
}
