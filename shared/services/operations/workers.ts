import { isoTime } from "../../protocol/clock.ts";
import { TaskberthError } from "../../protocol/errors.ts";
import type { WorkerDescription } from "../../protocol/queues.ts";
import type { Page } from "../../protocol/tasks.ts";
import { quote } from "../../protocol/text.ts";
import { validate } from "../../protocol/validate.ts";
import { workerId } from "../../protocol/workers.ts";
import { statusOf, type Worker } from "../../rules/worker.ts";
import { listWorkerIds, readWorker, readWorkers, setCordon } from "../../store/workers.ts";
import type { Context } from "../context.ts";
import { runEffects } from "../effects/dispatcher.ts";
import { findWorkFor, reviewQueuesOf } from "../writes/effect.ts";

const PAGE_SIZE = 40;

export function describeWorker(worker: Worker, now: number): WorkerDescription {
  const { id, node = null, queues, activities, concurrency } = worker;
  const times = { registeredAt: isoTime(worker.registeredAt), lastSeenAt: isoTime(worker.seenAt) };
  const status = statusOf(worker, now);
  return { id, node, queues, activities, concurrency, slotsInUse: worker.slots.length, status, ...times };
}

export async function listWorkers(ctx: Context, namespace: string, cursor?: string): Promise<Page<WorkerDescription>> {
  const after = validate(workerId.optional(), cursor, "cursor");
  const ids = await listWorkerIds(ctx.table, namespace, { after, limit: PAGE_SIZE });
  const workers = (await readWorkers(ctx.table, ids)).filter(({ state }) => state !== "closed");
  return { items: workers.map((worker) => describeWorker(worker, ctx.now())), cursor: ids[PAGE_SIZE - 1] };
}

/** A cordoned worker finishes what it has, and is given nothing new. */
export async function cordonWorker(ctx: Context, namespace: string, id: string, cordoned: boolean): Promise<void> {
  const known = (await readWorker(ctx.table, id))?.namespace === namespace;
  const worker = known ? await setCordon(ctx.table, id, cordoned) : undefined;
  if (!worker) {
    throw new TaskberthError("NOT_FOUND", `There is no worker ${quote(id)} in namespace ${quote(namespace)}.`);
  }
  await runEffects(ctx, [...(cordoned ? [] : [findWorkFor(worker)]), ...reviewQueuesOf(worker)]);
}
