import { isDeepStrictEqual } from "node:util";
import { collect } from "../../../cli/output/listing.ts";
import { BrokenPromise } from "../promises/index.ts";
import type { Dice } from "../world/dice.ts";
import type { World } from "../world/index.ts";
import { talking } from "./audience.ts";
import { book } from "./booking.ts";

/** A task's input: what its handler is to do. One that completes by itself gives back its `tag` and `padding`. */
export interface Plot {
  kind: keyof typeof KINDS;
  tag: string;
  workMs: number;
  /** Makes the payload too large to be stored with its task. */
  padding?: string;
  /** Whether its handler emits chunks. */
  talks?: boolean;
  /** Whether its handler first goes through steps and waits. */
  books?: boolean;
  /** The header that every run must be given. */
  trace?: string;
  /** Where it is to run as a child or a join, if not on its parent's queue. */
  queue?: string;
  fork?: { children: Plot[]; join?: Plot; concurrency?: number; onFailure?: "cancel" | "continue" };
  /** For a chain, its next step if that is not a plain one. */
  next?: Plot;
  /** For a join, how the children must have ended. */
  joins?: Ending[];
}

/** `error` is a code. */
export interface Ending {
  result?: unknown;
  error?: string;
}

/** What a broken machine throws, whatever the plot. */
export const BREAKDOWN = "device lost";

const done = ({ tag, padding }: Plot) => ({ tag, padding });
const plain = (plot: Plot): Plot => ({ ...plot, kind: "plain", joins: undefined, books: undefined });
const fail = () => {
  throw new Error("planned");
};

function fork({ fork: { children, join, ...options }, trace }: Plot, ctx) {
  const step = (plot: Plot) => ({
    activity: "common",
    queue: plot.queue,
    input: { ...plot, trace },
    ...KINDS[plot.kind].options,
  });
  const joinStep = join && step({ ...join, joins: children.map(endingOf) });
  return ctx.fork(children.map(step), { ...options, join: joinStep });
}

/** For each kind of plot: how its handler ends, the options that it needs, and the error it is meant to end in. */
export const KINDS = {
  plain: { end: done },
  flaky: { end: (plot, ctx) => (ctx.attempt === 1 ? fail() : done(plot)) },
  patient: {
    end: (plot, ctx) => (ctx.attempt < 5 ? ctx.retry({ after: plot.workMs / 4, error: "planned" }) : done(plot)),
    options: { retry: { for: "1d" } },
  },
  extender: {
    end: (plot, ctx, world) => ctx.extend("1m").then(() => world.sleep("4s", ctx.signal).then(() => done(plot))),
    options: { timeout: "3s" },
  },
  doomed: { end: fail, error: "ACTIVITY_FAILED" },
  rejected: { end: (_plot, ctx) => ctx.reject("planned"), error: "REJECTED" },
  sleeper: { end: (plot, ctx) => ctx.sleep(plot.workMs * 3, plain(plot)) },
  approval: { end: (plot, ctx) => (ctx.resumeValue === plot.tag ? done(plot) : ctx.suspend({ key: "go" })) },
  forgotten: { end: (_plot, ctx) => ctx.suspend({ timeout: "3s" }), error: "TIMED_OUT" },
  chain: {
    end: (plot, ctx) => ctx.continueWith({ activity: "common", queue: "plain", input: plot.next ?? plain(plot) }),
  },
  fork: { end: fork },
  reporter: {
    end: (plot, ctx) => ctx.progress(done(plot)).then(() => done(plot)),
    options: { progressTimeout: "20s" },
  },
  slow: {
    end: (plot, ctx, world) => (ctx.attempt === 1 ? world.sleep("1m", ctx.signal).then(fail) : done(plot)),
    options: { timeout: "3s" },
  },
  deaf: {
    end: (plot, ctx, world) => (ctx.attempt === 1 ? world.sleep("8s").then(() => "too late") : done(plot)),
    options: { timeout: "3s" },
  },
  overdue: {
    end: (_plot, _ctx, world) => world.sleep("5s"),
    options: { timeout: "2s", retry: { maxAttempts: 1 } },
    error: "TIMED_OUT",
    onlyInJobs: true,
  },
  /** It needs a retry of its job. */
  mendable: { end: (plot, ctx) => (ctx.run === 1 ? ctx.reject("mendable") : done(plot)), onlyInJobs: true },
  /** It waits for somebody to cancel it. */
  abandoned: {
    end: (plot, ctx, world) =>
      plot.workMs % 2 ? ctx.suspend() : world.sleep("5s", ctx.signal).then(() => ctx.suspend()),
    error: "CANCELLED",
    onlyInJobs: true,
  },
};

const ORDINARY_KINDS = Object.keys(KINDS).filter((kind) => !KINDS[kind].onlyInJobs) as Plot["kind"][];

export function newPlot(dice: Dice, tag: string, kind?: Plot["kind"]): Plot {
  const plot: Plot = {
    kind: kind ?? (dice.chance(0.4) ? "plain" : dice.pick(ORDINARY_KINDS)),
    tag,
    workMs: dice.between(0, dice.pick([20, 300, 2000])),
    padding: dice.chance(0.15) ? "p".repeat(3000) : undefined,
  };
  if (plot.kind !== "fork") return plot;
  const [join, ...children] = ["j", 0, 1].map((place) => newPlot(dice, `${tag}.${place}`, "plain"));
  return { ...plot, fork: { children, join: dice.pick([join, undefined]), concurrency: dice.between(1, 2) } };
}

/** How a plot ends, with all that it starts, unless somebody cancels it. */
export function endingOf(plot: Plot): Ending {
  const { error } = KINDS[plot.kind];
  if (error) return { error };
  if (plot.next) return endingOf(plot.next);
  if (!plot.fork) return { result: JSON.parse(JSON.stringify(done(plot))) };
  const { children, join, onFailure } = plot.fork;
  const endings = children.map(endingOf);
  if (onFailure !== "continue" && endings.some((ending) => ending.error)) return { error: "CHILD_FAILED" };
  return join ? endingOf(join) : { result: endings.map(({ result = null }) => result) };
}

export const resultOf = (plot: Plot) => endingOf(plot).result;

/** A plot and all that it starts. */
export function plotsIn(plot: Plot): Plot[] {
  const { children = [], join } = plot.fork ?? {};
  return [plot, ...[...children, join, plot.next].filter(Boolean).flatMap(plotsIn)];
}

function checkChildren(world: World, { tag, joins }: Plot, outcomes): void {
  const stateOf = ({ error }: Ending) => (error === "CANCELLED" ? "cancelled" : error ? "failed" : "completed");
  const expected = joins.map((ending, index) => [index, stateOf(ending), ending.result, ending.error]);
  const seen = outcomes.map(({ index, state, result, error }) => [index, state, result, error?.code]);
  if (isDeepStrictEqual(seen, expected)) return;
  const brief = (rows) => JSON.stringify(rows, (key, value) => (key === "padding" ? undefined : value));
  world.fail(new BrokenPromise(3, `the join ${tag} was given ${brief(seen)}, and not ${brief(expected)}`));
}

/** The handler of every activity. */
export const perform = (world: World) => async (plot: Plot, ctx) => {
  if (ctx.headers.trace !== plot.trace) world.fail(new Error(`${plot.tag} was run with the wrong headers`));
  if (plot.books) await book(plot, ctx, world);
  const work = () => world.sleep(plot.workMs, ctx.signal);
  await (plot.talks ? talking(ctx, work) : work());
  ctx.signal.throwIfAborted();
  try {
    if (plot.joins) checkChildren(world, plot, await collect(ctx.children()));
  } catch (error) {
    // An outage would use up its attempts.
    if (error.code === "UNAVAILABLE") return ctx.sleep("1s");
    throw error;
  }
  return KINDS[plot.kind].end(plot, ctx, world);
};
