import { declaredQueue } from "../../protocol/config.ts";
import { type ErrorData, reviveError } from "../../protocol/errors.ts";
import { nearest, quote } from "../../protocol/text.ts";
import { type AddressRef, describeAddress } from "../../rules/census.ts";
import { errorData } from "../../rules/endings.ts";
import { readQueue } from "../../store/queues.ts";
import type { Context } from "../context.ts";
import { announceRefusal } from "../queues/waits.ts";
import { missOf } from "../workers/census.ts";

/**
 * The refusal that new work for an address gets where queues are declared, its own is not, and no live worker serves
 * it; otherwise undefined. `announce` raises DispatchRefused.
 */
export async function undeclared(ctx: Context, address: AddressRef) {
  const { queues } = ctx.config;
  if (queues.length === 0 || declaredQueue(ctx.config, address.namespace, address.queue)) return undefined;
  const view = await readQueue(ctx.table, ctx.config, address);
  const { census } = await missOf(ctx, view, address);
  if (census.compatibleWorkers > 0) return undefined;

  const neighbours = queues.filter(({ namespace }) => namespace === address.namespace);
  const candidates = neighbours.length > 0 ? neighbours : queues;
  const nearestQueue = nearest(
    address.queue,
    candidates.map(({ name }) => name),
  );
  const home = candidates.find(({ name }) => name === nearestQueue)?.namespace;
  const message =
    `Cannot accept ${describeAddress(address)}: the queue is not declared, and no live worker serves it. ` +
    `The nearest declared queue is ${quote(nearestQueue)}${neighbours.length > 0 ? "" : `, in namespace ${quote(home)}`}.`;
  const reason = "NO_QUEUE_DECLARATION";
  const details = { reason, clock: null, waitedMs: 0, census, nearestQueue };
  const error: ErrorData = errorData("WORKER_UNAVAILABLE", message, details);
  return { error, announce: () => announceRefusal(ctx, view, address, { reason, census }) };
}

/** Throws that refusal for a schedule or a sequence, whose tasks are accepted work from then on. */
export async function requireDeclared(ctx: Context, { namespace, queue, activity, node }: AddressRef): Promise<void> {
  const refusal = await undeclared(ctx, { namespace, queue, activity, node });
  if (refusal) throw reviveError(refusal.error);
}
