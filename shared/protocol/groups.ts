import type * as z from "zod";
import { fields, flag, integer, name } from "./fields.ts";
import { LIMITS } from "./limits.ts";
import { type RateLimit, rateLimit } from "./queues.ts";

/** What a group allows. It needs at least one of `concurrency`, `rateLimit` and `ordered`. */
export interface GroupOptions {
  /** Names the group within its namespace, across all queues. */
  key: string;
  /** How many of its tasks may run at once, from 1 to 1,000. */
  concurrency?: number;
  /** How fast its tasks may start. */
  rateLimit?: { perSecond: number; burst?: number };
  /** One at a time, in the order submitted. A task keeps its turn until it and its continuations have ended. */
  ordered?: boolean;
}

/** What an operator can set on a group. */
export type GroupLimits = Pick<GroupOptions, "concurrency" | "rateLimit">;

const limitFields = { concurrency: integer(1, LIMITS.groupConcurrency).optional(), rateLimit: rateLimit.optional() };

export const groupLimits = fields(limitFields).refine(
  (limits) => limits.concurrency !== undefined || limits.rateLimit !== undefined,
  "must have concurrency or rateLimit",
);

export const groupOptions = fields({ key: name, ...limitFields, ordered: flag.optional() })
  .refine(
    (group) => group.concurrency !== undefined || group.rateLimit !== undefined || group.ordered === true,
    "must have concurrency, rateLimit or ordered",
  )
  .refine((group) => !group.ordered || (group.concurrency ?? 1) === 1, {
    path: ["concurrency"],
    message: "must be 1, or left out, for an ordered group",
  });

export interface GroupDescription {
  key: string;
  namespace: string;
  /** The limits in force; null where there is none. An idle group has none unless they are overridden. */
  concurrency: number | null;
  rateLimit: RateLimit | null;
  ordered: boolean;
  /** Whether an operator has set the limits. */
  overridden: boolean;
  paused: boolean;
  /** How many of its tasks are running. */
  running: number;
  /** How many permits are taken: by those, by tasks that wait for a worker, and by handlers that ignore their abort. */
  permits: number;
  /** The ids of up to 100 of the tasks that hold them, the longest first. */
  holders: string[];
  /** Those of the holders whose runs were ended for them, and whose handlers may not have stopped. */
  unstopped: string[];
  /** In an ordered group, the first task of the job whose turn it is. */
  turn: string | null;
  /** How many tasks wait for a permit. Beyond 1,000 it is `estimated`. A submit that failed midway may count for a while. */
  waiting: number;
  estimated: boolean;
  oldestWaitMs: number;
}

export const uniqueOptions = fields({ key: name });

export function debounceOptions(span: (min?: number) => z.ZodType<number>) {
  return fields({ key: name, window: span(1), maxWait: span(1).optional() }).refine(
    ({ window, maxWait = window }) => maxWait >= window,
    { path: ["maxWait"], message: "must be at least as long as window" },
  );
}
