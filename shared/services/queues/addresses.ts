import { inParallel } from "../../parallel.ts";
import { type Address, idle, isOpen, open } from "../../rules/address.ts";
import type { Lane } from "../../rules/backlog.ts";
import type { AddressRef } from "../../rules/census.ts";
import type { QueueSettings } from "../../rules/queue.ts";
import { ADDRESS, addressKey } from "../../store/queues.ts";
import type { Stored } from "../../store/table.ts";
import type { Context } from "../context.ts";
import { raise } from "../events.ts";
import { hasWaiting } from "../matching/fronts.ts";
import { censusOf, observe } from "../workers/census.ts";

/** `opened` is true for the one writer that found the address absent or idle, and must now see to a pass. */
export async function openAddress(ctx: Context, ref: AddressRef, lanes: Lane[], partitions: number) {
  let opened = false;
  const stored = await ctx.table.change(ADDRESS, addressKey(ref), (current) => {
    opened = !current || !isOpen(current);
    return open(current, ref, { lanes, partitions, now: ctx.now() });
  });
  return { opened, lanes: stored?.doc.lanes ?? lanes };
}

/** Stores and publishes the events that an address's transitions owe, and then forgets them. */
export async function flushOutbox(ctx: Context, stored: Stored<Address> | undefined): Promise<void> {
  const owed = stored?.doc.outbox ?? [];
  if (!stored || owed.length === 0) return;
  await inParallel(owed, (event) => raise(ctx, event), 1);
  const rest = (address: Address) => address.outbox.filter(({ id }) => !owed.some((event) => event.id === id));
  await ctx.table.change(ADDRESS, stored.key, (address) => address && { ...address, outbox: rest(address) }, {
    stored,
  });
}

/**
 * Marks an address that was found empty as idle, and then looks again, since a parker that saw it open has left the
 * matching to others. True where that look found a task, and the address is open again.
 */
export async function closeAddress(ctx: Context, queue: QueueSettings, stored: Stored<Address>): Promise<boolean> {
  const { announced } = stored.doc;
  const census = announced && !queue.paused ? await censusOf(ctx, stored.doc, await observe(ctx, queue)) : undefined;
  const served = census && census.compatibleWorkers > 0 ? census : undefined;
  const close = (address?: Address) =>
    address && isOpen(address) ? idle(address, queue.config, ctx.now(), served) : undefined;
  const closed = await ctx.table.change(ADDRESS, stored.key, close, { stored });
  if (!closed) return false;

  const refilled = await hasWaiting(ctx, closed.doc);
  if (refilled) await openAddress(ctx, closed.doc, closed.doc.lanes, closed.doc.partitions);
  await ctx.attempt("raise an address's events", () => flushOutbox(ctx, closed));
  return refilled;
}
