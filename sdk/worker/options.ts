import * as z from "zod";
import type { Duration } from "../../shared/protocol/duration.ts";
import { duration, fields } from "../../shared/protocol/fields.ts";
import { LIMITS, SECOND } from "../../shared/protocol/limits.ts";
import { validate } from "../../shared/protocol/validate.ts";
import { workerProfile } from "../../shared/protocol/workers.ts";
import type { Activities, Handler } from "../activities.ts";
import { type ConnectionOptions, connectionFields } from "../target.ts";
import { LEVELS, type Logger, silentLogger, stderrLogger, withFields } from "./logger.ts";

export interface WorkerOptions<A = Activities> extends ConnectionOptions {
  /** In priority order: a free slot takes from the first queue that has work. */
  queues: readonly string[];
  /** Handlers by activity name. */
  activities: A;
  /** Tasks pinned to this name come here. The worker takes unpinned tasks too. */
  node?: string;
  /** How many handlers run at once, over all the queues; default 10. */
  concurrency?: number;
  /** Gives a slot out again when its handler has ignored its signal for this long. Default: never. */
  replaceHungAfter?: Duration;
  /** Default: standard error, from `info` up. `false` logs nothing. */
  logger?: Logger | false;
}

export interface StopOptions {
  /** How long running handlers have to finish; default 25 s. */
  grace?: Duration;
}

const isLogger = (value: unknown) => LEVELS.every((level) => typeof (value as Logger | null)?.[level] === "function");

const handlers = z.custom<Activities>().superRefine((value, context) => {
  const entries = typeof value === "object" && value !== null && !Array.isArray(value) ? Object.entries(value) : [];
  if (entries.length === 0 || entries.length > LIMITS.activitiesPerWorker) {
    const message = `must be an object whose own properties are 1 to ${LIMITS.activitiesPerWorker} functions`;
    context.addIssue({ code: "custom", message });
  }
  for (const [name, handler] of entries) {
    if (typeof handler !== "function")
      context.addIssue({ code: "custom", path: [name], message: "must be a function" });
  }
});

const workerOptions = fields({
  ...connectionFields,
  ...workerProfile,
  activities: handlers,
  concurrency: workerProfile.concurrency.default(10),
  replaceHungAfter: duration().optional(),
  logger: z
    .custom<Logger | false>(
      (value) => value === false || isLogger(value),
      `must be false, or have ${LEVELS.join(", ")}`,
    )
    .optional(),
});
const profile = fields(workerProfile);
const stopOptions = fields({ grace: duration().default(25 * SECOND) });

export function readWorkerOptions(written: unknown) {
  const options = validate(workerOptions, written, "worker options");
  const { queues, node, concurrency, activities, logger = stderrLogger } = options;
  const bound = Object.entries(activities).map(([name, handler]): [string, Handler] => [
    name,
    handler.bind(activities),
  ]);
  return {
    profile: validate(profile, { queues, node, concurrency, activities: Object.keys(activities) }, "worker options"),
    handlers: new Map(bound),
    replaceHungAfterMs: options.replaceHungAfter,
    logger: withFields(logger || silentLogger, {}),
  };
}

export const readGrace = (written: StopOptions): number => validate(stopOptions, written, "options").grace;
