// Each requirement has an address of its own, so that tasks which nobody can serve hide no others. A queue's view has
// only the ids of those that are open, and a pass reads a few of them, so that no work grows with their number.
import { present, rotated } from "../../protocol/collections.ts";
import { hasUnitsFor } from "../../protocol/offers.ts";
import type { AddressRef } from "../../rules/census.ts";
import { requirementId } from "../../rules/census.ts";
import { queueId } from "../../rules/queue.ts";
import { hasOffer } from "../../rules/requirements.ts";
import { freeUnits } from "../../rules/units.ts";
import { type Profile, serves, type Worker } from "../../rules/worker.ts";
import { type QueueView, readRequirements, withAddresses } from "../../store/queues.ts";
import type { Context } from "../context.ts";

/** A pass compares the heads of this many requirements' backlogs. Where its workers could serve more, they take turns. */
const MOST_COMPARED = 8;
/** It also looks at this many whose tasks do not fit yet, which may then earmark a worker. */
const MOST_TOO_LARGE = 2;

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

function inTurn(ctx: Context, view: QueueView, addresses: readonly AddressRef[]): AddressRef[] {
  if (addresses.length === 0) return [];
  return rotated(addresses, ctx.memory.nextTurn(`requirements ${queueId(view)}`, ctx.random, MOST_COMPARED - 1));
}

const idsOf = (addresses: readonly AddressRef[]) => addresses.map(requirementId).filter(present);

/** The view with some of these addresses. */
export async function withSomeOf(ctx: Context, view: QueueView, addresses: readonly AddressRef[]): Promise<QueueView> {
  const ids = idsOf(inTurn(ctx, view, addresses).slice(0, MOST_COMPARED));
  return withAddresses(view, await readRequirements(ctx.table, view, ids));
}

/** The view with the addresses that a pass for these workers compares. `leftOut` says that others could start too. */
export async function withRequirementsFor(ctx: Context, view: QueueView, takers: readonly Worker[]) {
  const served = inTurn(ctx, view, await openRequirementsFor(ctx, view, takers));
  const free = new Map(takers.map((worker) => [worker, freeUnits(worker)]));
  const fits = (address: AddressRef) =>
    takers.some((worker) => serves(worker, address) && hasUnitsFor(free.get(worker), address.needs));
  const fitting = served.filter(fits);
  const tooLarge = served.filter((address) => !fits(address));
  const earmarked = takers.flatMap(({ earmark }) => (earmark?.queue === view.queue ? [earmark.requirement] : []));
  const chosen = idsOf([...fitting.slice(0, MOST_COMPARED), ...tooLarge.slice(0, MOST_TOO_LARGE)]);
  const addresses = await readRequirements(ctx.table, view, [...earmarked, ...chosen]);
  return { view: withAddresses(view, addresses), leftOut: fitting.length > MOST_COMPARED };
}
