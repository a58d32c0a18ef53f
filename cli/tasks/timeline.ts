// Works out where a job's time went from the runs that its tasks have on record. The command line and the console draw it.
import { sumOf } from "../../shared/protocol/collections.ts";
import { SECOND } from "../../shared/protocol/limits.ts";
import type { RunDescription, RunEnding, TaskDescription } from "../../shared/protocol/tasks.ts";
import type { Entry } from "./job-tree.ts";

/** A task is `ended` from its end until a retry. Time is `unknown` where its runs, or its tasks, are no longer kept. */
const PHASES = ["delayed", "waiting", "running", "backing off", "sleeping", "suspended", "ended", "unknown"] as const;
export type Phase = (typeof PHASES)[number];

export interface Span {
  phase: Phase;
  from: number;
  to: number;
}

export interface Total {
  phase: Phase;
  ms: number;
}

export interface TimelineTask {
  id: string;
  activity: string;
  /** How many forks lie above it. */
  depth: number;
  spans: Span[];
  totals: Total[];
}

export interface Timeline {
  from: number;
  to: number;
  /** Children are not counted, since their parent is suspended meanwhile. */
  totals: Total[];
  rows: (TimelineTask | { gap: string; depth: number })[];
}

const PHASE_AFTER: Record<RunEnding, Phase> = {
  failed: "backing off",
  slept: "sleeping",
  suspended: "suspended",
  forked: "suspended",
  handedBack: "waiting",
  lost: "ended",
  cancelled: "ended",
  completed: "ended",
  continued: "ended",
};

/** What a task did after the run `last` and until it was ready for `next`. */
function phaseBetween(last: RunDescription | undefined, next: { run: number; attempt: number }, ms: number): Phase {
  if (next.run !== (last?.run ?? 0) + 1) return "unknown";
  const hasStartedOver = last?.outcome === "failed" && next.attempt === 1;
  const usual = last?.outcome ? PHASE_AFTER[last.outcome] : "delayed";
  const phase = hasStartedOver ? "ended" : usual;
  // It takes a moment to find a task its place, and that is no delay that anybody asked for.
  return (phase === "delayed" || phase === "ended") && ms < SECOND ? "waiting" : phase;
}

/** A task's life without gaps, from its submission until its end or `now`. */
export function spansOf(task: TaskDescription, now: number): Span[] {
  const spans: Span[] = [];
  let reached = Date.parse(task.createdAt);
  function extend(phase: Phase, to: number): void {
    if (to <= reached) return;
    const previous = spans.at(-1);
    if (previous?.phase === phase) previous.to = to;
    else spans.push({ phase, from: reached, to });
    reached = to;
  }

  const end = task.finishedAt === undefined ? now : Date.parse(task.finishedAt);
  const timeOf = (time: string | undefined) => (time === undefined ? end : Math.min(end, Date.parse(time)));
  let last: RunDescription | undefined;

  const endedWaits = (task.endedWaits ?? []).map(({ from, to }) => ({ from: timeOf(from), to: timeOf(to) }));

  /** Fills the time from the last run until the task was ready for the next, with any waits that ended there. */
  function bridge(next: { run: number; attempt: number }, readyAt: number): void {
    const waits = endedWaits.filter(({ to }) => reached < to && to <= readyAt);
    const until = waits[0]?.from ?? readyAt;
    const isStillDelayed = task.run === 0 && task.state === "delayed" && waits.length === 0;
    extend(isStillDelayed ? "delayed" : phaseBetween(last, next, until - reached), until);
    for (const [index, { to }] of waits.entries()) {
      extend("waiting", to);
      extend("ended", waits[index + 1]?.from ?? readyAt);
    }
  }

  for (const run of task.runs) {
    bridge(run, timeOf(run.readyAt));
    extend("waiting", timeOf(run.startedAt));
    extend("running", timeOf(run.endedAt));
    last = run;
  }
  bridge({ run: task.run + 1, attempt: task.attempt }, timeOf(task.parkedAt));
  extend("waiting", end);
  return spans;
}

function totalsOf(spans: readonly Span[]): Total[] {
  const timeIn = (phase: Phase) => sumOf(spans, (span) => (span.phase === phase ? span.to - span.from : 0));
  return PHASES.map((phase) => ({ phase, ms: timeIn(phase) })).filter(({ ms }) => ms > 0);
}

/** The spans of a chain's tasks, with the time between them. A continuation is created as the task before it ends. */
function withGaps(spans: readonly Span[], from: number): Span[] {
  let reached = from;
  return spans.flatMap((span) => {
    const gap: Span = { phase: "unknown", from: reached, to: span.from };
    const own = { ...span, from: Math.max(reached, span.from) };
    reached = Math.max(reached, span.to);
    return [gap, own].filter((each) => each.to > each.from);
  });
}

function rowsOf(outline: readonly Entry[], depth: number, now: number): Timeline["rows"] {
  return outline.flatMap((entry): Timeline["rows"] => {
    if (!("task" in entry)) return [{ gap: entry.folded, depth }];
    const { id, activity } = entry.task;
    const spans = spansOf(entry.task, now);
    return [{ id, activity, depth, spans, totals: totalsOf(spans) }, ...rowsOf(entry.children, depth + 1, now)];
  });
}

/** The totals cover all of `tasks`, and the rows those that the outline shows. */
export function timelineOf(tasks: readonly TaskDescription[], outline: readonly Entry[], now: number): Timeline {
  const from = tasks.reduce((first, { createdAt }) => Math.min(first, Date.parse(createdAt)), Number.POSITIVE_INFINITY);
  const chain = tasks.filter(({ childIndex }) => childIndex === undefined);
  const inOrder = chain.flatMap((task) => spansOf(task, now)).sort((a, b) => a.from - b.from);
  const ends = tasks.map(({ finishedAt }) => (finishedAt === undefined ? now : Date.parse(finishedAt)));
  const to = ends.reduce((last, end) => Math.max(last, end), from);
  return { from, to, totals: totalsOf(withGaps(inOrder, from)), rows: rowsOf(outline, 0, now) };
}
