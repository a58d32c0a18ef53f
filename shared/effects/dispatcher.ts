import type { Context } from "../context.ts";
import { inParallel, PARALLEL_CALLS } from "../parallel.ts";
import { groupBy } from "../protocol/collections.ts";
import type { Effect } from "./effect.ts";
import { HANDLERS, type Handler, STAGES } from "./handlers.ts";

/** While a caller waits, this many rounds may match for others. What is left then goes to the dispatch function. */
const ROUNDS_WAITED_FOR = 16;

type Group = [Effect, ...Effect[]];

// The table pairs each type with its own handler, and a group has effects of one type.
const handlerOf = ({ type }: Effect) => HANDLERS[type] as Handler<Effect["type"]>;

const groupKey = (effect: Effect) => `${effect.type} ${handlerOf(effect).keyOf?.(effect) ?? ""}`;

function defer(ctx: Context, group: Group): void {
  for (const effect of group) handlerOf(effect).defer?.(ctx, effect);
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

/** Whether a group should be run here and now. `ahead` counts the groups before it in its round. */
function fitsHere(ctx: Context, group: Group, round: number, ahead: number): boolean {
  const handler = handlerOf(group[0]);
  const isMuch = round > ROUNDS_WAITED_FOR || (handler.sharesReads === true && ahead + group.length > PARALLEL_CALLS);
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
    const stage = STAGES.find((name) => waiting.some((effect) => handlerOf(effect).stage === name));
    const isReady = (effect: Effect) => handlerOf(effect).stage === stage;
    const groups = groupBy(waiting.filter(isReady), groupKey);
    const ran = await inParallel(groups, async (group, index): Promise<Ran> => {
      const isFirst = mustBegin && round === 1 && index < PARALLEL_CALLS;
      if (isFirst || fitsHere(ctx, group, round, index)) return runGroup(ctx, group);
      defer(ctx, group);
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
  for (const { group, error } of await dispatch(ctx, effects, false)) {
    ctx.fault(`Could not ${handlerOf(group[0]).does}; it will be tried again`, error);
    defer(ctx, group);
  }
}

/**
 * Runs the effects that a wake-up message stands for. It always begins them, since a message that only passed its work on
 * to the next would circle for ever. It throws if one fails, so that the message comes again with a backoff. `comesAgain`
 * says which effects the message would then ask for once more; the others that failed get messages of their own.
 */
export async function runEffectsOfMessage(
  ctx: Context,
  effects: readonly Effect[],
  comesAgain: (effect: Effect) => boolean = () => true,
): Promise<void> {
  const failures = await dispatch(ctx, effects, true);
  for (const { group } of failures) if (!comesAgain(group[0])) defer(ctx, group);
  if (failures[0]) throw failures[0].error;
}
