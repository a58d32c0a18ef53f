import * as z from "zod";
import type { Duration } from "../../shared/protocol/duration.ts";
import { duration, fields } from "../../shared/protocol/fields.ts";
import { validate } from "../../shared/protocol/validate.ts";
import { type Scope, scopeFields } from "../connection/target.ts";

/** When to give up on a call. A request that was already sent may still take effect. */
export interface CallLimits {
  /** The call rejects with the signal's reason. A submit rejects with ABORTED, so that it can name its task. */
  signal?: AbortSignal;
  /** For the whole call with its retries, or for each page of a listing. The call rejects with WAIT_TIMEOUT. */
  timeout?: Duration;
}

export type ScopedLimits = CallLimits & Scope;

export const limitFields = {
  signal: z.instanceof(AbortSignal, { error: "must be an AbortSignal" }).optional(),
  timeout: duration().optional(),
};

const limits = fields(limitFields);
const scopedLimits = fields({ ...scopeFields, ...limitFields });

/** A number is the index that `ids.map(client.intake.delete)` passes along, and sets no limit. */
export function readLimits(options: CallLimits = {}) {
  return validate(limits, typeof options === "number" ? {} : options, "options");
}

export const readScopedLimits = (options: ScopedLimits = {}) => validate(scopedLimits, options, "options");
