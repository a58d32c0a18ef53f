import { fields, name, payload } from "./fields.ts";
import { LIMITS } from "./limits.ts";
import { refuseBadInput } from "./stored-input.ts";

/** A task that undoes a job's work. It is created once each time that the job fails for good or is cancelled. */
export interface Cleanup {
  activity: string;
  input?: unknown;
  /** By default, the queue of the job's first task. */
  queue?: string;
}

export const cleanupOptions = fields({ activity: name, input: payload, queue: name.optional() });

/** The `cleanup` of a schedule or a sequence, which is stored with its other options. */
export const standingCleanup = cleanupOptions.superRefine(refuseBadInput(LIMITS.standingCleanupBytes));
