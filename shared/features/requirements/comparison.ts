// Each requirement has an address of its own, so that tasks which nobody can serve hide no others. A queue's view has
// only the ids of those that are open, and a pass reads a few of them, so that no work grows with their number.

import type { Context } from "../../context.ts";
import { capacityOf, obstacleToAll, restraintsOf } from "../../matching/admission.rules.ts";
import { type QueueView, readRequirements, withAddresses } from "../../matching/queues.store.ts";
import { present, rotated, sumOf } from "../../protocol/collections.ts";
import { serves } from "../../protocol/offers.ts";
import type { AddressRef } from "../../tasks/address.rules.ts";
import { queueId, requirementId } from "../../tasks/address.rules.ts";
import { hasOffer } from "../../tasks/requirement.rules.ts";
import type { Profile, Worker } from "../../workers/worker.rules.ts";

/** A pass compares the heads of all the requirements that its workers meet, if there are no more than this. */
export const MOST_COMPARED = 8;
/** Otherwise they take turns. Of those whose tasks could start, a pass has one for each free slot, within these bounds. */
const STARTABLE_IN_TURN = { fewest: 3, most: 32 };
/** It also has this many whose tasks could not, and may want an earmark. */
const BLOCKED_IN_TURN = 2;

/** The open addresses with a requirement that some of these workers meet. What an id stands for never changes. */
export async function openRequirementsFor(
  ctx: Context,
  view: QueueView,
  workers: readonly Profile[],
): Promise<AddressRef[]> {
  if (!workers.some(hasOffer)) return [];
  const known = new Map(view.openRequirements.map((id) => [id, ctx.memory.requirements.get(id)]));
  const unknown = view.openRequirements.filter((id) => !known.get(id));
  for (const { doc } of await readRequirements(ctx.table, view, unknown)) {
    const id = requirementId(doc) ?? "";
    known.set(id, doc);
    ctx.memory.requirements.set(id, doc);
  }
  return [...known.values()].filter(present).filter((address) => workers.some((worker) => serves(worker, address)));
}

const idsOf = (addresses: readonly AddressRef[]) => addresses.map(requirementId).filter(present);

/** The first `count` addresses of a rotation that this container keeps, which then moves on by `steps`. */
function inTurn(ctx: Context, name: string, addresses: readonly AddressRef[], count: number, steps = count) {
  return addresses.length === 0 ? [] : rotated(addresses, ctx.memory.nextTurn(name, ctx.random, steps)).slice(0, count);
}

/** The view with those of these addresses that the next pass is likely to compare. */
export async function withSomeOf(ctx: Context, view: QueueView, addresses: readonly AddressRef[]): Promise<QueueView> {
  const areFew = addresses.length <= MOST_COMPARED;
  const chosen = areFew ? addresses : inTurn(ctx, `startable ${queueId(view)}`, addresses, STARTABLE_IN_TURN.fewest, 0);
  return withAddresses(view, await readRequirements(ctx.table, view, idsOf(chosen)));
}

/** The leader last had the best task. It stays in the comparison, so that a higher priority need not wait for its turns. */
function choose(ctx: Context, view: QueueView, served: AddressRef[], takers: readonly Worker[], leader?: string) {
  if (served.length <= MOST_COMPARED) return { chosen: served, leftOut: false };
  const pool = takers.map((worker) => capacityOf(worker, ctx.now()));
  // Only the workers are judged here, and a query passes whatever holds its queue back.
  const couldStart = (address: AddressRef) => !obstacleToAll({ ...address, lane: "query" }, restraintsOf(view), pool);
  const startable = served.filter(couldStart);
  const blocked = served.filter((address) => !couldStart(address));
  const slots = sumOf(pool, ({ room }) => room);
  const count = Math.min(STARTABLE_IN_TURN.most, Math.max(STARTABLE_IN_TURN.fewest, slots));
  const chosen = [
    ...served.filter((address) => requirementId(address) === leader),
    ...inTurn(ctx, `startable ${queueId(view)}`, startable, count),
    ...inTurn(ctx, `blocked ${queueId(view)}`, blocked, BLOCKED_IN_TURN),
  ];
  return { chosen, leftOut: startable.length > count };
}

/** The view with the addresses that a pass for these workers compares. `leftOut` says that others could start too. */
export async function withRequirementsFor(ctx: Context, view: QueueView, takers: readonly Worker[], leader?: string) {
  const { chosen, leftOut } = choose(ctx, view, await openRequirementsFor(ctx, view, takers), takers, leader);
  const earmarked = takers.flatMap(({ earmark }) => (earmark?.queue === view.queue ? [earmark.requirement] : []));
  const addresses = await readRequirements(ctx.table, view, [...earmarked, ...idsOf(chosen)]);
  return { view: withAddresses(view, addresses), leftOut };
}
