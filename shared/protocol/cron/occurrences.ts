import { DAY, HOUR, MINUTE } from "../limits.ts";
import type { Cron } from "./expression.ts";
import { clockChange, type Zone } from "./zone.ts";

/** An expression in its zone. */
export interface Timetable {
  cron: Cron;
  zone: Zone;
}

/** The rarest date, a 29 February on one day of the week, comes round within 40 years. */
const HORIZON = 41 * 366 * DAY;

/**
 * The first occurrence strictly after an instant, by Debian cron's rules; undefined if there will never be one.
 * A "reading" is what the zone's clocks show, held as the instant at which UTC clocks show the same.
 */
export function nextOccurrence({ cron, zone }: Timetable, after: number): number | undefined {
  // Nothing fires in (after, from).
  let from = Math.floor(after) + 1;
  while (from < after + HORIZON) {
    const offset = zone(from - 1);
    const candidate = nextReading(cron, from + offset) - offset;
    const change = clockChange(zone, from - 1, Math.min(candidate, from + DAY));
    if (change !== undefined) {
      const inGap = candidate + offset < change + zone(change);
      if ((inGap && !cron.followsRealTime) || firesAt(cron, zone, change)) return change;
      from = change + 1;
    } else if (candidate > from + DAY) {
      // The clocks may change before then, which moves the candidate by a day at the most.
      from = Math.max(from + DAY, candidate - DAY);
    } else if (firesAt(cron, zone, candidate)) return candidate;
    else from = candidate + 1;
  }
  return undefined;
}

/** Up to `count` occurrences strictly after an instant. */
export function nextOccurrences(timetable: Timetable, after: number, count: number): number[] {
  const found: number[] = [];
  while (found.length < count) {
    const next = nextOccurrence(timetable, found.at(-1) ?? after);
    if (next === undefined) break;
    found.push(next);
  }
  return found;
}

/** The last `count` occurrences in (`after`, `until`], oldest first. Each is found by bisection, not by a walk. */
export function latestOccurrences(timetable: Timetable, after: number, until: number, count: number): number[] {
  const next = (instant: number) => nextOccurrence(timetable, instant) ?? Number.POSITIVE_INFINITY;
  const first = next(after);
  const found: number[] = [];
  let high = Math.floor(until);
  while (found.length < count && first <= high) {
    let latest = first;
    while (next(latest) <= high) {
      const middle = Math.floor((latest + high) / 2);
      const later = next(middle);
      if (later <= high) latest = later;
      else high = middle;
    }
    found.unshift(latest);
    high = latest - 1;
  }
  return found;
}

/** Whether the clocks show a matching time at an instant and, for a fixed time, show it for the first time. */
function firesAt(cron: Cron, zone: Zone, instant: number): boolean {
  const offset = zone(instant);
  if (nextReading(cron, instant + offset) !== instant + offset) return false;
  if (cron.followsRealTime) return true;
  const setBack = zone(instant - DAY) - offset;
  return setBack <= 0 || zone(instant - setBack) === offset;
}

/** The first matching reading at or after `from`. `parseCron` has made sure that there is one. */
function nextReading(cron: Cron, from: number): number {
  for (let midnight = Math.floor(from / DAY) * DAY; ; midnight += DAY) {
    if (!matchesDate(cron, new Date(midnight))) continue;
    for (const hour of cron.hours) {
      const start = midnight + hour * HOUR;
      const minute = start + HOUR > from ? cron.minutes.find((each) => start + each * MINUTE >= from) : undefined;
      if (minute !== undefined) return start + minute * MINUTE;
    }
  }
}

function matchesDate(cron: Cron, date: Date): boolean {
  if (Number.isNaN(date.getTime())) throw new RangeError("The time is beyond the range of dates.");
  if (!cron.months.includes(date.getUTCMonth() + 1)) return false;
  const day = cron.days.includes(date.getUTCDate());
  const weekday = cron.weekdays.includes(date.getUTCDay());
  return cron.eitherDay ? day || weekday : day && weekday;
}
