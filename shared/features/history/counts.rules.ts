// What a change of a task adds to its queue's history, and how a worker's tallies hold that.

import * as z from "zod";
import { groupBy, sumOf } from "../../protocol/collections.ts";
import type { QueueRef } from "../../tasks/address.rules.ts";
import { isIn, runsUnder, type Task, type TaskIn } from "../../tasks/task.rules.ts";
import { type Increment, minuteOf } from "../../workers/tallies.rules.ts";
import type { Profile, Worker } from "../../workers/worker.rules.ts";

export const ACTIVITY_FIGURES = ["started", "completed", "failed", "retried"] as const;
const FIGURES = [...ACTIVITY_FIGURES, "wait", "run"] as const;
export type Figure = (typeof FIGURES)[number];

/** `of` is an activity or, for a wait or a run, the number of a band of times. */
export const entrySchema = z.object({ figure: z.enum(FIGURES), of: z.string(), count: z.number() });
export type Entry = z.output<typeof entrySchema>;

/** An entry, with the queue and the minute that it belongs to. */
export interface Count extends Entry, QueueRef {
  minute: number;
}

export const isTime = (figure: Figure): boolean => figure === "wait" || figure === "run";

/** Band 0 has the times below this. Each further band ends 1.41 times as high as it begins. */
const SHORTEST_MS = 10;

const bandOf = (ms: number) => (ms < SHORTEST_MS ? 0 : 1 + Math.floor(2 * Math.log2(ms / SHORTEST_MS)));

/** The time that stands for all those of a band. */
export function middleOf(band: number): number {
  return band === 0 ? 0 : Number((SHORTEST_MS * 2 ** ((band - 0.5) / 2)).toPrecision(2));
}

function one({ namespace, queue }: QueueRef, time: number, figure: Figure, of: string | number): Count {
  return { namespace, queue, minute: minuteOf(time), figure, of: String(of), count: 1 };
}

export const started = (task: Task, since: number): Count => one(task, since, "started", task.activity);

/** The start of a task's present run and its wait, in the minute of that start. */
export function startCounts(task: TaskIn<"running">): Count[] {
  const { since, waitedMs } = task.status;
  return [started(task, since), ...(waitedMs === undefined ? [] : [one(task, since, "wait", bandOf(waitedMs))])];
}

export const isOfStart = ({ figure }: Entry): boolean => figure === "started" || figure === "wait";

/** The run that a write has ended, if any. */
export function endedRun(before: Task | undefined, after: Task): TaskIn<"running"> | undefined {
  return isIn(before, "running") && !runsUnder(after, before.status.token) ? before : undefined;
}

export const runTimeOf = ({ status }: TaskIn<"running">, now: number): number => Math.max(0, now - status.since);

/** Whether a write has completed a task, failed it, or left it to be tried again. */
export function outcomeOf(before: Task | undefined, after: Task): Figure | undefined {
  const { state } = after.status;
  if (state === "completed" || state === "failed") return before?.status.state === state ? undefined : state;
  const run = endedRun(before, after);
  if (!run) return undefined;
  const hasFailed = after.attempt > run.attempt || after.failedOn?.at(-1)?.at === run.status.since;
  return hasFailed || after.losses > run.losses ? "retried" : undefined;
}

/** What a write of a task counts for. A start costs nothing to count until its run has ended, so it is counted then. */
export function countsOfWrite(before: Task | undefined, after: Task, now: number): Count[] {
  const run = endedRun(before, after);
  const outcome = outcomeOf(before, after);
  const ofRun = run ? [...startCounts(run), one(run, now, "run", bandOf(runTimeOf(run, now)))] : [];
  return [...ofRun, ...(outcome ? [one(before ?? after, now, outcome, after.activity)] : [])];
}

/** Adds up the entries that count the same thing. */
export function summed<One extends Entry>(entries: readonly One[], keyOf: (entry: One) => unknown[] = () => []): One[] {
  const alike = groupBy(entries, (entry) => JSON.stringify([entry.figure, entry.of, ...keyOf(entry)]));
  return alike.map((same) => ({ ...same[0], count: sumOf(same, ({ count }) => count) }));
}

/** Every write of a worker is billed on its counters, so a name is a digit for the figure and indexes in base 36. */
export function incrementOf(worker: Profile, { minute, queue, figure, of, count }: Count): Increment {
  const subject = isTime(figure) ? Number(of) : worker.activities.indexOf(of);
  const queueIndex = worker.queues.indexOf(queue);
  const suffix = queueIndex === 0 ? "" : `.${queueIndex.toString(36)}`;
  return { minute, counter: `${FIGURES.indexOf(figure)}${subject.toString(36)}${suffix}`, by: count };
}

/** Whether a worker's tallies have a counter for this. */
export function fitsTally({ namespace, queues, activities }: Profile, count: Count): boolean {
  const isOfItsQueue = count.namespace === namespace && queues.includes(count.queue);
  return isOfItsQueue && (isTime(count.figure) || activities.includes(count.of));
}

/** All that a worker's tallies hold. */
export function talliedBy({ namespace, queues, activities, tallies }: Worker): Count[] {
  return tallies.flatMap(({ minute, counters }) =>
    Object.entries(counters).flatMap(([counter, count]) => {
      const [subject = 0, queueIndex = 0] = counter
        .slice(1)
        .split(".")
        .map((digits) => Number.parseInt(digits, 36));
      const figure = FIGURES[Number(counter[0])];
      const queue = queues[queueIndex];
      const of = figure && isTime(figure) ? String(subject) : activities[subject];
      return figure && queue !== undefined && of !== undefined ? [{ namespace, queue, minute, figure, of, count }] : [];
    }),
  );
}
