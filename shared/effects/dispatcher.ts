import type { Context } from "../context.ts";
import { inParallel, PARALLEL_CALLS } from "../parallel.ts";
import { groupBy } from "../protocol/collections.ts";
import type { Effect } from "./effect.ts";
import type { Handler, Handlers } from "./handler.ts";
import { STAGES } from "./handler.ts";
import { CORE_HANDLERS } from "./handlers.ts";

/** While a caller waits, this many rounds may match for others. What is left then goes to the dispatch function. */
const ROUNDS_WAITED_FOR = 16;

type Batch = [Effect, ...Effect[]];

function handlerOf(ctx: Context, { type }: Effect) {
  const handlers: Handlers<Effect> = { ...CORE_HANDLERS, ...ctx.features.effects };
  // The table pairs each type with its own handler, and a batch has effects of one type.
  return handlers[type] as Handler<Effect["type"]>;
}

function defer(ctx: Context, batch: Batch): void {
  for (const effect of batch) handlerOf(ctx, effect).defer?.(ctx, effect);
}

interface Ran {
  effects: Effect[];
  failures: { batch: Batch; error: unknown }[];
}

async function runBatch(ctx: Context, batch: Batch): Promise<Ran> {
  try {
    const result = (await handlerOf(ctx, batch[0]).run(ctx, batch)) ?? [];
    const { effects, failures } = Array.isArray(result) ? { effects: result, failures: [] } : result;
    return { effects, failures: failures.map((error) => ({ batch, error })) };
  } catch (error) {
    return { effects: [], failures: [{ batch, error }] };
  }
}

/** Whether a batch should be run here and now. `ahead` counts the batches before it in its round. */
function fitsHere(ctx: Context, batch: Batch, round: number, ahead: number): boolean {
  const handler = handlerOf(ctx, batch[0]);
  const isMuch = round > ROUNDS_WAITED_FOR || (handler.sharesReads === true && ahead + batch.length > PARALLEL_CALLS);
  const keepsCallerWaiting = isMuch && handler.defer !== undefined && !ctx.invocation.isDispatch;
  return ctx.hasTime(handler.calls) && !keepsCallerWaiting;
}

/**
 * Runs effects, and those that they ask for in turn, a stage at a time, and gives what failed. With `mustBegin` the first
 * round is run however little time there is.
 */
async function dispatch(ctx: Context, first: readonly Effect[], mustBegin: boolean): Promise<Ran["failures"]> {
  const failures: Ran["failures"] = [];
  let waiting = first;
  for (let round = 1; waiting.length > 0; round++) {
    const stage = STAGES.find((name) => waiting.some((effect) => handlerOf(ctx, effect).stage === name));
    const isReady = (effect: Effect) => handlerOf(ctx, effect).stage === stage;
    const batches = groupBy(
      waiting.filter(isReady),
      (effect) => `${effect.type} ${handlerOf(ctx, effect).keyOf?.(effect) ?? ""}`,
    );
    const ran = await inParallel(batches, async (batch, index): Promise<Ran> => {
      const isFirst = mustBegin && round === 1 && index < PARALLEL_CALLS;
      if (isFirst || fitsHere(ctx, batch, round, index)) return runBatch(ctx, batch);
      defer(ctx, batch);
      return { effects: [], failures: [] };
    });
    failures.push(...ran.flatMap((result) => result.failures));
    waiting = [...waiting.filter((effect) => !isReady(effect)), ...ran.flatMap(({ effects }) => effects)];
  }
  return failures;
}

/**
 * Runs the effects of an operation that has succeeded, in parallel and within the time left. It never throws: whatever
 * fails, or does not fit, is left to a message or a timer.
 */
export async function runEffects(ctx: Context, effects: readonly Effect[]): Promise<void> {
  for (const { batch, error } of await dispatch(ctx, effects, false)) {
    ctx.fault(`Could not ${handlerOf(ctx, batch[0]).does}; it will be tried again`, error);
    defer(ctx, batch);
  }
}

/**
 * Runs the effects that a wake-up message stands for. It always begins them, since a message that only passed its work on
 * to the next would circle for ever. It throws if one fails, so that the message comes again with a backoff. With
 * `askedOnce` the message would not ask for the same effects then, so those that failed get messages of their own.
 */
export async function runEffectsOfMessage(
  ctx: Context,
  effects: readonly Effect[],
  { askedOnce = false } = {},
): Promise<void> {
  const failures = await dispatch(ctx, effects, true);
  if (askedOnce) for (const { batch } of failures) defer(ctx, batch);
  if (failures[0]) throw failures[0].error;
}
