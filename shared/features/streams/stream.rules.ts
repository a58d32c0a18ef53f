// A stream is a row of pages, and its task says how many of them count. So one write of the task both adds a page and
// proves that its run is still the task's, and a task that has ended has the whole of its stream.

import { TaskberthError } from "../../protocol/errors.ts";
import { LIMITS } from "../../protocol/limits.ts";
import type { Chunk } from "../../protocol/streams.ts";
import type { RuleContext } from "../../tasks/endings.rules.ts";
import type { Stream } from "../../tasks/fields.rules.ts";
import type { Cause } from "../../tasks/follow-ups.rules.ts";
import { type Draft, isIn, isReturning, runsUnder, type Task, type TaskIn } from "../../tasks/task.rules.ts";

/** The chunks of one request. `restarted` marks the first of them. */
export interface Page {
  number: number;
  values: unknown[];
  restarted: boolean;
}

/** The place of a chunk. */
export interface Place {
  page: number;
  index: number;
}

export function placeOf(cursor: string): Place {
  const [page = 0, index = 0] = cursor.split("-").map(Number);
  return { page, index };
}

export function chunksOf({ number, values, restarted }: Page, after?: Place): Chunk[] {
  const chunks = values.map((value, index) => ({
    value,
    cursor: `${number}-${index}`,
    restarted: restarted && index === 0,
  }));
  return number === after?.page ? chunks.slice(after.index + 1) : chunks;
}

export function hasBatch({ stream, status }: TaskIn<"running">, batch: number): boolean {
  return stream?.token === status.token && stream.batch >= batch;
}

/** The stream with one more page. It is named after the run that begins it. Throws where it would be too long. */
export function lengthened({ stream, status: { token } }: TaskIn<"running">, batch: number, pageBytes: number): Stream {
  const bytes = (stream?.bytes ?? 0) + pageBytes;
  const limit = LIMITS.streamBytes;
  if (bytes <= limit) return { id: stream?.id ?? token, pages: (stream?.pages ?? 0) + 1, bytes, token, batch };
  const message = `The job's stream would be ${bytes} bytes of JSON; the limit is ${limit} (64 MiB), over all its runs.`;
  throw new TaskberthError("PAYLOAD_TOO_LARGE", message, { details: { field: "stream", bytes, limit } });
}

/** A page counts as a report of progress. */
export function withStream(task: TaskIn<"running">, stream: Stream, now: number): Task {
  return { ...task, stream, restarted: undefined, status: { ...task.status, progressAt: now } };
}

/** Whether a task needs a stream's items: it has that stream, or its run may be about to begin it. */
export const needsStream = (task: Task, id: string): boolean => task.stream?.id === id || runsUnder(task, id);

/** Notes a run that failed or was lost, or that had emitted something when it was handed back or cancelled. */
export function noteUnfinishedRun(task: Draft, _: RuleContext, { before }: Cause): Draft {
  if (!isIn(before, "running")) return task;
  const hasGoneWrong = task.history?.at(-1)?.run === before.run;
  const wasCutShort = isReturning(task) || task.status.state === "cancelled";
  const hasEmitted = before.stream?.token === before.status.token;
  return hasGoneWrong || (wasCutShort && hasEmitted) ? { ...task, restarted: true } : task;
}
