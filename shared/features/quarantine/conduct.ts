import type { Context } from "../../context.ts";
import { contended } from "../../table/table.ts";
import type { Worker } from "../../workers/worker.rules.ts";
import { readWorker, saveConduct } from "../../workers/worker.store.ts";
import type { Conduct } from "./conduct.rules.ts";

const ATTEMPTS = 12;

/**
 * Decides on a worker's conduct and writes it, until the write holds. `decide` gives the same conduct to leave it alone.
 * Gives the worker with its conduct as it then is, or undefined where it has gone.
 */
export async function changeConduct(
  ctx: Context,
  known: Worker,
  decide: (conduct: Conduct) => Conduct,
): Promise<Worker | undefined> {
  let worker: Worker | undefined = known;
  for (let attempt = 1; worker; attempt++) {
    const conduct = decide(worker.conduct);
    if (conduct === worker.conduct || (await saveConduct(ctx.table, worker, conduct))) return { ...worker, conduct };
    if (attempt === ATTEMPTS) throw contended(`Worker ${known.id}`);
    await ctx.table.backOff(attempt);
    worker = await readWorker(ctx.table, known.id);
  }
  return undefined;
}
