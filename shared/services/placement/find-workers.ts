import { inParallel, together } from "../../parallel.ts";
import { groupBy } from "../../protocol/collections.ts";
import { type Address, startableLanes } from "../../rules/address.ts";
import type { Worker } from "../../rules/worker.ts";
import { readScopes, scopeOf } from "../../store/queues.ts";
import { inPool } from "../../store/rosters.ts";
import type { Context } from "../context.ts";
import { type Effect, type EffectOf, findWorkFor, withdrawing } from "../writes/effect.ts";
import { readKinds } from "../writes/rosters.ts";
import { findVacant } from "./vacancies.ts";

type Request = EffectOf<"findWorkers">;

/** How many vacancies are read for an address at first. */
export const FEWEST_VACANCIES = 4;

const refusesSuspects = ({ slots }: Worker, { lanes }: Address) =>
  lanes.includes("suspect") && slots.some(({ suspect }) => suspect);

/** Finds workers with room for the parked tasks of some addresses of one queue, and has those workers find work. */
export async function findWorkers(ctx: Context, [first, ...others]: [Request, ...Request[]]): Promise<Effect[]> {
  const [{ view, addresses }, kinds] = await together(
    readScopes(ctx.table, ctx.config, [first.scope, ...others.map(({ scope }) => scope)]),
    readKinds(ctx, first.scope),
  );
  // Slots that are held for parked work may be meant for a queue that their worker ranks higher.
  const isSpokenFor = (worker: Worker) => worker.heldUntil > ctx.now() && worker.queues[0] !== view.queue;
  const count = Math.max(FEWEST_VACANCIES, ...[first, ...others].map((request) => request.count ?? 0));
  const startable = addresses.map(({ doc }) => doc).filter((address) => startableLanes(address, view).length > 0);
  const found = await inParallel(startable, async (address) => {
    const usable = (worker: Worker) => !isSpokenFor(worker) && !refusesSuspects(worker, address);
    const vacant = await findVacant(ctx, kinds, address, { count, usable });
    const ranOutOfTime = vacant.more && !vacant.workers.some(usable);
    if (ranOutOfTime) ctx.wakeups.findWorkers(scopeOf(address));
    return vacant;
  });

  const withRoom = found.flatMap(({ workers }) => workers);
  const vacant = groupBy(withRoom, ({ id }) => id).map(([worker]) => worker);
  const workers = vacant.filter((worker) => !isSpokenFor(worker));
  const moreVacancies = found.some(({ more }) => more);
  const search: Effect = { type: "findWork", queue: view, workers, listed: true, moreVacancies, view };
  const outdated = found.flatMap((result) => result.outdated);
  return [
    ...withdrawing(inPool(outdated, view)),
    ...vacant.filter(isSpokenFor).map((worker) => findWorkFor(worker, { listed: true })),
    ...(workers.length > 0 ? [search] : []),
  ];
}
