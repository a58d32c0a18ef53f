// A task that needs more units than any worker has free would be overtaken by smaller ones for ever, so its address
// earmarks one worker. The address names that worker, which keeps it to one. The worker's own note is what admission
// sees, in all its queues, and it counts only while the address bears it out.

import type { Context } from "../../context.ts";
import { type Address, isOpen, startableLanes } from "../../matching/address.rules.ts";
import type { Plan } from "../../matching/plan.rules.ts";
import { ADDRESS, addressKey, readQueue } from "../../matching/queues.store.ts";
import { inParallel } from "../../parallel.ts";
import { present } from "../../protocol/collections.ts";
import type { AddressRef } from "../../tasks/address.rules.ts";
import { requirementId } from "../../tasks/address.rules.ts";
import { isInGoodStanding, isLive, type Profile, type Worker } from "../../workers/worker.rules.ts";
import { readWorkers, setEarmark } from "../../workers/worker.store.ts";

/** The worker without its earmark, if that has lost its address or its queue is held back. */
export async function withoutStaleEarmark(ctx: Context, worker: Worker): Promise<Worker> {
  const { id, namespace, earmark } = worker;
  if (!earmark) return worker;
  const view = await readQueue(ctx.table, ctx.config, { namespace, queue: earmark.queue }, [], [earmark.requirement]);
  const address = view.addresses.find(({ doc }) => requirementId(doc) === earmark.requirement)?.doc;
  if (address?.earmarked === id && startableLanes(address, view).length > 0) return worker;
  await setEarmark(ctx.table, worker, undefined);
  return { ...worker, earmark: undefined };
}

/** Those of the addresses that need units, and have no worker that is being kept for them. */
export async function withoutWorkerKept(ctx: Context, addresses: readonly Address[]): Promise<Address[]> {
  const needy = addresses.filter(({ needs }) => needs);
  const named = await readWorkers(ctx.table, needy.map(({ earmarked }) => earmarked).filter(present));
  const isKeptFor = (address: Address, worker: Worker) =>
    worker.earmark?.requirement === requirementId(address) &&
    isLive(worker, ctx.now()) &&
    isInGoodStanding(worker, address);
  return needy.filter((address) => !named.some((worker) => isKeptFor(address, worker)));
}

/** Has an address name another worker, or none, if it still names the one that was seen. */
async function rename(ctx: Context, ref: AddressRef, seen: string | undefined, earmarked: string | undefined) {
  const decide = (address?: Address) =>
    address && isOpen(address) && address.earmarked === seen ? { ...address, earmarked } : undefined;
  return (await ctx.table.change(ADDRESS, addressKey(ref), decide)).changed;
}

/** Lifts the earmarks whose tasks have started on their workers or avoid them, and sets those that a plan has made. */
export async function updateEarmarks(
  ctx: Context,
  takers: readonly Worker[],
  started: readonly { worker: Profile; pointer: { address: AddressRef } }[],
  { earmarks, released }: Plan<unknown>,
): Promise<void> {
  const ended = [...started.map(({ worker, pointer }) => ({ worker, address: pointer.address })), ...released];
  await inParallel(takers, async (taker) => {
    const isOwn = ({ worker }: { worker: Profile }) => worker.id === taker.id;
    const lifted =
      taker.earmark && ended.filter(isOwn).find(({ address }) => requirementId(address) === taker.earmark?.requirement);
    if (lifted) await rename(ctx, lifted.address, taker.id, undefined);
    const wanted = earmarks.find(isOwn);
    const isNamed = wanted && (await rename(ctx, wanted.address, wanted.address.earmarked, taker.id));
    if (isNamed || lifted) await setEarmark(ctx.table, taker, isNamed ? wanted.earmark : undefined);
  });
}
