import type { Context } from "../context.ts";
import type { Effect } from "../effects/effect.ts";
import type { ChangeOptions } from "../table/table.ts";
import type { AddressRef, QueueRef } from "../tasks/address.rules.ts";
import { requirementId } from "../tasks/address.rules.ts";
import { type Address, isOpen, isSelective, open, type Reach } from "./address.rules.ts";
import type { Control, QueueSettings } from "./queue.rules.ts";
import {
  ADDRESS,
  addressKey,
  addToOpenList,
  CONTROL,
  controlKey,
  removeFromOpenList,
  scopeOf,
} from "./queues.store.ts";

/** Changes what operators have set on a queue. */
export async function changeControl(
  ctx: Context,
  { namespace, queue }: QueueRef,
  decide: (control: Control) => Control | undefined,
  options?: ChangeOptions<Control>,
): Promise<void> {
  const fresh = { namespace, queue, partitions: 0, pausedMs: 0 };
  await ctx.table.change(CONTROL, controlKey(fresh), (control = fresh) => decide(control), options);
}

/** Makes a queue, and all its partitions, known to listings. It writes only the first time, or once it was forgotten. */
export async function registerQueue(ctx: Context, queue: QueueSettings): Promise<void> {
  const { partitions } = queue.config;
  const isKnown = (control: Control) => control.partitions >= partitions && !control.forgotten;
  if (isKnown(queue.control)) return;
  const widen = (control: Control) =>
    isKnown(control)
      ? undefined
      : { ...control, partitions: Math.max(control.partitions, partitions), forgotten: undefined };
  // A queue that has never been registered nearly always has no item yet.
  await changeControl(ctx, queue, widen, queue.control.partitions === 0 ? { known: { stored: undefined } } : {});
}

/** The lanes and partitions in which an address is about to have pointers. */
export interface Opening extends Reach {
  address: AddressRef;
}

/** Enters an open address in its queue's list, if it has a requirement. Passes find such addresses only there. */
export async function listAsOpen(ctx: Context, address: AddressRef): Promise<void> {
  const id = requirementId(address);
  if (id !== undefined) await addToOpenList(ctx.table, address, id);
}

/** Takes an idle address off that list, and then looks at it: whoever has just opened it may have found it still listed. */
export async function unlistAsOpen(ctx: Context, address: AddressRef): Promise<Effect[]> {
  const id = requirementId(address);
  if (id === undefined) return [];
  await removeFromOpenList(ctx.table, address, id);
  const current = await ctx.table.get(ADDRESS, addressKey(address));
  if (!current || !isOpen(current.doc)) return [];
  await listAsOpen(ctx, address);
  return [{ type: "findWorkers", scope: scopeOf(address) }];
}

/**
 * Makes sure that an address is open. The one writer that finds it absent or idle has to find workers for it. If it was
 * open already, every worker that gets room is bound to look there, and nothing more is needed.
 */
export async function openAddress(
  ctx: Context,
  { address, ...reach }: Opening,
  options?: ChangeOptions<Address>,
): Promise<Effect[]> {
  const decide = (current?: Address) => open(current, address, { ...reach, now: ctx.now() });
  const { stored, changed, before } = await ctx.table.change(ADDRESS, addressKey(address), decide, options);
  const scope = scopeOf(address);
  const findWorkers: Effect = { type: "findWorkers", scope };
  if (changed && !(before && isOpen(before))) {
    await listAsOpen(ctx, address);
    return [findWorkers, { type: "reviewAddresses", scope }];
  }
  // Selective tasks can wait beside free slots, and queries pass what holds the rest, so "open" proves nothing then.
  return reach.lanes.includes("query") || (stored && isSelective(stored.doc)) ? [findWorkers] : [];
}
