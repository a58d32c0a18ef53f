import type { Handler } from "../activities/activities.ts";
import { throughLayers } from "../activities/middleware.ts";
import type { Context } from "./context.ts";
import { outcomeIfWaiting } from "./handler.ts";

/**
 * Wraps every run of a handler. `next` gives the handler's value or outcome, and rejects with what it throws.
 * What the middleware returns or throws is the run's.
 *
 * @example
 * const inTransaction: WorkerMiddleware = (input, ctx, next) => database.transaction(() => next(input));
 */
export type WorkerMiddleware = (input: unknown, ctx: Context, next: (input: unknown) => Promise<unknown>) => unknown;

export function withMiddleware(handler: Handler, middleware: readonly WorkerMiddleware[]): Handler {
  return (input, ctx) => {
    const layers = middleware.map(
      (layer) => (value: unknown, next: (value: unknown) => Promise<unknown>) => layer(value, ctx, next),
    );
    const handle = async (value: unknown) => handler(value, ctx);
    return throughLayers(layers, input, (value) => handle(value).catch(outcomeIfWaiting));
  };
}
