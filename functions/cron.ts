import { syncSchedules } from "../shared/features/schedules/declared.ts";
import { validate } from "../shared/protocol/validate.ts";
import { defineFunction } from "./handler.ts";
import { tick } from "./records.ts";

export const createHandler = defineFunction("cron", async (ctx, event) => {
  validate(tick, event, "tick");
  await syncSchedules(ctx);
});
