import { sumOf } from "../../shared/protocol/collections.ts";
import type { ActivityCounts, Percentiles, QueueMinute } from "../../shared/protocol/history.ts";
import { table } from "./table.ts";
import { dim, type Text } from "./text.ts";
import { briefTime, count } from "./words.ts";

const times = (figures: Percentiles | null) => figures && `${briefTime(figures.p50)} / ${briefTime(figures.p95)}`;

const label = ({ at, incomplete }: QueueMinute) => `${at.slice(0, 16).replace("T", " ")}${incomplete ? " *" : ""}`;

const COUNTS = {
  STARTED: ({ started }: ActivityCounts) => started,
  COMPLETED: ({ completed }: ActivityCounts) => completed,
  FAILED: ({ failed }: ActivityCounts) => failed,
  RETRIED: ({ retried }: ActivityCounts) => retried,
};

const hasFigures = (minute: QueueMinute) =>
  minute.runMs !== null || (minute.backlog ?? 0) + sumOf(Object.values(COUNTS), (figure) => figure(minute)) > 0;

function minutesTable(minutes: QueueMinute[]): Text[] {
  return table(minutes, {
    "MINUTE (UTC)": label,
    BACKLOG: ({ backlog }) => backlog,
    ...COUNTS,
    "WAIT P50 / P95": ({ waitMs }) => times(waitMs),
    "RUN P50 / P95": ({ runMs }) => times(runMs),
  });
}

function activitiesTable(minutes: QueueMinute[]): Text[] {
  const rows = minutes.flatMap((minute) =>
    Object.entries(minute.byActivity).map(([activity, counts]) => ({ minute, activity, ...counts })),
  );
  return table(rows, {
    "MINUTE (UTC)": ({ minute }) => label(minute),
    ACTIVITY: ({ activity }) => activity,
    ...COUNTS,
  });
}

/** The minutes in which something happened, and what is known of the others. */
export function historyView(minutes: QueueMinute[], { byActivity = false }): Text[] {
  const shown = minutes.filter(hasFigures);
  // The last minute is always incomplete, because it is not over.
  const unknown = minutes.slice(0, -1).filter((one) => !hasFigures(one) && (one.incomplete || one.backlog === null));
  const quiet = minutes.length - shown.length - unknown.length;
  const [firstUnknown] = unknown;
  const notes = [
    shown.some(({ incomplete }) => incomplete) && "* The minute is not over, or its counts may be too low.",
    quiet > 0 && `Nothing waited, started or ended in ${count(quiet, shown.length > 0 ? "other minute" : "minute")}.`,
    firstUnknown && `${count(unknown.length, "minute")} may have gone unrecorded, the first at ${firstUnknown.at}.`,
    minutes.length === 0 && "No minute has begun since then.",
  ].filter((note) => typeof note === "string");
  if (shown.length === 0) return notes;
  return [
    ...(byActivity ? activitiesTable(shown) : minutesTable(shown)),
    ...(notes.length > 0 ? ["", ...notes.map(dim)] : []),
  ];
}
