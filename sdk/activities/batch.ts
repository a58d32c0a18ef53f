import type { Duration } from "../../shared/protocol/duration.ts";
import { TaskberthError } from "../../shared/protocol/errors.ts";
import { duration, fields } from "../../shared/protocol/fields.ts";
import { quote } from "../../shared/protocol/text.ts";
import { validate } from "../../shared/protocol/validate.ts";
import { workerProfile } from "../../shared/protocol/workers.ts";
import type { Context } from "../worker/context.ts";

// These symbols are registered, because `taskberth work` and its module may each have loaded a copy of this package.
const SIZE = Symbol.for("taskberth.batchSize");
export const JOIN_BATCH = Symbol.for("taskberth.joinBatch");

export interface BatchOptions {
  /** The most tasks in one batch. The worker's `concurrency` must be at least this. */
  size: number;
  /** How long the oldest task waits for the batch to fill; default 0. */
  wait?: Duration;
}

/** One task of a batch. Its context has no steps, since a wait would unwind the whole batch. */
export interface BatchItem<Input = unknown> {
  readonly input: Input;
  readonly ctx: Omit<Context, "step">;
}

/** A batch activity as its program has described it. */
export interface BatchDefinition {
  size: number;
  waitMs: number;
  handle(items: BatchItem[]): unknown;
}

/** A context as a worker makes it. Joining gives the task's own result, once its batch has run. */
export interface JoiningContext extends Context {
  [JOIN_BATCH]?(definition: BatchDefinition, task: { input: unknown; ctx: Context }): Promise<unknown>;
}

/** The test for `stack` keeps a plain result that happens to have a `name` and a `message`. */
type WithoutErrors<Result> = Result extends Error ? ("stack" extends keyof Result ? never : Result) : Result;

const batchOptions = fields({ size: workerProfile.concurrency, wait: duration().default(0) });

/**
 * An activity whose tasks are gathered on the worker and handled together. The handler gives one result for each item,
 * in order: a value, an outcome of that item's context, or an `Error`, which fails that item's attempt.
 *
 * @example
 * const embed = batch({ size: 8, wait: "50ms" }, (items: BatchItem<string>[]) => model(items.map(({ input }) => input)));
 */
export function batch<Input, Result>(
  options: BatchOptions,
  handler: (items: BatchItem<Input>[]) => readonly Result[] | PromiseLike<readonly Result[]>,
): (input: Input, ctx: Context) => Promise<WithoutErrors<Awaited<Result>>> {
  const { size, wait } = validate(batchOptions, options, "batch options");
  if (typeof handler !== "function") {
    throw new TaskberthError("INVALID_REQUEST", `A batch's handler must be a function; got ${quote(handler)}.`);
  }
  const definition: BatchDefinition = { size, waitMs: wait, handle: handler };

  async function join(input: Input, ctx: JoiningContext | undefined) {
    if (!ctx?.[JOIN_BATCH]) {
      const message = "A batch activity needs the context that a worker gives it. In a test, call it with runActivity.";
      throw new TaskberthError("INVALID_STATE", message);
    }
    return (await ctx[JOIN_BATCH](definition, { input, ctx })) as WithoutErrors<Awaited<Result>>;
  }
  // `taskberth work` names a default export after its function.
  Object.defineProperty(join, "name", { value: handler.name });
  return Object.assign(join, { [SIZE]: size });
}

/** The `size` of a handler that `batch` made. */
export const batchSizeOf = (handler: object): number | undefined => (handler as { [SIZE]?: number })[SIZE];

/** Lets a worker check the `size` of a batch through a function that wraps it. */
export function keepingBatchSize<Wrapper extends object>(wrapper: Wrapper, handler: object): Wrapper {
  return Object.assign(wrapper, { [SIZE]: batchSizeOf(handler) });
}
