import type { Context } from "../context.ts";
import { PARALLEL_CALLS } from "../parallel.ts";

/** The calls in series that each wave of addresses, and each wave of tasks, adds to a batch. */
const CALLS_PER_ADDRESS = 8;
const CALLS_PER_TASK = 2;

const waves = (count: number) => Math.ceil(count / PARALLEL_CALLS);

/**
 * How many tasks, from the first, this invocation has time to write at the pace that it has seen. It is never less than
 * one wave, so that a slow table makes slow progress and not none. Each entry names the address of one task.
 */
export function countInTime(ctx: Context, addressIds: readonly string[]): number {
  const addresses = new Set<string>();
  for (const [index, id] of addressIds.entries()) {
    addresses.add(id);
    const calls = waves(addresses.size) * CALLS_PER_ADDRESS + waves(index + 1) * CALLS_PER_TASK;
    if (index >= PARALLEL_CALLS && !ctx.hasTime(calls)) return index;
  }
  return addressIds.length;
}
