import type { Context } from "../context.ts";
import type { WithEffects } from "../effects/effect.ts";
import { inParallel, PARALLEL_CALLS, together } from "../parallel.ts";
import { groupBy } from "../protocol/collections.ts";
import { queueConfig } from "../protocol/config.ts";
import type { TextMap } from "../protocol/metadata.ts";
import { fromValue, identityOf } from "../protocol/packing.ts";
import type { JobOptions } from "../protocol/tasks.ts";
import { digest } from "../table/digest.rules.ts";
import { queueId } from "../tasks/address.rules.ts";
import { readyAt } from "../tasks/attempts.rules.ts";
import { inline, type NewTask } from "../tasks/fields.rules.ts";
import { withDefaults } from "../tasks/jobs.rules.ts";
import type { Draft, Task } from "../tasks/task.rules.ts";
import { type Found, findTasks, storedTask } from "../tasks/task.store.ts";
import { registerQueue } from "./queues.ts";
import { changeTasks, readSnapshot, type Snapshots } from "./transitions.ts";

type Values = Omit<NewTask, "input" | "headers" | "digest" | "options"> & {
  input?: unknown;
  headers?: TextMap;
  options: JobOptions<number>;
};

/** A task to create, from payloads as they travel. */
export function newTask(fields: Values): NewTask {
  const { queue, activity } = fields;
  const { cleanup, ...options } = fields.options;
  return {
    ...fields,
    input: inline(fields.input),
    headers: inline(fromValue(fields.headers)),
    options,
    cleanup: cleanup && { ...cleanup, input: inline(cleanup.input) },
    digest: digest({ queue, activity, ...identityOf(fields.input) }),
  };
}

/** The task as it will first be stored. `spread` deals a batch out over the queue's partitions. */
export function firstDraft(ctx: Context, { runAt, ...fields }: NewTask, spread = 0): Draft {
  const now = ctx.now();
  const { defaults, partitions } = queueConfig(ctx.config, fields.namespace, fields.queue);
  return {
    ...fields,
    ...withDefaults(defaults, fields),
    createdAt: fields.createdAt ?? now,
    partition: spread % partitions,
    attempt: 1,
    run: 0,
    losses: 0,
    status: readyAt(runAt ?? now, now),
  };
}

/** A task to create, and what stood under its id. */
export interface Lookup {
  wanted: NewTask;
  found: Found;
}

/**
 * The task that has the id, even if it has been erased. A repeat of the very same creation finds it after the retention
 * too, while the item lasts.
 */
export function existingTask({ wanted, found }: Lookup, now: number): Task | undefined {
  const stored = storedTask(found);
  const stillCounts = stored?.createdAt === wanted.createdAt || (stored?.erasedUntil ?? 0) > now;
  return found.task ?? (stillCounts ? stored : undefined);
}

async function readSnapshots(ctx: Context, tasks: readonly NewTask[]): Promise<Snapshots> {
  const entries = await inParallel(groupBy(tasks, queueId), async (group) => {
    const drafts = group.map((task) => firstDraft(ctx, task));
    return [queueId(group[0]), await readSnapshot(ctx, group[0], drafts)] as const;
  });
  return new Map(entries);
}

/**
 * Reads what stands under the tasks' ids, so that a repeat writes nothing. For a small batch the queues are read at the
 * same time, which saves a call in series; a large one may turn out not to fit in the time left.
 */
export async function lookUp(ctx: Context, tasks: readonly NewTask[]) {
  const [founds, snapshots] = await together(
    findTasks(ctx.table, tasks),
    tasks.length <= PARALLEL_CALLS ? readSnapshots(ctx, tasks) : undefined,
  );
  const lookups = tasks.map((wanted, index): Lookup => ({ wanted, found: founds[index] as Found }));
  return { lookups, snapshots };
}

export interface Creation {
  /** The task that has the id, whoever made it. */
  task: Task;
  created: boolean;
}

type Creations = WithEffects<{ creations: Creation[] }>;

const idOf = ({ wanted }: Lookup) => JSON.stringify([wanted.namespace, wanted.id]);

/** Creates the tasks whose ids were found free, in order. It checks neither the drain nor the declarations. */
export async function createMissing(ctx: Context, lookups: readonly Lookup[], known?: Snapshots): Promise<Creations> {
  // Of two entries with one id, the first is created and the second finds it.
  const firsts = groupBy(lookups, idOf).map(([lookup]) => lookup);
  const missing = firsts.filter((lookup) => !existingTask(lookup, ctx.now())).map(({ wanted }) => wanted);
  const snapshots = known ?? (await readSnapshots(ctx, missing));
  const used = new Set(missing.map(queueId));
  const views = [...snapshots.values()].map(({ view }) => view).filter((view) => used.has(queueId(view)));
  await inParallel(views, (view) => registerQueue(ctx, view));

  const firstPartition = Math.floor(ctx.random() * 2 ** 20);
  const decide = (found: Found, index: number) => {
    const { wanted } = firsts[index] as Lookup;
    return existingTask({ wanted, found }, ctx.now()) ? undefined : firstDraft(ctx, wanted, firstPartition + index);
  };
  const founds = firsts.map(({ found }) => found);
  const { results, effects } = await changeTasks(ctx, founds, decide, snapshots);

  const outcomes = new Map(firsts.map((first, index) => [idOf(first), { first, result: results[index] }]));
  const creations = lookups.map((lookup): Creation => {
    const { first, result } = outcomes.get(idOf(lookup)) ?? {};
    return {
      task: (result && storedTask(result.found)) as Task,
      created: lookup === first && result?.changed === true,
    };
  });
  return { creations, effects };
}

/** Makes sure that each of the tasks exists. */
export async function createTasks(ctx: Context, tasks: readonly NewTask[]): Promise<Creations> {
  const { lookups, snapshots } = await lookUp(ctx, tasks);
  return createMissing(ctx, lookups, snapshots);
}
