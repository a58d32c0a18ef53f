import * as z from "zod";
import { fields, integer } from "../../shared/protocol/fields.ts";
import { LIMITS, SECOND } from "../../shared/protocol/limits.ts";

/** `false` leaves the alarm out. With a threshold, it fires at that value or above. */
export type AlarmSetting = boolean | { readonly threshold: number };

/** Each comment says what the alarm's threshold counts. Unless it names a default, that is 1. */
export interface AlarmSettings {
  /** Addresses that nobody has served for their queue's `unservedAlarmAfter`. */
  readonly unserved?: AlarmSetting;
  /** Seconds that a task at the front of a backlog has waited; default `backlogAlarmAfter`. */
  readonly backlogAge?: AlarmSetting;
  /** Tasks that fail for good in one minute. */
  readonly failedTasks?: AlarmSetting;
  /** Sequences that stand at a failed item. */
  readonly blockedSequences?: AlarmSetting;
  /** Intake messages that are refused in one minute. */
  readonly intakeSetAside?: AlarmSetting;
  /** Messages in the dead-letter queues together. */
  readonly deadLetters?: AlarmSetting;
  /** The functions' errors in a minute, in three minutes of five. */
  readonly functionErrors?: AlarmSetting;
  /** Throttled invocations in a minute, in three minutes of five. */
  readonly functionThrottles?: AlarmSetting;
  /** Minutes without a sweep, from 3 to 1,440; default 5. */
  readonly sweepStopped?: AlarmSetting;
  /** Pages that the rule on the bus fails to deliver in one minute. */
  readonly pagingFailed?: AlarmSetting;
}

function setting(min: number, max: number) {
  const rule = "must be true, false, or an object such as { threshold: 10 }";
  return z
    .custom((value) => typeof value === "boolean" || typeof value === "object", rule)
    .transform((value) => (typeof value === "boolean" ? undefined : value))
    .pipe(fields({ threshold: integer(min, max) }).optional())
    .optional();
}

const count = setting(1, 1_000_000_000);

export const alarmSettings = fields({
  unserved: count,
  backlogAge: setting(1, LIMITS.longestWaitMs / SECOND),
  failedTasks: count,
  blockedSequences: count,
  intakeSetAside: count,
  deadLetters: count,
  functionErrors: count,
  functionThrottles: count,
  // Two sweeps can be two minutes apart, and CloudWatch looks back one day at most at a metric of minutes.
  sweepStopped: setting(3, 24 * 60),
  pagingFailed: count,
} satisfies Record<keyof AlarmSettings, z.ZodType>);
