import { operatorApi } from "../shared/protocol/api.ts";
import { drain, ping, recentEvents, status } from "../shared/services/deployment.ts";
import { describeQueue, listQueues } from "../shared/services/describe-queues.ts";
import { listTasks } from "../shared/services/list-tasks.ts";
import { overrideRateLimit, pauseQueue } from "../shared/services/queues.ts";
import { cordonWorker, listWorkers } from "../shared/services/workers.ts";
import { defineFunction } from "./handler.ts";
import { serve } from "./operations.ts";

export const createHandler = defineFunction(
  "admin",
  serve(operatorApi, {
    ping,
    status,
    drain: (ctx, { draining }) => drain(ctx, draining),
    "tasks.list": (ctx, { filter, cursor }, namespace) => listTasks(ctx, namespace, filter, cursor),
    "queues.list": async (ctx, _, namespace) => ({ items: await listQueues(ctx, namespace) }),
    "queues.describe": (ctx, { name }, namespace) => describeQueue(ctx, { namespace, queue: name }),
    "queues.pause": (ctx, { name, paused }, namespace) => pauseQueue(ctx, { namespace, queue: name }, paused),
    "queues.limit": (ctx, { name, rateLimit }, namespace) =>
      overrideRateLimit(ctx, { namespace, queue: name }, rateLimit ?? undefined),
    "workers.list": (ctx, { cursor }, namespace) => listWorkers(ctx, namespace, cursor),
    "workers.cordon": (ctx, { id, cordoned }, namespace) => cordonWorker(ctx, namespace, id, cordoned),
    "events.list": (ctx, { since, cursor }, namespace) => recentEvents(ctx, namespace, since, cursor),
  }),
);
