// Parks the tasks of a rounded address afresh once its pool has a new kind: see rounding.rules.ts.

import type { Context } from "../../context.ts";
import type { Effect } from "../../effects/effect.ts";
import type { Address } from "../../matching/address.rules.ts";
import { readPointers } from "../../matching/backlog.store.ts";
import { holdsPlace, inspect, removeDead } from "../../matching/lanes.ts";
import { scopeOf } from "../../matching/queues.store.ts";
import { changeTasks } from "../../matching/transitions.ts";
import { inParallel } from "../../parallel.ts";
import { upTo } from "../../protocol/collections.ts";
import { readKinds } from "../../workers/search.ts";
import { isOutgrown } from "./rounding.rules.ts";

const MOVED_AT_ONCE = 128;

/** Those of some addresses of one queue that have been outgrown. Nothing is read unless one of them is rounded. */
export async function outgrownAmong(ctx: Context, addresses: readonly Address[]): Promise<Address[]> {
  const rounded = addresses.filter(({ roundedFor }) => roundedFor);
  const kinds = rounded[0] ? await readKinds(ctx, rounded[0]) : [];
  return rounded.filter((address) => isOutgrown(address, kinds));
}

/** Moves the first tasks of an address, which keep their age. A message has it reviewed again for the next ones. */
async function reparkSome(ctx: Context, address: Address): Promise<Effect[]> {
  const limit = Math.ceil(MOVED_AT_ONCE / address.partitions);
  const pages = await inParallel(upTo(address.partitions), (at) => readPointers(ctx.table, address, at, { limit }));
  const pointers = pages.flat();
  const inspected = await inspect(ctx, pointers);
  await removeDead(ctx, inspected);
  const founds = inspected.map(({ found }) => found);
  const { effects } = await changeTasks(ctx, founds, ({ task }, index) => {
    const pointer = pointers[index];
    return pointer && holdsPlace(task, pointer) ? { ...task, status: { state: "ready", returning: true } } : undefined;
  });
  if (inspected.some(({ state }) => state !== "coming")) ctx.wakeups.findWorkers(scopeOf(address));
  return effects;
}

/** One invocation takes the first of the outgrown addresses, and leaves the others to messages of their own. */
export async function reparkOutgrown(ctx: Context, addresses: readonly Address[]): Promise<Effect[]> {
  const [first, ...others] = await outgrownAmong(ctx, addresses);
  for (const address of others) ctx.wakeups.findWorkers(scopeOf(address));
  return first ? reparkSome(ctx, first) : [];
}
