import { describeGroup, listGroups, overrideGroupLimits, pauseGroup } from "../shared/features/groups/operations.ts";
import {
  deleteSchedule,
  describeSchedule,
  describeSchedules,
  pauseSchedule,
  putSchedule,
  triggerSchedule,
} from "../shared/features/schedules/operations.ts";
import {
  createSequence,
  deleteSequence,
  describeSequences,
  skipItem,
  stopSequence,
} from "../shared/features/sequences/operations.ts";
import { overrideRateLimit, pauseQueue } from "../shared/operations/control-queue.ts";
import { retryItem } from "../shared/operations/control-task.ts";
import { drain, ping, recentEvents, status } from "../shared/operations/deployment.ts";
import { describeQueue, listQueues, queueHistory } from "../shared/operations/describe-queue.ts";
import { forgetQueue } from "../shared/operations/forget-queue.ts";
import { deleteMessage, describeMessage, listMessages, replayMessage } from "../shared/operations/intake.ts";
import { listTasks } from "../shared/operations/list-tasks.ts";
import { cordonWorker, listWorkers, restoreWorker } from "../shared/operations/workers.ts";
import { operatorApi } from "../shared/protocol/api.ts";
import { describeTable } from "../shared/table/settings.ts";
import { defineFunction } from "./handler.ts";
import { serve } from "./operations.ts";

export const createHandler = defineFunction(
  "admin",
  serve("operator", operatorApi, {
    ping,
    status: (ctx, _, namespace) => status(ctx, namespace),
    drain: (ctx, { draining }) => drain(ctx, draining),
    "table.describe": (ctx) => describeTable(ctx.platform),
    "tasks.list": (ctx, { filter, cursor }, namespace) => listTasks(ctx, namespace, filter, cursor),
    "queues.list": async (ctx, _, namespace) => ({ items: await listQueues(ctx, namespace) }),
    "queues.describe": (ctx, { name }, namespace) => describeQueue(ctx, { namespace, queue: name }),
    "queues.history": (ctx, { name, ...request }, namespace) => queueHistory(ctx, { namespace, queue: name }, request),
    "queues.pause": (ctx, { name, paused }, namespace) => pauseQueue(ctx, { namespace, queue: name }, paused),
    "queues.limit": (ctx, { name, rateLimit }, namespace) =>
      overrideRateLimit(ctx, { namespace, queue: name }, rateLimit ?? undefined),
    "queues.forget": (ctx, { name }, namespace) => forgetQueue(ctx, { namespace, queue: name }),
    "workers.list": (ctx, { cursor }, namespace) => listWorkers(ctx, namespace, cursor),
    "workers.cordon": (ctx, { id, cordoned }, namespace) => cordonWorker(ctx, namespace, id, cordoned),
    "workers.restore": (ctx, { id }, namespace) => restoreWorker(ctx, namespace, id),
    "groups.list": (ctx, page, namespace) => listGroups(ctx, namespace, page),
    "groups.describe": (ctx, { key }, namespace) => describeGroup(ctx, { namespace, key }),
    "groups.pause": (ctx, { key, paused }, namespace) => pauseGroup(ctx, { namespace, key }, paused),
    "groups.limit": (ctx, { key, limits }, namespace) =>
      overrideGroupLimits(ctx, { namespace, key }, limits ?? undefined),
    "events.list": (ctx, { since, cursor }, namespace) => recentEvents(ctx, namespace, since, cursor),
    "schedules.put": (ctx, definition, namespace) => putSchedule(ctx, namespace, definition),
    "schedules.list": (ctx, { cursor }, namespace) => describeSchedules(ctx, namespace, cursor),
    "schedules.describe": (ctx, { name }, namespace) => describeSchedule(ctx, { namespace, name }),
    "schedules.pause": (ctx, { name, paused }, namespace) => pauseSchedule(ctx, { namespace, name }, paused),
    "schedules.trigger": (ctx, { name, requestId }, namespace) => triggerSchedule(ctx, { namespace, name }, requestId),
    "schedules.delete": (ctx, { name }, namespace) => deleteSchedule(ctx, { namespace, name }),
    "sequences.create": (ctx, definition, namespace) => createSequence(ctx, namespace, definition),
    "sequences.list": (ctx, { cursor }, namespace) => describeSequences(ctx, namespace, cursor),
    "sequences.stop": (ctx, { name, stopped }, namespace) => stopSequence(ctx, { namespace, name }, stopped),
    "sequences.retry": (ctx, { name, ...request }, namespace) => retryItem(ctx, { namespace, name }, request),
    "sequences.skip": (ctx, { name, ...request }, namespace) => skipItem(ctx, { namespace, name }, request),
    "sequences.delete": (ctx, { name }, namespace) => deleteSequence(ctx, { namespace, name }),
    "intake.list": (ctx, { cursor }) => listMessages(ctx, cursor),
    "intake.describe": (ctx, { id }) => describeMessage(ctx, id),
    "intake.replay": (ctx, { id }) => replayMessage(ctx, id),
    "intake.delete": (ctx, { id }) => deleteMessage(ctx, id),
  }),
);
