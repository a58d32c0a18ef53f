import * as z from "zod";
import type { Duration } from "../../shared/protocol/duration.ts";
import { duration, fields } from "../../shared/protocol/fields.ts";
import { LIMITS, SECOND } from "../../shared/protocol/limits.ts";
import type { Labels, Resources } from "../../shared/protocol/requirements.ts";
import { validate } from "../../shared/protocol/validate.ts";
import { fitsOneItem, workerProfile } from "../../shared/protocol/workers.ts";
import type { Activities, Handler } from "../activities/activities.ts";
import { batchSizeOf, keepingBatchSize } from "../activities/batch.ts";
import { middlewareList } from "../activities/middleware.ts";
import { type ConnectionOptions, connectionFields } from "../connection/target.ts";
import { tooLarge } from "./batches/mistakes.ts";
import { adopt, LEVELS, type Logger, silentLogger, stderrLogger } from "./logger.ts";
import { isInstance, membersOf } from "./methods.ts";
import { type WorkerMiddleware, withMiddleware } from "./middleware.ts";

export interface WorkerOptions<A = Activities> extends ConnectionOptions {
  /** In priority order: a free slot takes from the first queue that has work. */
  queues: readonly string[];
  /** Handlers by activity name, or an instance whose methods are the handlers. */
  activities: A;
  /** Wraps every run of a handler. The first is the outermost. */
  middleware?: readonly WorkerMiddleware[];
  /** Tasks pinned to this name come here. The worker takes unpinned tasks too. */
  node?: string;
  /** How many handlers run at once, over all the queues; default 10. */
  concurrency?: number;
  /** What this worker is, for the `requires` of tasks, such as `{ gpu: "a10g", vram: 24 }`. */
  labels?: Labels;
  /** How many whole units it has of each resource, for the `needs` of tasks, such as `{ gpu: 4 }`. */
  resources?: Resources;
  /** For how many affinity keys it counts as warm: those that it was given last. Default 1. */
  warmKeys?: number;
  /** Gives a slot out again when its handler has ignored its signal for this long, unless it holds units. Default: never. */
  replaceHungAfter?: Duration;
  /** Default: standard error, from `info` up. `false` logs nothing. */
  logger?: Logger | false;
}

export interface StopOptions {
  /** How long running handlers have to finish; default 25 s. */
  grace?: Duration;
}

export interface RunOptions extends StopOptions {
  /** Stops once the worker has had no task for this long, from 1 s. Default: never. */
  exitWhenIdle?: Duration;
}

const isLogger = (value: unknown) => LEVELS.every((level) => typeof (value as Logger | null)?.[level] === "function");

/** Every member of a plain object must be a handler. An instance may hold state beside its methods. */
const handlers = z.unknown().transform((holder, context) => {
  const isObject = typeof holder === "object" && holder !== null && !Array.isArray(holder);
  const found = new Map<string, Handler>();
  for (const [name, member] of isObject ? membersOf(holder) : []) {
    if (typeof member === "function") found.set(name, keepingBatchSize(member.bind(holder), member));
    else if (isObject && !isInstance(holder))
      context.addIssue({ code: "custom", path: [name], message: "must be a function" });
  }
  if (found.size === 0 || found.size > LIMITS.activitiesPerWorker) {
    const message = `must be an object whose own properties are 1 to ${LIMITS.activitiesPerWorker} functions, or an instance with as many methods`;
    context.addIssue({ code: "custom", message });
  }
  return found;
});

const workerOptions = fields({
  ...connectionFields,
  ...workerProfile,
  activities: handlers,
  middleware: middlewareList<WorkerMiddleware>(),
  concurrency: workerProfile.concurrency.default(10),
  replaceHungAfter: duration().optional(),
  logger: z
    .custom<Logger | false>(
      (value) => value === false || isLogger(value),
      `must be false, or have ${LEVELS.join(", ")}`,
    )
    .optional(),
});
const profile = fields(workerProfile).refine(...fitsOneItem);
const stopOptions = fields({ grace: duration().default(25 * SECOND) });
const runOptions = fields({ ...stopOptions.shape, exitWhenIdle: duration(SECOND).optional() });

export function readWorkerOptions(written: unknown) {
  const options = validate(workerOptions, written, "worker options");
  const { queues, node, concurrency, labels, resources, warmKeys, activities, logger = stderrLogger } = options;
  for (const [name, handler] of activities) {
    const size = batchSizeOf(handler);
    if (size !== undefined && size > concurrency) throw tooLarge(name, size, concurrency);
  }
  const wrapped = [...activities].map(
    ([name, handler]) => [name, withMiddleware(handler, options.middleware)] as const,
  );
  const offered = { queues, node, concurrency, labels, resources, warmKeys, activities: [...activities.keys()] };
  return {
    profile: validate(profile, offered, "worker options"),
    handlers: new Map(wrapped),
    replaceHungAfterMs: options.replaceHungAfter,
    logger: adopt(logger || silentLogger),
  };
}

export const readGrace = (written: StopOptions): number => validate(stopOptions, written, "options").grace;

export const readRunOptions = (written: RunOptions) => validate(runOptions, written, "options");
