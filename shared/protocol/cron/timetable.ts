import * as z from "zod";
import { isoTime } from "../clock.ts";
import { fields, integer, time } from "../fields.ts";
import { nearest, quote } from "../text.ts";
import { validate } from "../validate.ts";
import { CronError, parseCron } from "./expression.ts";
import { nextOccurrence, nextOccurrences, type Timetable } from "./occurrences.ts";
import { findZone } from "./zone.ts";

/** When a schedule fires, as it is written. */
export interface Timing {
  cron: string;
  timeZone: string;
}

/** Check them together with `refuseBadTiming`. */
export const timingFields = {
  cron: z.string('must be a cron expression, such as "30 2 * * *"'),
  timeZone: z.string('must be an IANA time zone, such as "Europe/Riga"').default("UTC"),
};

/** From here on every zone follows its standing rule, so a verdict does not depend on the day it is given. */
const UNDER_STANDING_RULES = Date.UTC(2040, 0);

/** Refuses a malformed expression, an unknown zone, and a pair of them that never fires. */
export function refuseBadTiming({ cron: expression, timeZone }: Timing, context: z.RefinementCtx): void {
  const refuse = (field: keyof Timing, message: string) => context.addIssue({ code: "custom", path: [field], message });
  try {
    const cron = parseCron(expression);
    const zone = findZone(timeZone);
    if (!zone) {
      refuse("timeZone", `is not an IANA time zone; the nearest is ${quote(nearestZone(timeZone))}`);
    } else if (cron.followsRealTime && nextOccurrence({ cron, zone }, UNDER_STANDING_RULES) === undefined) {
      refuse("cron", `can never fire: the clocks of ${quote(timeZone)} skip every time that it names`);
    }
  } catch (error) {
    if (!(error instanceof CronError)) throw error;
    refuse("cron", error.message);
  }
}

function nearestZone(written: string): string | undefined {
  const known = ["UTC", ...Intl.supportedValuesOf("timeZone")];
  const city = `/${written.trim().toLowerCase().replaceAll(" ", "_")}`;
  return known.find((name) => name.toLowerCase().endsWith(city)) ?? nearest(written, known);
}

/** Reads a timing that was checked when it was declared. Throws if this runtime cannot read it after all. */
export function timetableOf({ cron, timeZone }: Timing): Timetable {
  const zone = findZone(timeZone);
  if (!zone) throw new Error(`The time zone ${quote(timeZone)} is not known to this version of Node.`);
  return { cron: parseCron(cron), zone };
}

const preview = fields({ ...timingFields, after: time, count: integer(1, 10_000).default(5) }).superRefine(
  refuseBadTiming,
);

/** The times at which a schedule would fire, strictly after `after`. Throws INVALID_REQUEST naming the cause. */
export function previewSchedule(request: z.input<typeof preview>): string[] {
  const { after, count, ...timing } = validate(preview, request, "schedule");
  return nextOccurrences(timetableOf(timing), after, count).map(isoTime);
}
