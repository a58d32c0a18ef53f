import * as z from "zod";
import type { Client } from "../../sdk/index.ts";
import { fields, list, name, taskId } from "../../shared/protocol/fields.ts";
import { LIMITS } from "../../shared/protocol/limits.ts";
import { quote } from "../../shared/protocol/text.ts";
import { validate } from "../../shared/protocol/validate.ts";
import { limitGroup, limitQueue, rateFields, typedNumber } from "./limits.ts";
import { moveForm } from "./move-form.ts";
import { cancelTask, changeTasks, deleteJob, moveTask, resumeTask, retryTask, runTaskNow } from "./task-changes.ts";
import { bulkVerb } from "./task-list.ts";

export type Changes = ReturnType<typeof consoleChanges>;

function change<Shape extends z.ZodRawShape, Outcome>(
  shape: Shape,
  apply: (args: z.output<ReturnType<typeof fields<Shape>>>, scope: { namespace: string }) => Promise<Outcome>,
) {
  const schema = fields(shape);
  return {
    schema,
    apply: (namespace: string, body: unknown) => apply(validate(schema, body, "request"), { namespace }),
  };
}

/** A change that puts something in a state, whichever it was in. `outcome` ends the sentence that says so. */
function setting(noun: string, outcome: string, set: (name: string, scope: { namespace: string }) => Promise<unknown>) {
  return change({ name }, async (subject, scope) => {
    await set(subject.name, scope);
    return `The ${noun} ${quote(subject.name)} ${outcome}.`;
  });
}

/** What the page may change. Each change of one thing answers with a sentence that says what happened, and to what. */
export function consoleChanges(client: Client) {
  const { queues, groups, workers, schedules, sequences } = client;
  const seen = { id: taskId, run: z.number() };
  const item = { name, index: z.number() };

  return {
    "tasks.retry": change(seen, (task, { namespace }) => retryTask(client, namespace, task)),
    "tasks.runNow": change(seen, (task, { namespace }) => runTaskNow(client, namespace, task)),
    "tasks.move": change({ ...seen, ...moveForm }, (form, { namespace }) => moveTask(client, namespace, form)),
    "tasks.cancel": change({ id: taskId }, ({ id }, { namespace }) => cancelTask(client, namespace, id)),
    "tasks.delete": change({ id: taskId }, ({ id }, { namespace }) => deleteJob(client, namespace, id)),
    "tasks.resume": change({ id: taskId, suspension: name, json: z.string() }, (answer, { namespace }) =>
      resumeTask(client, namespace, answer),
    ),
    "tasks.bulk": change({ verb: bulkVerb, ids: list(taskId, 1, LIMITS.batchItems) }, ({ verb, ids }, { namespace }) =>
      changeTasks(client, namespace, verb, ids),
    ),
    "queues.pause": setting("queue", "is paused", queues.pause),
    "queues.resume": setting("queue", "is no longer paused", queues.resume),
    "queues.forget": setting("queue", "is forgotten until it is used again", queues.forget),
    "queues.limit": change({ name, ...rateFields }, (limit, { namespace }) => limitQueue(client, namespace, limit)),
    "groups.limit": change({ name, concurrency: typedNumber, ...rateFields }, (limits, { namespace }) =>
      limitGroup(client, namespace, limits),
    ),
    "groups.pause": setting("group", "is paused", groups.pause),
    "groups.resume": setting("group", "is no longer paused", groups.resume),
    "workers.cordon": setting("worker", "is cordoned", workers.cordon),
    "workers.uncordon": setting("worker", "is no longer cordoned", workers.uncordon),
    "workers.restore": change({ name }, async (worker, scope) => {
      const { restored } = await workers.restore(worker.name, scope);
      return `The worker ${quote(worker.name)} ${restored > 0 ? "is restored" : "was no longer quarantined"}.`;
    }),
    "schedules.pause": setting("schedule", "is paused", schedules.pause),
    "schedules.resume": setting("schedule", "is no longer paused", schedules.resume),
    "schedules.trigger": change({ name }, async (schedule, scope) => {
      const { id } = await schedules.trigger(schedule.name, scope);
      return `The schedule ${quote(schedule.name)} has submitted the task ${quote(id)}.`;
    }),
    "sequences.stop": setting("sequence", "starts nothing new", sequences.stop),
    "sequences.start": setting("sequence", "is no longer stopped", sequences.start),
    "sequences.retry": change(item, async (blocked, scope) => {
      await sequences.retry(blocked.name, blocked.index, scope);
      return `Item ${blocked.index} of ${quote(blocked.name)} will run again.`;
    }),
    "sequences.skip": change(item, async (blocked, scope) => {
      await sequences.skip(blocked.name, blocked.index, scope);
      return `Item ${blocked.index} of ${quote(blocked.name)} is skipped.`;
    }),
  };
}
