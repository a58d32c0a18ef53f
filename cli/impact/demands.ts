// Reads all that will ask for a worker in a namespace, up to a limit.
import type { Client } from "../../sdk/index.ts";
import { inParallel } from "../../shared/parallel.ts";
import { TaskberthError } from "../../shared/protocol/errors.ts";
import { LIMITS } from "../../shared/protocol/limits.ts";
import { MOVABLE, type Movable, type Placement, type Upcoming } from "../../shared/protocol/placements.ts";
import type { JobOptions, Options, TaskDescription } from "../../shared/protocol/tasks.ts";
import { placementOf } from "../explain/serving.ts";
import { collect, REQUESTS_AT_ONCE } from "../output/listing.ts";
import { count, names } from "../output/words.ts";
import { hasBytes } from "../payloads/notation.ts";

const UNFINISHED = ["parked", "running", "delayed", "suspended"] as const;
type Unfinished = (typeof UNFINISHED)[number];

/** What has to be changed for a demand to ask for something else. */
export type Source =
  | { kind: "task"; name: string; placement: Placement; movable: readonly Movable[] }
  | { kind: "schedule" | "sequence"; name: string };

/** Tasks of one placement, which exist or are still to come. */
export interface Demand {
  placement: Placement;
  state: Unfinished | Upcoming["role"] | "schedule" | "sequence";
  count: number;
  source: Source;
  /** Whether it has inputs that were not read, and that may be bytes or large. */
  hasUnreadInputs?: boolean;
}

export interface Reading {
  demands: Demand[];
  /** Sentences on what was not seen. */
  doubts: string[];
}

/** What is kept of each task, since its payloads may be large. */
interface Seen {
  id: string;
  state: Unfinished;
  placement: Placement;
  isParent: boolean;
  hasUpcoming: boolean;
}

function seenOf(task: TaskDescription, state: Unfinished): Seen {
  const hasUpcoming = task.children !== undefined || task.cleanup !== undefined;
  return {
    id: task.id,
    state,
    placement: placementOf(task),
    isParent: task.waitsForChildren !== undefined,
    hasUpcoming,
  };
}

/** Adds the unfinished tasks to `tasks`. False where there are more than the limit. */
async function listUnfinished(
  client: Client,
  tasks: Map<string, Seen>,
  limit: number,
  onProgress: (tasks: number) => void,
) {
  for (const state of UNFINISHED) {
    for await (const task of client.tasks.list({ state })) {
      if (tasks.size === limit && !tasks.has(task.id)) return false;
      tasks.set(task.id, seenOf(task, state));
      onProgress(tasks.size);
    }
  }
  return true;
}

/** A parent that waits for its children never runs again, so it asks for no worker itself. */
function ownDemand({ id, state, placement, isParent }: Seen): Demand[] {
  return isParent
    ? []
    : [{ placement, state, count: 1, source: { kind: "task", name: id, placement, movable: MOVABLE } }];
}

async function readUpcoming(client: Client, { id, placement: own }: Seen) {
  try {
    const { upcoming, moreUpcoming } = await client.task(id).describe({ upcoming: true });
    const demands = (upcoming ?? []).map(({ role, count, inherits, ...placement }): Demand => {
      return { placement, state: role, count, source: { kind: "task", name: id, placement: own, movable: inherits } };
    });
    return { id, demands, isWhole: !moreUpcoming };
  } catch (error) {
    if (error instanceof TaskberthError && error.code === "NOT_FOUND") return { id, demands: [], isWhole: true };
    throw error;
  }
}

/** It reads twice, so that a task which changes its state meanwhile, or is started by its parent, is still found. */
export async function readTasks(client: Client, limit: number, onProgress: (tasks: number) => void): Promise<Reading> {
  const tasks = new Map<string, Seen>();
  const upcoming: Awaited<ReturnType<typeof readUpcoming>>[] = [];
  let isWhole = true;
  for (let round = 0; round < 2 && isWhole; round++) {
    isWhole = await listUnfinished(client, tasks, limit, onProgress);
    const asked = new Set(upcoming.map(({ id }) => id));
    const starters = [...tasks.values()].filter(({ id, hasUpcoming }) => hasUpcoming && !asked.has(id));
    upcoming.push(...(await inParallel(starters, (task) => readUpcoming(client, task), REQUESTS_AT_ONCE)));
  }
  const partial = upcoming.filter((one) => !one.isWhole).map(({ id }) => id);
  const doubts: string[] = [];
  if (!isWhole) doubts.push(`Reading stopped at ${count(limit, "task")}, and there are more. Raise --limit.`);
  if (partial.length > 0) {
    doubts.push(`The children of ${names(partial)} have more placements than the ${LIMITS.upcoming} that were read.`);
  }
  return {
    demands: [...[...tasks.values()].flatMap(ownDemand), ...upcoming.flatMap(({ demands }) => demands)],
    doubts,
  };
}

interface Series {
  kind: "schedule" | "sequence";
  name: string;
  queue: string;
  activity: string;
  options: JobOptions<number>;
  packedPayloads?: boolean;
  hasUnreadInputs?: boolean;
}

function demandsOf(series: Series, defaults: Map<string, Options | undefined>): Demand[] {
  const { kind, name, queue, options, hasUnreadInputs } = series;
  const source = { kind, name };
  const placement = placementOf({ ...series, options: { ...defaults.get(queue), ...options } });
  const own: Demand = { placement, state: kind, count: 1, source, hasUnreadInputs };
  if (!options.cleanup) return [own];
  const { activity, queue: cleanupQueue = queue, input } = options.cleanup;
  const cleanup = { queue: cleanupQueue, activity, options: defaults.get(cleanupQueue) ?? {} };
  return [
    own,
    { placement: placementOf({ ...cleanup, packedPayloads: hasBytes(input) }), state: "cleanup", count: 1, source },
  ];
}

/** A paused schedule and a stopped sequence count, since they are meant to go on. A disabled schedule does not. */
export async function readSeries(client: Client, limit: number): Promise<Reading> {
  const [schedules, sequences] = await Promise.all([
    collect(client.schedules.list(), limit + 1),
    collect(client.sequences.list(), limit + 1),
  ]);
  const all: Series[] = [
    ...schedules.filter(({ enabled }) => enabled).map((schedule) => ({ ...schedule, kind: "schedule" as const })),
    ...sequences.map((sequence) => {
      const hasUnreadInputs = sequence.head > sequence.checkpoint;
      return { ...sequence, kind: "sequence" as const, hasUnreadInputs };
    }),
  ];
  const queues = new Set(all.flatMap(({ queue, options }) => [queue, options.cleanup?.queue ?? queue]));
  const described = await inParallel([...queues], (queue) => client.queues.describe(queue), REQUESTS_AT_ONCE);
  const defaults = new Map(described.map((queue) => [queue.name, queue.defaults]));
  const isCutShort = Math.max(schedules.length, sequences.length) > limit;
  return {
    demands: all.flatMap((series) => demandsOf(series, defaults)),
    doubts: isCutShort
      ? [`Reading stopped after ${count(limit, "schedule or sequence", "schedules or sequences")}. Raise --limit.`]
      : [],
  };
}
