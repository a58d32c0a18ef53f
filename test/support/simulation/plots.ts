import type { Dice } from "../world/dice.ts";
import type { World } from "../world/index.ts";

/** A task's input: what its handler is to do. Every plot that completes gives back its `tag` and `padding`. */
export interface Plot {
  kind: keyof typeof KINDS;
  tag: string;
  workMs: number;
  /** Makes the payload too large to be stored with its task. */
  padding?: string;
  /** The header that every run must be given. */
  trace?: string;
}

const done = ({ tag, padding }: Plot) => ({ tag, padding });
const plain = (plot: Plot): Plot => ({ ...plot, kind: "plain" });
const fail = () => {
  throw new Error("planned");
};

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
  chain: { end: (plot, ctx) => ctx.continueWith({ activity: "common", queue: "plain", input: plain(plot) }) },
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
};

export function newPlot(dice: Dice, tag: string, kind?: Plot["kind"]): Plot {
  return {
    kind: kind ?? (dice.chance(0.4) ? "plain" : dice.pick(Object.keys(KINDS) as Plot["kind"][])),
    tag,
    workMs: dice.between(0, dice.pick([20, 300, 2000])),
    padding: dice.chance(0.15) ? "p".repeat(3000) : undefined,
  };
}

export const resultOf = (plot: Plot) => JSON.parse(JSON.stringify(done(plot)));

/** The handler of every activity. */
export const perform = (world: World) => async (plot: Plot, ctx) => {
  if (ctx.headers.trace !== plot.trace) world.fail(new Error(`${plot.tag} was run with the wrong headers`));
  await world.sleep(plot.workMs, ctx.signal);
  ctx.signal.throwIfAborted();
  return KINDS[plot.kind].end(plot, ctx, world);
};
