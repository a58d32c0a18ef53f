import type { Context } from "../../context.ts";
import { LOST } from "../../table/table.ts";
import type { Worker } from "../../workers/worker.rules.ts";
import { readWorker, saveConduct } from "../../workers/worker.store.ts";
import type { Conduct } from "./conduct.rules.ts";

/**
 * Decides on a worker's conduct and writes it, until the write holds. `decide` gives the same conduct to leave it alone.
 * Gives the worker with its conduct as it then is, or undefined where it has gone.
 */
export function changeConduct(
  ctx: Context,
  known: Worker,
  decide: (conduct: Conduct) => Conduct,
): Promise<Worker | undefined> {
  return ctx.table.untilHeld(`Worker ${known.id}`, async (losses) => {
    const worker = losses === 0 ? known : await readWorker(ctx.table, known.id);
    if (!worker) return undefined;
    const conduct = decide(worker.conduct);
    const hasHeld = conduct === worker.conduct || (await saveConduct(ctx.table, worker, conduct));
    return hasHeld ? { ...worker, conduct } : LOST;
  });
}
