import type { Context } from "../context.ts";
import { sendEvents } from "../diagnosis/publishing.ts";
import { reviewAddresses } from "../diagnosis/review.ts";
import { findWork } from "../matching/find-work.ts";
import { findWorkers } from "../matching/find-workers.ts";
import { leaveToDispatch } from "../matching/gate.ts";
import { queuePermitsKey } from "../matching/queue-permits.store.ts";
import { freeingQueuePermits, freeQueuePermits } from "../matching/queue-permits.ts";
import { changeTask } from "../matching/transitions.ts";
import { inParallel } from "../parallel.ts";
import { MESSAGE_BYTES } from "../private-queues.ts";
import { groupBy } from "../protocol/collections.ts";
import type { QueueRef } from "../tasks/address.rules.ts";
import { queueId } from "../tasks/address.rules.ts";
import { errorData, fail } from "../tasks/endings.rules.ts";
import { discardPayloads } from "../tasks/payloads.ts";
import { runsUnder } from "../tasks/task.rules.ts";
import { findTask, taskKey } from "../tasks/task.store.ts";
import { sendAbort } from "../workers/deliver.ts";
import { releaseSlots } from "../workers/slots.store.ts";
import { listVacancies, withdrawVacancies } from "../workers/vacancies.ts";
import type { Profile } from "../workers/worker.rules.ts";
import type { CoreEffect, Effect, EffectOf } from "./effect.ts";
import type { Handlers } from "./handler.ts";
import { emptyOutboxes } from "./outboxes.ts";

const workersOf = (effects: readonly { workers: readonly Profile[] }[]) =>
  groupBy(
    effects.flatMap(({ workers }) => workers),
    ({ id }) => id,
  ).map(([worker]) => worker);

function deferWorkers(ctx: Context, { workers }: { workers: readonly Profile[] }): void {
  const firstQueue = ({ namespace, queues }: Profile): QueueRef => ({ namespace, queue: queues[0] ?? "" });
  for (const group of groupBy(workers, (worker) => queueId(firstQueue(worker)))) {
    const ids = group.map(({ id }) => id);
    ctx.wakeups.findWork(firstQueue(group[0]), ids);
  }
}

/** Only payloads thick with characters that SQS needs escaped can be each within the limit and too large together. */
async function failUndeliverable(ctx: Context, { task: started }: EffectOf<"failUndeliverable">): Promise<Effect[]> {
  const { token, worker } = started.status;
  const why = `The task's input, progress and resume value together exceed SQS's ${MESSAGE_BYTES} bytes once escaped.`;
  const { effects } = await changeTask(ctx, await findTask(ctx.table, started), ({ task }) =>
    runsUnder(task, token) ? fail(task, errorData("PAYLOAD_TOO_LARGE", why), ctx.forRules()) : undefined,
  );
  await releaseSlots(ctx.table, worker, [token]);
  ctx.wakeups.findWork(started, [worker]);
  return [...effects, ...freeingQueuePermits(ctx, { ...started, id: worker, queues: [started.queue] }, [token])];
}

export const CORE_HANDLERS: Handlers<CoreEffect> = {
  listVacancies: {
    stage: "vacancies",
    does: "list vacancies",
    run: (ctx, effects) => listVacancies(ctx, workersOf(effects)),
    defer: deferWorkers,
  },
  withdrawVacancies: {
    stage: "vacancies",
    does: "withdraw vacancies",
    calls: 2,
    run: (ctx, effects) =>
      withdrawVacancies(
        ctx,
        effects.flatMap(({ members }) => members),
      ),
    defer: (ctx, { members }) => deferWorkers(ctx, { workers: members.map(({ worker }) => worker) }),
  },
  freeQueuePermits: {
    stage: "permits",
    does: "free a queue's permits",
    keyOf: ({ queue }) => queueId(queue),
    run: (ctx, effects) =>
      freeQueuePermits(
        ctx,
        effects[0].queue,
        effects.flatMap(({ slots }) => slots),
      ),
    defer: (ctx, { queue }) => ctx.wakeups.recheck(queuePermitsKey(queue)),
  },
  emptyOutbox: { stage: "outboxes", does: "run what an item owes", run: emptyOutboxes },
  failUndeliverable: {
    stage: "outboxes",
    does: "fail a task that cannot be delivered",
    keyOf: ({ task }) => task.status.token,
    run: (ctx, [effect]) => failUndeliverable(ctx, effect),
  },
  findWork: {
    stage: "matching",
    does: "find work for workers",
    run: findWork,
    defer(ctx, { queue, workers, moreVacancies = false }) {
      leaveToDispatch(ctx, queue, { workerIds: workers.map(({ id }) => id), moreVacancies });
    },
  },
  findWorkers: {
    stage: "matching",
    does: "find workers for parked tasks",
    calls: 4,
    sharesReads: true,
    keyOf: ({ scope }) => queueId(scope),
    run: findWorkers,
    defer: (ctx, { scope }) => ctx.wakeups.findWorkers(scope),
  },
  abortRun: {
    stage: "matching",
    does: "send an abort",
    calls: 2,
    run: async (ctx, aborts) => void (await inParallel(aborts, ({ task, reason }) => sendAbort(ctx, task, reason))),
  },
  sendEvents: {
    stage: "matching",
    does: "send events",
    calls: 2,
    run: (ctx, effects) =>
      sendEvents(
        ctx,
        effects.flatMap(({ events }) => events),
      ),
  },
  removePayloads: {
    stage: "matching",
    does: "remove old payloads",
    calls: 1,
    run: async (ctx, effects) => void (await ctx.payloads.remove(effects.flatMap(({ refs }) => refs))),
  },
  discardPayloads: {
    stage: "matching",
    does: "remove payloads that no task holds",
    calls: 3,
    // Each discard fences its task, so several for one task would only defeat each other.
    keyOf: ({ task }) => taskKey(task).pk,
    async run(ctx, effects) {
      const refs = effects.flatMap((effect) => effect.refs);
      await discardPayloads(ctx, effects[0].task, refs);
      return [];
    },
  },
  reviewAddresses: {
    stage: "reviews",
    does: "review addresses",
    sharesReads: true,
    keyOf: ({ scope }) => queueId(scope),
    run: (ctx, [first, ...others]) => reviewAddresses(ctx, [first.scope, ...others.map(({ scope }) => scope)]),
    defer(ctx, { scope }) {
      // A message that had no time for its review would only ask for it again, so that is left to the next check.
      if (!ctx.invocation.isDispatch) ctx.wakeups.findWorkers(scope);
    },
  },
};
