import type { Context } from "../context.ts";
import { isolatingFailures } from "../parallel.ts";
import { TaskberthError } from "../protocol/errors.ts";
import type { Worker } from "./worker.rules.ts";
import { readWorkers } from "./worker.store.ts";

/**
 * Reads those of the workers that exist. One whose item is damaged, or of a later format, is reported and left out, so
 * that it does not stop the matching or the lease checks of the others.
 */
export async function readReadableWorkers(ctx: Context, ids: readonly string[]) {
  const workers: Worker[] = [];
  const unreadable: string[] = [];
  for (const part of await isolatingFailures(ids, (some) => readWorkers(ctx.table, some))) {
    if (part.ok) {
      workers.push(...part.result);
    } else {
      if (!(part.error instanceof TaskberthError)) throw part.error;
      ctx.fault("Could not read a worker", part.error);
      unreadable.push(...part.items);
    }
  }
  return { workers, unreadable };
}
