import type { Context } from "../context.ts";
import { type Effect, findWorkFor, reviewQueuesOf } from "../effects/effect.ts";
import { inParallel } from "../parallel.ts";
import { groupBy } from "../protocol/collections.ts";
import { planRests, type RestChange } from "./rests.rules.ts";
import type { Worker } from "./worker.rules.ts";
import { saveRest } from "./worker.store.ts";

async function changeRest(ctx: Context, { worker, ...rest }: RestChange): Promise<Effect[]> {
  const changed = await saveRest(ctx.table, worker, rest);
  if (!changed || rest.state === worker.state) return [];
  const isBack = rest.state === "open";
  ctx.log.info(isBack ? "Worker is back from its rest" : "Worker rests, so that ECS can stop it", {
    worker: worker.id,
  });
  return [...(isBack ? [findWorkFor(changed)] : []), ...reviewQueuesOf(changed)];
}

/** Begins and ends the rests of every fleet among these workers. */
export async function arrangeRests(ctx: Context, workers: readonly Worker[]): Promise<Effect[]> {
  const fleets = groupBy(
    workers.filter(({ fleet }) => fleet !== undefined),
    ({ namespace, fleet }) => JSON.stringify([namespace, fleet]),
  );
  const changes = fleets.flatMap((fleet) => planRests(fleet, ctx.now()));
  return (await inParallel(changes, (change) => changeRest(ctx, change))).flat();
}
