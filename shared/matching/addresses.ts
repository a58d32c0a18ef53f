import type { Context } from "../context.ts";
import { measureBacklog } from "../diagnosis/backlog-size.ts";
import { explainNow } from "../diagnosis/explain.ts";
import type { Effect, WithEffects } from "../effects/effect.ts";
import { changeItem } from "../table/outbox.ts";
import type { Stored } from "../table/table.ts";
import { requirementId } from "../tasks/address.rules.ts";
import { type Address, idle, isOpen, nextCheck, retiresAt } from "./address.rules.ts";
import { hasWaiting } from "./lanes.ts";
import type { QueueSettings } from "./queue.rules.ts";
import { ADDRESS, type QueueView } from "./queues.store.ts";
import { openAddress, unlistAsOpen } from "./queues.ts";

/**
 * Marks an address that was found empty as idle, and then looks at its backlog once more. A parker that saw the address
 * open has left the matching to others, so if that look finds a task, the address is opened again.
 */
export async function closeAddress(ctx: Context, queue: QueueSettings, stored: Stored<Address>): Promise<Effect[]> {
  const wasAnnounced = stored.doc.announced !== undefined;
  const census = wasAnnounced ? (await explainNow(ctx, stored.doc, queue)).census : undefined;
  const close = (address?: Address) => {
    const isAsRead = address && isOpen(address) && (wasAnnounced || address.announced === undefined);
    return isAsRead ? idle(address, queue, ctx.now(), census) : undefined;
  };
  const closed = await changeItem(ctx, ADDRESS, stored.key, close, { known: { stored } });
  // An incident has been announced meanwhile, and the event that ends it needs a census.
  if (!wasAnnounced && closed.stored?.doc.announced !== undefined) return closeAddress(ctx, queue, closed.stored);

  const { earmarked, hasRetries, hasAffinity } = closed.before ?? {};
  if (earmarked !== undefined) ctx.wakeups.findWork(queue, [earmarked]);

  const address = closed.stored?.doc;
  if (!address || !(await hasWaiting(ctx, address)))
    return [...closed.effects, ...(await unlistAsOpen(ctx, stored.doc))];
  const reopened = await openAddress(ctx, {
    address,
    lanes: address.lanes,
    partitions: address.partitions,
    hasRetries,
    hasAffinity,
  });
  return [...closed.effects, ...reopened];
}

/**
 * Checks an idle address. It is opened again if a parker died after writing its task, and deleted once it has been idle
 * for long enough, unless it still owes events or has pointers whose tasks are on their way. `done` is false where the
 * address has to be read and checked again.
 */
export async function checkIdleAddress(
  ctx: Context,
  queue: QueueView,
  stored: Stored<Address>,
): Promise<WithEffects<{ done: boolean }>> {
  const address = stored.doc;
  const id = requirementId(address);
  const isUnlistingUnfinished = id !== undefined && (queue.openRequirements.includes(id) || queue.hasEmptyOpenList);
  if (isUnlistingUnfinished) return { done: false, effects: await unlistAsOpen(ctx, address) };
  const measure = () => measureBacklog(ctx, address, { exact: 1, sample: 1 });
  let left = await measure();
  if (left) {
    const opening = {
      address,
      lanes: address.lanes,
      partitions: address.partitions,
      hasRetries: left.oldest.avoid !== undefined,
      hasAffinity: left.oldest.wish !== undefined,
    };
    if (await hasWaiting(ctx, address)) return { done: false, effects: await openAddress(ctx, opening) };
    left = await measure();
  }
  if (!address.outbox && !left && ctx.now() >= retiresAt(address)) {
    return { done: await ctx.table.remove(stored), effects: [] };
  }
  // A parker may have died before it recorded its pointer's lane, and only recorded lanes are ever cleared.
  const lanes = left ? [...new Set([...address.lanes, left.oldest.place.lane])] : address.lanes;
  const checkAt = nextCheck(address, queue.config, ctx.now(), 1);
  const saved = await ctx.table.put(ADDRESS, stored.key, { ...address, lanes, checkAt }, stored);
  return { done: saved !== undefined, effects: [] };
}
