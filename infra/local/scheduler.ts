import { systemClock } from "../../shared/protocol/clock.ts";
import { MINUTE, SECOND } from "../../shared/protocol/limits.ts";
import type { FunctionId } from "../../shared/protocol/names.ts";
import { TICK } from "../../shared/wiring.ts";
import type { Service } from "./calls.ts";
import { trigger } from "./lambda.ts";

const RETRY_MS = 2 * SECOND;

/**
 * Ticks a function now and every minute until `signal` aborts. Timer messages do not outlive the runtime, so ticks
 * ask for them to be replaced until one has succeeded.
 */
export function tickEveryMinute(serve: Service, id: FunctionId, signal: AbortSignal) {
  const first = trigger(serve, "scheduler", id, { ...TICK, rearm: true });
  const ended = first.then(async (outcome) => {
    let rearmed = outcome !== undefined;
    for (;;) {
      await systemClock.sleep(rearmed ? MINUTE : RETRY_MS, signal);
      if (signal.aborted) return;
      if (await trigger(serve, "scheduler", id, rearmed ? TICK : { ...TICK, rearm: true })) rearmed = true;
    }
  });
  return { first, ended };
}
