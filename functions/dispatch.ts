import { defineFunction } from "./handler.ts";
import { consumeWakeups } from "./wakeups.ts";

export const createHandler = defineFunction("dispatch", (ctx, event) => consumeWakeups(ctx, "redrive", event));
