import type { Context } from "../context.ts";
import type { Cleanup } from "../protocol/cleanup.ts";
import { present } from "../protocol/collections.ts";
import { type ErrorData, reviveError } from "../protocol/errors.ts";
import { nearest, quote } from "../protocol/text.ts";
import type { AddressRef } from "../tasks/address.rules.ts";
import { errorData } from "../tasks/endings.rules.ts";
import { explainNow } from "./explain.ts";
import { type Diagnosis, describeAddress, isUndeclared, nearestDeclared } from "./reasons.rules.ts";

/** Where the namespace declares no queue, the caller has probably meant another, which a confined one must not hear of. */
function suggestQueue({ config, isConfined }: Context, address: AddressRef): { hint: string; nearestQueue?: string } {
  const neighbour = nearestDeclared(config, address);
  if (neighbour) return { hint: `The nearest declared queue is ${quote(neighbour)}.`, nearestQueue: neighbour };
  if (isConfined) return { hint: "Its namespace declares no queue." };

  const names = config.queues.map(({ name }) => name);
  const nearestQueue = nearest(address.queue, names);
  const home = config.queues.find(({ name }) => name === nearestQueue)?.namespace;
  return { hint: `The nearest declared queue is ${quote(nearestQueue)}, in namespace ${quote(home)}.`, nearestQueue };
}

/** The refusal that new work gets where queues are declared, its own is not, and no live worker serves its address. */
export async function undeclaredRefusal(
  ctx: Context,
  address: AddressRef,
): Promise<{ error: ErrorData; diagnosis: Diagnosis } | undefined> {
  if (!isUndeclared(ctx.config, address)) return undefined;
  const { census } = await explainNow(ctx, address);
  if (census.compatibleWorkers > 0) return undefined;

  const { hint, nearestQueue } = suggestQueue(ctx, address);
  const message = `Cannot accept ${describeAddress(address)}: the queue is not declared, and no live worker serves it. ${hint}`;
  const diagnosis = { reason: "NO_QUEUE_DECLARATION", census, nearestQueue: nearestDeclared(ctx.config, address) };
  const details = { ...diagnosis, nearestQueue, clock: null, waitedMs: 0 };
  return { error: errorData("WORKER_UNAVAILABLE", message, details), diagnosis };
}

/** The address of a job's cleanup, where that names a queue of its own. */
export function cleanupAddress(job: { namespace: string; cleanup?: Omit<Cleanup, "input"> }): AddressRef | undefined {
  const { namespace, cleanup } = job;
  return cleanup?.queue === undefined ? undefined : { namespace, queue: cleanup.queue, activity: cleanup.activity };
}

/** Throws that refusal for a schedule or a sequence, whose tasks are accepted work from then on. */
export async function requireDeclared(ctx: Context, job: AddressRef & { cleanup?: Cleanup }): Promise<void> {
  const { namespace, queue, activity, node } = job;
  for (const address of [{ namespace, queue, activity, node }, cleanupAddress(job)].filter(present)) {
    const refusal = await undeclaredRefusal(ctx, address);
    if (refusal) throw reviveError(refusal.error);
  }
}
