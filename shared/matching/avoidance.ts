// For a while, a retry avoids the workers that it has failed on. Every task avoids one that is quarantined. Neither holds
// where no other worker is live.

import type { Context } from "../context.ts";
import { isQuarantined } from "../features/quarantine/conduct.rules.ts";
import { inParallel } from "../parallel.ts";
import { groupBy } from "../protocol/collections.ts";
import { serves } from "../protocol/offers.ts";
import type { AddressRef } from "../tasks/address.rules.ts";
import { addressId } from "../tasks/address.rules.ts";
import { findAlternatives } from "../workers/search.ts";
import type { Alternatives, Worker } from "../workers/worker.rules.ts";
import { avoidance } from "./admission.rules.ts";
import type { Pointer } from "./backlog.store.ts";
import { type LaneHead, readOn } from "./lanes.ts";

/** The other workers of an address, if any of these workers is avoided there. While nothing fails, nothing is read. */
export async function alternativesTo(
  ctx: Context,
  address: AddressRef,
  workers: readonly Worker[],
  avoidLists: readonly (readonly string[])[],
): Promise<Alternatives | undefined> {
  const compatible = workers.filter((worker) => serves(worker, address));
  const relevant = avoidLists.filter((ids) => compatible.some(({ id }) => ids.includes(id)));
  if (relevant.length === 0 && !compatible.some(({ conduct }) => isQuarantined(conduct, address))) return undefined;
  return findAlternatives(ctx, address, Math.max(0, ...relevant.map(({ length }) => length)));
}

/** Reads on until each worker could take as many of the head's pointers as it first had. One pass then serves them all. */
async function readPastAvoiders(ctx: Context, first: LaneHead, takers: readonly Worker[], alternatives?: Alternatives) {
  const compatible = takers.filter((worker) => serves(worker, first.address));
  const takeableBy = ({ id }: Worker, pointers: readonly Pointer[]) =>
    pointers.filter(({ avoid }) => !avoidance(avoid, alternatives).avoid.includes(id)).length;
  const isShort = ({ pointers, more }: LaneHead) =>
    more && ctx.hasTime() && compatible.some((worker) => takeableBy(worker, pointers) < first.pointers.length - 1);
  let head = first;
  while (isShort(head)) head = await readOn(ctx, head, 4 * head.pointers.length);
  return head;
}

/** Readies the heads of a pass for workers that some tasks avoid. Gives the alternatives by address. */
export async function allowForAvoidance(ctx: Context, firstHeads: readonly LaneHead[], takers: readonly Worker[]) {
  const addresses = groupBy(firstHeads, ({ address }) => addressId(address));
  const entries = await inParallel(addresses, async (lanes) => {
    const avoidLists = lanes.flatMap(({ pointers }) => pointers.map(({ avoid = [] }) => avoid));
    return [lanes[0].address, await alternativesTo(ctx, lanes[0].address, takers, avoidLists)] as const;
  });
  const alternatives = new Map(entries);
  const heads = await inParallel(firstHeads, (head) =>
    readPastAvoiders(ctx, head, takers, alternatives.get(head.address)),
  );
  return { heads, alternatives };
}
