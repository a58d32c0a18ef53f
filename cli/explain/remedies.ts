// Remedies whose commands need a value that only the operator can choose. Each gives an example that runs as it is.
import type { RateLimit } from "../../shared/protocol/queues.ts";
import { perSecond } from "../output/words.ts";
import type { CommandWriter, Remedy } from "./finding.ts";

const EXAMPLE_MODULE = "activities.mjs";
const HIGHEST_RATE = 100_000;

export function startingWorker(advice: string, command: CommandWriter, flags: Parameters<CommandWriter>[2]): Remedy {
  return {
    advice: `${advice}. Here ${EXAMPLE_MODULE} is your file that exports each activity as a function`,
    command: command("work", [EXAMPLE_MODULE], flags),
  };
}

export const raisingTo = (limit: string): string =>
  `Raise the limit, for example to ${limit}, if what the tasks call can take it`;

/** Doubles a rate, or starts one that is 0. An override replaces the burst too, so `write` has to repeat that. */
export function raisingRate(limit: RateLimit, write: (rate: string, burst: string | undefined) => string): Remedy[] {
  const raised = Math.min(HIGHEST_RATE, 2 * limit.perSecond || 1);
  if (raised === limit.perSecond) return [];
  const burst = limit.burst > 1 ? String(limit.burst) : undefined;
  return [{ advice: raisingTo(perSecond(raised)), command: write(String(raised), burst) }];
}
