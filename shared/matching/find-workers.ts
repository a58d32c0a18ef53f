import type { Context } from "../context.ts";
import { type Effect, type EffectOf, findWorkFor, withdrawing } from "../effects/effect.ts";
import { inParallel, together } from "../parallel.ts";
import { groupBy } from "../protocol/collections.ts";
import { MOST_AVOIDED } from "../tasks/task.rules.ts";
import { type Kind, offering } from "../workers/kinds.rules.ts";
import { readKinds } from "../workers/search.ts";
import { findVacant } from "../workers/vacancies.ts";
import { isSpokenFor, type Worker } from "../workers/worker.rules.ts";
import { type Address, startableLanes } from "./address.rules.ts";
import { capacityOf, obstacleTo, restraintsOf } from "./admission.rules.ts";
import { type QueueView, readScopes, scopeOf } from "./queues.store.ts";

type Request = EffectOf<"findWorkers">;

/** How many vacancies are read for an address at first. */
export const FEWEST_VACANCIES = 4;

/** Whether a worker would take any of an address's tasks, leaving aside those that have failed on it. */
function admitsAll(worker: Worker, address: Address, view: QueueView, now: number): boolean {
  const capacity = capacityOf(worker, now);
  return startableLanes(address, view).every((lane) => !obstacleTo({ ...address, lane }, restraintsOf(view), capacity));
}

/** Addresses that differ only in labels, and whose labels pick the same kinds, would find the same workers. */
function searchOf(address: Address, kinds: readonly Kind[]): string {
  const { activity, node, needs, lanes, hasRetries, earmarked } = address;
  const kindIds = offering(kinds, address).map(({ id }) => id);
  return JSON.stringify([activity, node, needs, lanes, hasRetries, earmarked, kindIds]);
}

/** Finds workers with room for the parked tasks of some addresses of one queue, and has those workers find work. */
export async function findWorkers(ctx: Context, [first, ...others]: [Request, ...Request[]]): Promise<Effect[]> {
  const [{ view, addresses }, kinds] = await together(
    readScopes(ctx.table, ctx.config, [first.scope, ...others.map(({ scope }) => scope)]),
    readKinds(ctx, first.scope),
  );
  const isHeld = (worker: Worker) => isSpokenFor(worker, view.queue, ctx.now());
  const count = Math.max(FEWEST_VACANCIES, ...[first, ...others].map((request) => request.count ?? 0));
  const startable = addresses.map(({ doc }) => doc).filter((address) => startableLanes(address, view).length > 0);
  const searches = groupBy(startable, (address) => searchOf(address, kinds));
  const found = await inParallel(searches, async (alike) => {
    const [address] = alike;
    const usable = (worker: Worker) => !isHeld(worker) && admitsAll(worker, address, view, ctx.now());
    const least = address.hasRetries ? MOST_AVOIDED + 1 : 1;
    const vacant = await findVacant(ctx, kinds, address, { count, usable, least });
    const ranOutOfTime = vacant.more && !vacant.workers.some(usable);
    if (ranOutOfTime) for (const one of alike) ctx.wakeups.findWorkers(scopeOf(one));
    // A few of the others go to the pass too: it may earmark one, try one, or find that there is no better.
    const isWanted = (worker: Worker) => usable(worker) || isHeld(worker) || worker.earmark !== undefined;
    const others = vacant.workers.filter((worker) => !isWanted(worker)).slice(0, count);
    return { ...vacant, workers: [...vacant.workers.filter(isWanted), ...others] };
  });

  const withRoom = found.flatMap(({ workers }) => workers);
  const vacant = groupBy(withRoom, ({ id }) => id).map(([worker]) => worker);
  const workers = vacant.filter((worker) => !isHeld(worker));
  const moreVacancies = found.some(({ more }) => more);
  const search: Effect = { type: "findWork", queue: view, workers, listed: true, moreVacancies, view };
  const outdated = found.flatMap((result) => result.outdated);
  return [
    ...withdrawing(outdated),
    ...vacant.filter(isHeld).map((worker) => findWorkFor(worker, { listed: true })),
    ...(workers.length > 0 ? [search] : []),
  ];
}
