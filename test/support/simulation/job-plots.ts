import type { Dice } from "../world/dice.ts";
import { newPlot, type Plot } from "./plots.ts";

const COMPLETING = ["plain", "plain", "plain", "flaky", "sleeper", "approval", "chain"] as const;
const FAILING = ["rejected", "doomed", "forgotten", "overdue", "abandoned"] as const;

interface Place {
  tag: string;
  /** How many more forks may be nested here. */
  levels: number;
  /** Whether a failure here fails the whole job, so that a retry of the job reaches it. */
  failsJob: boolean;
  failureChance: number;
}

/** A job of up to three levels of forks. Its children and joins may be continued, sleep, suspend and fail. */
export function newJobPlot(dice: Dice, tag: string): Plot {
  return newFork(dice, { tag, levels: 3, failsJob: true, failureChance: 0 });
}

/** One fork whose seats take two banks, and some of whose children have no seat at first. */
export function newWidePlot(dice: Dice, tag: string): Plot {
  const step = (place: number | string, kind: Plot["kind"]) => ({
    ...newPlot(dice, `${tag}.${place}`, kind),
    padding: undefined,
  });
  const children = Array.from({ length: 140 }, (_, index) => step(index, dice.chance(0.005) ? "mendable" : "plain"));
  return { ...newPlot(dice, tag, "fork"), fork: { children, join: step("j", "plain"), concurrency: 130 } };
}

function newFork(dice: Dice, place: Place): Plot {
  const { tag, levels } = place;
  const onFailure = dice.pick([undefined, "cancel", "continue"] as const);
  const goesOn = onFailure === "continue";
  const below = { levels: levels - 1, failsJob: place.failsJob && !goesOn, failureChance: goesOn ? 0.4 : 0.08 };
  const count = dice.chance(0.07) ? 0 : dice.between(1, levels + 2);
  const children = Array.from({ length: count }, (_, index) => newStep(dice, { ...below, tag: `${tag}.${index}` }));
  const join = dice.chance(0.65) ? newStep(dice, { ...place, tag: `${tag}.j`, levels: levels - 1 }) : undefined;
  const concurrency = dice.pick([undefined, 1, 2, 2]);
  return { ...newPlot(dice, tag, "fork"), fork: { children, join, concurrency, onFailure } };
}

function newStep(dice: Dice, place: Place): Plot {
  const queue = dice.chance(0.05) ? "limited" : dice.pick([undefined, "plain", "wide"]);
  const ofKind = (kind: Plot["kind"]) => ({ ...newPlot(dice, place.tag, kind), queue });
  if (dice.chance(place.levels * 0.13)) {
    if (dice.chance(0.75)) return { ...newFork(dice, place), queue };
    return { ...ofKind("chain"), next: newFork(dice, { ...place, tag: `${place.tag}.next` }) };
  }
  if (dice.chance(place.failureChance)) return ofKind(dice.pick(FAILING));
  return ofKind(place.failsJob && dice.chance(0.15) ? "mendable" : dice.pick(COMPLETING));
}
