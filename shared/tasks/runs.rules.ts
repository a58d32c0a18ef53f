// A task's record of its runs. It is part of the task's item, so keeping it takes no write of its own.

import { isoTime } from "../protocol/clock.ts";
import type { ErrorData } from "../protocol/errors.ts";
import { LIMITS } from "../protocol/limits.ts";
import type { RunDescription } from "../protocol/tasks.ts";
import { trim } from "../protocol/text.ts";
import type { RuleContext } from "./endings.rules.ts";
import { inline } from "./fields.rules.ts";
import type { Cause } from "./follow-ups.rules.ts";
import { type Draft, type FailedRun, isIn, type PlainRun, type Task, type TaskIn } from "./task.rules.ts";

type Running = TaskIn<"running">;

const SHORT_MESSAGE_LENGTH = 200;

/** What a failed run's short error leaves out. It is a payload, so a large one moves out of the task's item. */
export type RestOfError = Partial<Pick<ErrorData, "message" | "details">>;

function failedRun({ attempt, run, status }: Running, { code, message, details }: ErrorData, now: number): FailedRun {
  const { worker, node, waitedMs, since: startedAt } = status;
  const error = { code, message: trim(message, SHORT_MESSAGE_LENGTH) };
  const rest: RestOfError = { message: message === error.message ? undefined : message, details };
  const isWhole = rest.message === undefined && Object.values(details).every((value) => value === undefined);
  const times = { waitedMs, startedAt, endedAt: now };
  return { attempt, run, worker, node, ...times, error, rest: isWhole ? undefined : inline(rest) };
}

function plainRun({ attempt, run, createdAt, status }: Running, outcome: PlainRun[2], now: number): PlainRun {
  const { worker, node, since, waitedMs = 0 } = status;
  const tookMs = Math.floor(now) - since;
  const row = [run, attempt, outcome, since - Math.floor(createdAt), waitedMs, tookMs, worker] as const;
  return node === undefined ? [...row] : [...row, node];
}

/** A worker quotes only its latest error, so one that has been dropped this long ago has almost surely been replaced. */
const MOST_DROPPED_ON = 64;

function withFailedRun<One extends Draft>(task: One, run: FailedRun): One {
  const all = [...(task.history ?? []), run];
  const dropped = all.slice(0, -LIMITS.failedRunsKept).map(({ worker }) => worker);
  const droppedOn = [...new Set([...(task.droppedOn ?? []), ...dropped])].slice(-MOST_DROPPED_ON);
  return {
    ...task,
    history: all.slice(-LIMITS.failedRunsKept),
    droppedOn: droppedOn.length > 0 ? droppedOn : undefined,
  };
}

const runsWith = ({ runs = [] }: Draft, run: PlainRun) => [...runs, run].slice(-LIMITS.otherRunsKept);

/** Records the run that has just gone wrong. */
export function recordFailure(task: Running, error: ErrorData, now: number): Running {
  return withFailedRun(task, failedRun(task, error, now));
}

/** Records the run that has just ended without an error. */
export function recordRun(task: Running, outcome: PlainRun[2], now: number): Running {
  return { ...task, runs: runsWith(task, plainRun(task, outcome, now)) };
}

/** Records a run that has been ended for its handler, as by a cancel or a hand-back, unless it is on record already. */
export function recordEndedRun(task: Draft, { now }: RuleContext, { before }: Cause): Draft {
  const { status, history, runs } = task;
  if (!isIn(before, "running") || status.state === "running") return task;
  if (history?.at(-1)?.run === before.run || runs?.at(-1)?.[0] === before.run) return task;
  if (status.state === "failed") return withFailedRun(task, failedRun(before, status.error, now));
  const outcome = status.state === "cancelled" ? "cancelled" : "handedBack";
  return { ...task, runs: runsWith(task, plainRun(before, outcome, now)) };
}

/** Records a wait that no run will account for. */
export function recordEndedWait(task: Draft, { now }: RuleContext, { before }: Cause): Draft {
  if (!isIn(before, "parked")) return task;
  const wait: [number, number] = [Math.floor(before.status.since), Math.floor(now)];
  return { ...task, endedWaits: [...(task.endedWaits ?? []), wait].slice(-LIMITS.otherRunsKept) };
}

/** A run may be ended before the start that a rate limit gave it, or by a function whose clock is behind. */
function timesOf(startedAt: number, waitedMs = 0, endedAt?: number) {
  const readyAt = startedAt - waitedMs;
  if (endedAt === undefined) return { readyAt: isoTime(readyAt), startedAt: isoTime(startedAt) };
  const end = Math.max(readyAt, endedAt);
  return { readyAt: isoTime(readyAt), startedAt: isoTime(Math.min(startedAt, end)), endedAt: isoTime(end) };
}

function describeFailed(failed: FailedRun, rest: RestOfError | undefined): RunDescription {
  const { run, attempt, worker, node, waitedMs, startedAt, endedAt } = failed;
  const error = { ...failed.error, retryable: false, details: {}, ...rest };
  const outcome = error.code === "WORKER_LOST" ? "lost" : "failed";
  return { run, attempt, ...timesOf(startedAt, waitedMs, endedAt), worker, node, outcome, error };
}

function describePlain({ createdAt }: Draft, plain: PlainRun): RunDescription {
  const [run, attempt, outcome, startedAfterMs, waitedMs, tookMs, worker, node] = plain;
  const startedAt = Math.floor(createdAt) + startedAfterMs;
  return { run, attempt, ...timesOf(startedAt, waitedMs, startedAt + tookMs), worker, node, outcome };
}

function describePresent({ run, attempt, status }: Running): RunDescription {
  return { run, attempt, ...timesOf(status.since, status.waitedMs), worker: status.worker, node: status.node };
}

/** Every run that is on record, oldest first. `rests` has what has been read of their errors, by run. */
export function runsOf(task: Task, rests?: ReadonlyMap<number, RestOfError>): RunDescription[] {
  const failed = (task.history ?? []).map((entry) => describeFailed(entry, rests?.get(entry.run)));
  const plain = (task.runs ?? []).map((row) => describePlain(task, row));
  const present = isIn(task, "running") ? [describePresent(task)] : [];
  return [...failed, ...plain, ...present].sort((a, b) => a.run - b.run);
}
