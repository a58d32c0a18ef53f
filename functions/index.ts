import type { Platform } from "../shared/platform.ts";
import type { FunctionId } from "../shared/protocol/names.ts";
import { createHandler as admin } from "./admin.ts";
import { createHandler as census } from "./census.ts";
import { createHandler as cron } from "./cron.ts";
import { createHandler as dispatch } from "./dispatch.ts";
import { createHandler as expiry } from "./expiry.ts";
import type { Handler } from "./handler.ts";
import { createHandler as intake } from "./intake.ts";
import { createHandler as submit } from "./submit.ts";

/** Each function's factory, for runtimes that host them all. */
export const HANDLERS: Record<FunctionId, (platform: Platform) => Handler> = {
  submit,
  census,
  admin,
  intake,
  dispatch,
  expiry,
  cron,
};
