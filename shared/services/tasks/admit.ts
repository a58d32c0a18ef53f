import { inParallel } from "../../parallel.ts";
import { groupBy } from "../../protocol/collections.ts";
import { queueConfig } from "../../protocol/config.ts";
import { decodePayload, encodePayload } from "../../protocol/json.ts";
import type { Options } from "../../protocol/tasks.ts";
import { readyAt } from "../../rules/attempts.ts";
import { digest } from "../../rules/digest.ts";
import { queueId } from "../../rules/queue.ts";
import { type Draft, mergeOptions, type Task } from "../../rules/task.ts";
import { type QueueView, readQueue } from "../../store/queues.ts";
import type { Found } from "../../store/tasks.ts";
import type { Context } from "../context.ts";
import { savePayload } from "../payloads.ts";
import { registerQueue } from "../queues/control.ts";
import { changeTasks, type Views } from "./transitions.ts";

/** A task to create, with its input already stored. */
export interface NewTask
  extends Pick<
    Task,
    "namespace" | "id" | "queue" | "activity" | "input" | "digest" | "origin" | "chain" | "request" | "resumes"
  > {
  /** Its own; its queue's defaults are added. */
  options: Options;
  runAt?: number;
  /** By default, now. */
  createdAt?: number;
}

/** A task to create, with its input as a value. */
export type TaskRequest = Omit<NewTask, "input" | "digest"> & { input?: unknown };

export interface Admission {
  /** The task that has the id, whoever made it. */
  task: Task;
  created: boolean;
  /** The id was already there with another queue, activity or input. */
  conflict: boolean;
}

export function digestOf({ queue, activity }: Pick<Task, "queue" | "activity">, json: string | undefined): string {
  return digest({ queue, activity, input: decodePayload(json) });
}

function draft(ctx: Context, { runAt, ...fields }: NewTask, spread: number): Draft {
  const now = ctx.now();
  const { defaults, partitions } = queueConfig(ctx.config, fields.namespace, fields.queue);
  return {
    ...fields,
    options: mergeOptions(defaults, fields.options),
    createdAt: fields.createdAt ?? now,
    partition: spread % partitions,
    attempt: 1,
    run: 0,
    losses: 0,
    status: readyAt(runAt ?? now, now),
  };
}

/** A repeat of the very same creation still finds its task after the retention, for as long as the item is there. */
function existing({ stored, task }: Found, wanted: NewTask): Task | undefined {
  return task ?? (stored && "id" in stored.doc && stored.doc.createdAt === wanted.createdAt ? stored.doc : undefined);
}

/** Creates the tasks whose ids are free, in order. It checks neither the drain nor the declarations. */
export async function createTasks(ctx: Context, tasks: readonly NewTask[], known?: Views): Promise<Admission[]> {
  const views = new Map<string, QueueView>();
  await inParallel(groupBy(tasks, queueId), async ([task]) => {
    const view = known?.get(queueId(task)) ?? (await readQueue(ctx.table, ctx.config, task));
    await registerQueue(ctx, view);
    views.set(queueId(task), view);
  });

  const start = Math.floor(ctx.random() * 2 ** 20);
  // Of two entries with one id the first is created, so the second waits for it.
  const firsts = new Set(groupBy(tasks, ({ namespace, id }) => JSON.stringify([namespace, id])).map(([task]) => task));
  const admissions: Admission[] = [];
  for (const wave of [true, false]) {
    const entries = [...tasks.entries()].filter(([, task]) => firsts.has(task) === wave);
    // Most ids are new, so the write is the only look.
    const assumed = entries.map(([, { namespace, id }]) => ({
      ref: { namespace, id },
      stored: undefined,
      task: undefined,
    }));
    const decide = (found: Found, at: number) => {
      const [index, wanted] = entries[at] as [number, NewTask];
      return existing(found, wanted) ? undefined : draft(ctx, wanted, start + index);
    };
    for (const [at, { found, changed }] of (await changeTasks(ctx, assumed, decide, views)).entries()) {
      const [index, wanted] = entries[at] as [number, NewTask];
      const task = existing(found, wanted) as Task;
      admissions[index] = { task, created: changed, conflict: task.digest !== wanted.digest };
    }
  }
  return admissions;
}

/** Stores the inputs and creates the tasks, as `createTasks` does. Throws if an input is not a valid payload. */
export async function admit(ctx: Context, requests: readonly TaskRequest[], views?: Views): Promise<Admission[]> {
  const tasks = await inParallel(requests, async (request): Promise<NewTask> => {
    const json = encodePayload(request.input, "input");
    return { ...request, input: await savePayload(ctx, request, json), digest: digestOf(request, json) };
  });
  return createTasks(ctx, tasks, views);
}
