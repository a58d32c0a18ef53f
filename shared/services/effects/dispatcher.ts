import { inParallel, PARALLEL_CALLS } from "../../parallel.ts";
import { groupBy } from "../../protocol/collections.ts";
import type { Context } from "../context.ts";
import type { Effect } from "../writes/effect.ts";
import { HANDLERS, type Handler, STAGES } from "./handlers.ts";

/** While a caller waits, this many rounds may match for others. What is left then goes to the dispatch function. */
const ROUNDS_WAITED_FOR = 16;

type Group = [Effect, ...Effect[]];

// The table pairs each type with its own handler, and a group has effects of one type.
const handlerOf = ({ type }: Effect) => HANDLERS[type] as Handler<Effect["type"]>;

const groupKey = (effect: Effect) => `${effect.type} ${handlerOf(effect).keyOf?.(effect) ?? ""}`;

function handOver(ctx: Context, group: Group): void {
  for (const effect of group) handlerOf(effect).handOver?.(ctx, effect);
}

interface Ran {
  effects: Effect[];
  failures: { group: Group; error: unknown }[];
}

async function runGroup(ctx: Context, group: Group): Promise<Ran> {
  try {
    const result = (await handlerOf(group[0]).run(ctx, group)) ?? [];
    const { effects, failures } = Array.isArray(result) ? { effects: result, failures: [] } : result;
    return { effects, failures: failures.map((error) => ({ group, error })) };
  } catch (error) {
    return { effects: [], failures: [{ group, error }] };
  }
}

/** Runs effects, and those that they ask for in turn, a stage at a time. Gives what failed. */
async function dispatch(ctx: Context, first: readonly Effect[]): Promise<Ran["failures"]> {
  const failures: Ran["failures"] = [];
  let waiting = first;
  for (let round = 1; waiting.length > 0; round++) {
    const stage = STAGES.find((name) => waiting.some((effect) => handlerOf(effect).stage === name));
    const isReady = (effect: Effect) => handlerOf(effect).stage === stage;
    const ran = await inParallel(groupBy(waiting.filter(isReady), groupKey), async (group, index): Promise<Ran> => {
      const handler = handlerOf(group[0]);
      const keepsCallerWaiting = !ctx.invocation.isDispatch && (round > ROUNDS_WAITED_FOR || index >= PARALLEL_CALLS);
      if (ctx.hasTime(handler.calls) && !(keepsCallerWaiting && handler.handOver)) return runGroup(ctx, group);
      handOver(ctx, group);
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
  for (const { group, error } of await dispatch(ctx, effects)) {
    ctx.fault(`Could not ${handlerOf(group[0]).does}; it will be tried again`, error);
    handOver(ctx, group);
  }
}

/**
 * Runs the effects that a wake-up message stands for, and throws if one fails. The message then comes again with a
 * backoff, whereas a new message for each failure would circle as fast as the failures came.
 */
export async function runEffectsOfMessage(ctx: Context, effects: readonly Effect[]): Promise<void> {
  const [failure] = await dispatch(ctx, effects);
  if (failure) throw failure.error;
}
