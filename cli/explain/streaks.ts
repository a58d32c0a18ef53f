import { groupBy, sumOf } from "../../shared/protocol/collections.ts";
import { HOUR } from "../../shared/protocol/limits.ts";
import type { QueueDescription } from "../../shared/protocol/queues.ts";
import { quote } from "../../shared/protocol/text.ts";
import { count, relative } from "../output/words.ts";
import type { Finding, Surroundings } from "./finding.ts";

/** Fewer failures in a row are what retries are for. */
const FAILURES_NEEDED = 10;
/** A streak lasts until the worker's next success, which may be long after the cause has gone. */
const RECENT_MS = HOUR;

/**
 * One finding for each activity that most of its workers keep failing. It tells an outage from tasks that fail now and
 * then, and holds while the retries are running too.
 */
export function explainStreaks({ name, workers }: QueueDescription, { now, command }: Surroundings): Finding[] {
  const streaks = workers
    .flatMap(({ failing = [] }) => failing)
    .filter(({ queue, lastAt }) => queue === name && now - Date.parse(lastAt) < RECENT_MS);

  return groupBy(streaks, ({ activity }) => activity).flatMap((alike): Finding[] => {
    const { activity, lastAt, message } = alike.reduce((a, b) => (b.lastAt > a.lastAt ? b : a));
    const offering = workers.filter(({ activities }) => activities.includes(activity)).length;
    const failures = sumOf(alike, ({ tasks }) => tasks);
    if (failures < FAILURES_NEEDED || alike.length <= offering / 2) return [];

    const who = offering === 1 ? "Its only worker has" : `${alike.length} of its ${count(offering, "worker")} have`;
    const listing = command("tasks list", [], { queue: name, activity, state: "delayed" });
    return [
      {
        level: "slow",
        reason: "ACTIVITY_FAILING",
        queue: name,
        headline: `${quote(activity)} keeps failing on ${quote(name)}.`,
        facts: [
          `${who} failed at least ${count(failures, "run")} with no success since.`,
          `The last began ${relative(lastAt, now)}, and ended in ${quote(message.replace(/\s+/g, " "))}.`,
        ],
        remedies: [{ advice: "See the tasks that wait for another attempt", command: listing }],
      },
    ];
  });
}
