import { sweep } from "../shared/operations/sweep.ts";
import { defineFunction } from "./handler.ts";
import { tick } from "./records.ts";
import { consumeWakeups } from "./wakeups.ts";

export const createHandler = defineFunction("expiry", (ctx, event) => {
  const ticked = tick.safeParse(event);
  return ticked.success ? sweep(ctx, ticked.data) : consumeWakeups(ctx, "timers", event);
});
