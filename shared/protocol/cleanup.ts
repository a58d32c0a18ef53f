import { fields, name, payload } from "./fields.ts";
import { LIMITS } from "./limits.ts";
import { received, type Sending } from "./packing.ts";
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

/** The definition of a schedule or a sequence, with the input of its cleanup checked. That cannot be an object. */
export function withReceivedCleanup<Definition extends { cleanup?: Cleanup }>(
  definition: Definition,
  { isPacked }: Sending,
) {
  const { cleanup } = definition;
  const input = received(cleanup?.input, ["cleanup", "input"], { isPacked, isSmall: true });
  return { ...definition, cleanup: cleanup && { ...cleanup, input } };
}
