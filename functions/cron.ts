import { validate } from "../shared/protocol/validate.ts";
import { syncSchedules } from "../shared/services/operations/declared-schedules.ts";
import { defineFunction } from "./handler.ts";
import { tick } from "./records.ts";

export const createHandler = defineFunction("cron", async (ctx, event) => {
  validate(tick, event, "tick");
  await syncSchedules(ctx);
});
