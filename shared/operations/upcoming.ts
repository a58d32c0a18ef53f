// Where the tasks that an unfinished task has yet to start would be placed: its children, its join and its job's cleanup.

import type { Context } from "../context.ts";
import { readUnstarted } from "../features/forks/unstarted.ts";
import { together } from "../parallel.ts";
import { groupBy } from "../protocol/collections.ts";
import { queueConfig } from "../protocol/config.ts";
import type { Continuation } from "../protocol/jobs.ts";
import { canonicalJson } from "../protocol/json.ts";
import { LIMITS } from "../protocol/limits.ts";
import { MOVABLE, type Upcoming } from "../protocol/placements.ts";
import type { TaskDescription } from "../protocol/tasks.ts";
import { addressOf } from "../tasks/address.rules.ts";
import { inline } from "../tasks/fields.rules.ts";
import { heritageOf, inherit, rootOf, withDefaults } from "../tasks/jobs.rules.ts";
import { hasEnded, type Task } from "../tasks/task.rules.ts";
import { findTask } from "../tasks/task.store.ts";

type Uncounted = Omit<Upcoming, "count">;

function placed(ctx: Context, task: Parameters<typeof addressOf>[0] & Pick<Task, "cleared">) {
  const { defaults } = queueConfig(ctx.config, task.namespace, task.queue);
  const { options, defaulted = [] } = withDefaults(defaults, task);
  const { namespace: _, ...placement } = addressOf({ ...task, options });
  return { placement, defaulted };
}

function ofFork(ctx: Context, parent: Task, asked: Continuation, role: "child" | "join", hasPacked = false): Uncounted {
  const { activity, queue = parent.queue, input, delay: _, ...changes } = asked;
  const heritage = inherit(heritageOf(parent), changes);
  const payloads = { input: inline(input), readsPacked: hasPacked || undefined };
  const { placement, defaulted } = placed(ctx, {
    namespace: parent.namespace,
    queue,
    activity,
    ...heritage,
    ...payloads,
  });
  const inherits = MOVABLE.filter((name) => asked[name] === undefined && !defaulted.includes(name));
  return { ...placement, role, inherits };
}

async function childrenAndJoin(ctx: Context, parent: Task): Promise<Uncounted[]> {
  const { children, join, hasPacked } = await readUnstarted(ctx, parent);
  return [
    ...(join ? [ofFork(ctx, parent, join, "join", hasPacked)] : []),
    ...children.map((child) => ofFork(ctx, parent, child, "child")),
  ];
}

/** A cleanup takes nothing from its job but the queue of the first task. */
async function cleanupOf(ctx: Context, task: Task): Promise<Uncounted[]> {
  if (!task.cleanup) return [];
  const { namespace } = task;
  const first = task.chain ? (await findTask(ctx.table, { namespace, id: rootOf(task) })).task : task;
  if (!first?.cleanup) return [];
  const { activity, queue = first.queue, input } = first.cleanup;
  const { placement } = placed(ctx, { namespace, queue, activity, input, options: {} });
  const followsMove = first === task && first.cleanup.queue === undefined;
  return [{ ...placement, role: "cleanup", inherits: followsMove ? ["queue"] : [] }];
}

export async function describeUpcoming(
  ctx: Context,
  task: Task,
): Promise<Pick<TaskDescription, "upcoming" | "moreUpcoming">> {
  if (hasEnded(task)) return { upcoming: [] };
  const all = (await together(cleanupOf(ctx, task), childrenAndJoin(ctx, task))).flat();
  const distinct = groupBy(all, canonicalJson).map((alike) => ({ ...alike[0], count: alike.length }));
  const moreUpcoming = distinct.length > LIMITS.upcoming || undefined;
  return { upcoming: distinct.slice(0, LIMITS.upcoming), moreUpcoming };
}
