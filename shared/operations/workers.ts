import type { Context } from "../context.ts";
import { runEffects } from "../effects/dispatcher.ts";
import { type Effect, findWorkFor, reviewQueuesOf } from "../effects/effect.ts";
import { quarantinesIn } from "../features/quarantine/conduct.rules.ts";
import { restore } from "../features/quarantine/quarantine.ts";
import { unitsInUse } from "../features/requirements/units.rules.ts";
import { isoTime } from "../protocol/clock.ts";
import { TaskberthError } from "../protocol/errors.ts";
import type { FailingStreak, Quarantine, WorkerDescription } from "../protocol/queues.ts";
import type { Page } from "../protocol/tasks.ts";
import { quote } from "../protocol/text.ts";
import { validate } from "../protocol/validate.ts";
import { workerId } from "../protocol/workers.ts";
import { knowsPacked, ownLabels, statusOf, type Worker } from "../workers/worker.rules.ts";
import { listWorkerIds, readWorker, readWorkers, setCordon } from "../workers/worker.store.ts";

const PAGE_SIZE = 40;

export function describeQuarantines({ conduct }: Worker): Quarantine[] | undefined {
  const all = quarantinesIn(conduct).map(({ queue, activity, since, summary, trialAt }) => ({
    queue,
    activity,
    since: isoTime(since),
    summary,
    nextTrialAt: isoTime(trialAt),
  }));
  return all.length > 0 ? all : undefined;
}

function describeStreaks({ conduct }: Worker): FailingStreak[] | undefined {
  const all = conduct.flatMap(({ queue, activity, streak }) => {
    if (!streak || streak.quarantine) return [];
    return [{ queue, activity, tasks: streak.failures, lastAt: isoTime(streak.lastAt), message: streak.message }];
  });
  return all.length > 0 ? all : undefined;
}

export function describeWorker(worker: Worker, now: number): WorkerDescription {
  const { id, node = null, queues, activities, concurrency, resources, warmKeys } = worker;
  const conduct = { quarantined: describeQuarantines(worker), failing: describeStreaks(worker) };
  const payloads = knowsPacked(worker) ? {} : { plainPayloadsOnly: true };
  const offer = { labels: ownLabels(worker), resources, resourcesInUse: unitsInUse(worker), warmKeys };
  const extras = { ...offer, ...conduct, ...payloads };
  const times = { registeredAt: isoTime(worker.registeredAt), lastSeenAt: isoTime(worker.seenAt) };
  const status = statusOf(worker, now);
  return { id, node, queues, activities, concurrency, slotsInUse: worker.slots.length, ...extras, status, ...times };
}

export async function listWorkers(ctx: Context, namespace: string, cursor?: string): Promise<Page<WorkerDescription>> {
  const after = validate(workerId.optional(), cursor, "cursor");
  const ids = await listWorkerIds(ctx.table, namespace, { after, limit: PAGE_SIZE });
  const workers = (await readWorkers(ctx.table, ids)).filter(({ state }) => state !== "closed");
  return { items: workers.map((worker) => describeWorker(worker, ctx.now())), cursor: ids[PAGE_SIZE - 1] };
}

const noSuchWorker = (namespace: string, id: string) =>
  new TaskberthError("NOT_FOUND", `There is no worker ${quote(id)} in namespace ${quote(namespace)}.`);

/** A cordoned worker finishes what it has, and is given nothing new. */
export async function cordonWorker(ctx: Context, namespace: string, id: string, cordoned: boolean): Promise<void> {
  const known = (await readWorker(ctx.table, id))?.namespace === namespace;
  const worker = known ? await setCordon(ctx.table, id, cordoned) : undefined;
  if (!worker) throw noSuchWorker(namespace, id);
  await runEffects(ctx, [...(cordoned ? [] : [findWorkFor(worker)]), ...reviewQueuesOf(worker)]);
}

export async function restoreWorker(ctx: Context, namespace: string, id: string): Promise<{ restored: number }> {
  let worker = await readWorker(ctx.table, id);
  if (worker?.namespace !== namespace) throw noSuchWorker(namespace, id);
  const quarantines = quarantinesIn(worker.conduct);
  const effects: Effect[] = [];
  for (const work of quarantines) {
    const restored = await restore(ctx, worker, work, "an operator said so");
    worker = restored.worker;
    effects.push(...restored.effects);
  }
  await runEffects(ctx, [...effects, findWorkFor(worker)]);
  return { restored: quarantines.length };
}
