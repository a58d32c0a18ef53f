import * as z from "zod";
import type { Client } from "../../sdk/index.ts";
import { parseJson } from "../../shared/files/written-json.ts";
import { fields, name, taskId } from "../../shared/protocol/fields.ts";
import { DEFAULT_NAMESPACE } from "../../shared/protocol/operation.ts";
import { validate } from "../../shared/protocol/validate.ts";
import { lookAround } from "../explain/survey.ts";
import { explainTask } from "../explain/task.ts";
import type { TargetFlags } from "../invocation.ts";
import { collect, TABLE_ROWS } from "../listing.ts";
import { monitor } from "./monitor.ts";

const EVENTS_SHOWN = 200;

/** What the page may ask for, by name. It is the page's own, and no public interface. */
export interface ConsoleApi {
  reads: Map<string, (query: Record<string, string>) => Promise<unknown>>;
  changes: Map<string, (body: unknown) => Promise<unknown>>;
}

export function consoleApi(client: Client, target: TargetFlags): ConsoleApi {
  const watched = monitor(client, target);

  function change<Shape extends z.ZodRawShape>(
    shape: Shape,
    apply: (args: z.output<ReturnType<typeof fields<Shape>>>) => Promise<unknown>,
  ) {
    const schema = fields(shape);
    return async (body: unknown) => {
      await apply(validate(schema, body, "request"));
      watched.forget();
      return {};
    };
  }

  const reads: Record<string, (query: Record<string, string>) => Promise<unknown>> = {
    async overview({ queue }) {
      const reading = await watched.read();
      return { ...reading, namespace: target.namespace ?? DEFAULT_NAMESPACE, history: watched.history(queue) };
    },
    async tasks(filter) {
      const tasks = await collect(client.tasks.list(filter), TABLE_ROWS + 1);
      return { tasks: tasks.slice(0, TABLE_ROWS), more: tasks.length > TABLE_ROWS };
    },
    async task({ id = "" }) {
      const [task, around] = await Promise.all([client.task(id).describe(), lookAround(client, target)]);
      return { task, finding: explainTask(task, await client.queues.describe(task.queue), around) };
    },
    schedules: () => collect(client.schedules.list()),
    sequences: () => collect(client.sequences.list()),
    events: async () => (await collect(client.events.list())).slice(-EVENTS_SHOWN).reverse(),
  };

  const item = { name, index: z.number() };
  const changes = {
    "tasks.retry": change({ id: taskId }, ({ id }) => client.task(id).retry()),
    "tasks.cancel": change({ id: taskId }, ({ id }) => client.task(id).cancel()),
    "tasks.resume": change({ id: taskId, key: name.optional(), json: z.string() }, ({ id, key, json }) => {
      const value = json.trim() === "" ? undefined : parseJson({ name: "The value", text: json }).value;
      return client.task(id).resume(value, { key });
    }),
    "queues.pause": change({ name }, (queue) => client.queues.pause(queue.name)),
    "queues.resume": change({ name }, (queue) => client.queues.resume(queue.name)),
    "workers.cordon": change({ id: name }, ({ id }) => client.workers.cordon(id)),
    "workers.uncordon": change({ id: name }, ({ id }) => client.workers.uncordon(id)),
    "schedules.pause": change({ name }, (schedule) => client.schedules.pause(schedule.name)),
    "schedules.resume": change({ name }, (schedule) => client.schedules.resume(schedule.name)),
    "schedules.trigger": change({ name }, (schedule) => client.schedules.trigger(schedule.name)),
    "sequences.stop": change({ name }, (sequence) => client.sequences.stop(sequence.name)),
    "sequences.start": change({ name }, (sequence) => client.sequences.start(sequence.name)),
    "sequences.retry": change(item, (blocked) => client.sequences.retry(blocked.name, blocked.index)),
    "sequences.skip": change(item, (blocked) => client.sequences.skip(blocked.name, blocked.index)),
  };

  return { reads: new Map(Object.entries(reads)), changes: new Map(Object.entries(changes)) };
}
