import type { Context } from "../context.ts";
import { type ErrorData, reviveError } from "../protocol/errors.ts";
import { quote } from "../protocol/text.ts";
import type { AddressRef } from "../tasks/address.rules.ts";
import { errorData } from "../tasks/endings.rules.ts";
import { explainNow } from "./explain.ts";
import { type Diagnosis, describeAddress, nearestDeclared } from "./reasons.rules.ts";

/** The refusal that new work gets where queues are declared, its own is not, and no live worker serves its address. */
export async function undeclaredRefusal(
  ctx: Context,
  address: AddressRef,
): Promise<{ error: ErrorData; diagnosis: Diagnosis } | undefined> {
  const nearest = nearestDeclared(ctx.config, address);
  if (!nearest) return undefined;
  const { census } = await explainNow(ctx, address);
  if (census.compatibleWorkers > 0) return undefined;

  const elsewhere = nearest.namespace === address.namespace ? "" : `, in namespace ${quote(nearest.namespace)}`;
  const message =
    `Cannot accept ${describeAddress(address)}: the queue is not declared, and no live worker serves it. ` +
    `The nearest declared queue is ${quote(nearest.queue)}${elsewhere}.`;
  const diagnosis = { reason: "NO_QUEUE_DECLARATION", census, nearestQueue: nearest.queue };
  return { error: errorData("WORKER_UNAVAILABLE", message, { ...diagnosis, clock: null, waitedMs: 0 }), diagnosis };
}

/** Throws that refusal for a schedule or a sequence, whose tasks are accepted work from then on. */
export async function requireDeclared(ctx: Context, { namespace, queue, activity, node }: AddressRef): Promise<void> {
  const refusal = await undeclaredRefusal(ctx, { namespace, queue, activity, node });
  if (refusal) throw reviveError(refusal.error);
}
