// A minute of a queue is stored as one or more sheets, which are written once and added up by their reader.

import * as z from "zod";
import { isoTime } from "../../protocol/clock.ts";
import { compareText, groupBy, sumOf } from "../../protocol/collections.ts";
import {
  ACTIVITIES_A_MINUTE,
  type ActivityCounts,
  type Percentiles,
  type QueueMinute,
} from "../../protocol/history.ts";
import { MINUTE } from "../../protocol/limits.ts";
import { digest } from "../../table/digest.rules.ts";
import { type Count, type Entry, entrySchema, type Figure, isTime, middleOf, summed } from "./counts.rules.ts";

export const sheetSchema = z.object({
  namespace: z.string(),
  queue: z.string(),
  minute: z.number(),
  entries: z.array(entrySchema),
  /** Digests of the ids of the workers whose tallies it has. Each worker counts once in a minute. */
  workers: z.array(z.string()).optional(),
  backlog: z.number().optional(),
  incomplete: z.literal(true).optional(),
});
export type Sheet = z.output<typeof sheetSchema>;

export type Place = Pick<Sheet, "namespace" | "queue" | "minute">;

/** A count, and the worker from which it was read. */
export type WorkerCount = Count & { worker: string };

/** Stands for the activities that a minute does not name. No activity has this name. */
const OTHERS = "";

/** Sums the entries, and names only the busiest activities. */
function condensed(entries: readonly Entry[]): Entry[] {
  const named = entries.filter(({ figure, of }) => !isTime(figure) && of !== OTHERS);
  const totals = groupBy(named, ({ of }) => of).map((own) => ({ of: own[0].of, total: totalOf(own) }));
  const busiest = totals.sort((a, b) => b.total - a.total || compareText(a.of, b.of)).slice(0, ACTIVITIES_A_MINUTE);
  const kept = new Set(busiest.map(({ of }) => of));
  return summed(
    entries.map(({ figure, of, count }) => ({ figure, of: isTime(figure) || kept.has(of) ? of : OTHERS, count })),
  );
}

const totalOf = (entries: readonly Entry[]) => sumOf(entries, ({ count }) => count);

const placeOf = ({ namespace, queue, minute }: Place) => ({ namespace, queue, minute });

const byPlace = <One extends Place>(counts: readonly One[]) =>
  groupBy(counts, (count) => JSON.stringify(placeOf(count)));

/** One sheet for each queue and minute. */
export function sheetsOf(counts: readonly Count[]): Sheet[] {
  return byPlace(counts).map((own) => ({ ...placeOf(own[0]), entries: condensed(own) }));
}

/** One sheet for each queue and minute, which says that its counts may be too low. */
export function warningsOf(places: readonly Place[]): Sheet[] {
  return byPlace(places).map(([place]) => ({ ...placeOf(place), entries: [], incomplete: true }));
}

/** One sheet for each queue and minute, which says whose tallies it has. */
export function sheetsOfWorkers(counts: readonly WorkerCount[]): Sheet[] {
  return byPlace(counts).map((own) => {
    const workers = [...new Set(own.map(({ worker }) => worker))].map((id) => digest(id).slice(0, 8));
    return { ...placeOf(own[0]), entries: condensed(own), workers };
  });
}

/** Leaves out each sheet that has a worker of an earlier one. The sweep's comes first, and any other has one worker. */
function withoutRepeats(sheets: readonly Sheet[]): Sheet[] {
  const counted = new Set<string>();
  return sheets.filter(({ workers = [] }) => {
    if (workers.some((worker) => counted.has(worker))) return false;
    for (const worker of workers) counted.add(worker);
    return true;
  });
}

const withFigure = (entries: readonly Entry[], figure: Figure) => entries.filter((entry) => entry.figure === figure);

function countsIn(entries: readonly Entry[]): ActivityCounts {
  const sum = (figure: Figure) => totalOf(withFigure(entries, figure));
  return { started: sum("started"), completed: sum("completed"), failed: sum("failed"), retried: sum("retried") };
}

function percentilesOf(bands: readonly Entry[]): Percentiles | null {
  if (bands.length === 0) return null;
  const rising = bands.toSorted((a, b) => Number(a.of) - Number(b.of));
  const at = (share: number) => {
    let left = share * totalOf(bands);
    for (const { of, count } of rising) {
      left -= count;
      if (left <= 0) return middleOf(Number(of));
    }
    return 0;
  };
  return { p50: at(0.5), p95: at(0.95) };
}

/** What a reader knows of a minute beyond its sheets. */
export interface Coverage {
  /** The backlog where no sheet has one. */
  backlog: number | null;
  incomplete: boolean;
}

export function describeMinute(minute: number, sheets: readonly Sheet[], coverage: Coverage): QueueMinute {
  const entries = condensed(withoutRepeats(sheets).flatMap((sheet) => sheet.entries));
  const named = entries.filter(({ figure, of }) => !isTime(figure) && of !== OTHERS);
  const activities = groupBy(named, ({ of }) => of).sort((a, b) => compareText(a[0].of, b[0].of));
  return {
    at: isoTime(minute * MINUTE),
    backlog: sheets.find(({ backlog }) => backlog !== undefined)?.backlog ?? coverage.backlog,
    ...countsIn(entries),
    waitMs: percentilesOf(withFigure(entries, "wait")),
    runMs: percentilesOf(withFigure(entries, "run")),
    byActivity: Object.fromEntries(activities.map((own) => [own[0].of, countsIn(own)])),
    incomplete: coverage.incomplete || sheets.some(({ incomplete }) => incomplete),
  };
}
