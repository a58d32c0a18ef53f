// A task that waits for another attempt is neither parked nor failed, so no queue's description tells of it.
import type { Client } from "../../sdk/index.ts";
import { compareText, groupBy } from "../../shared/protocol/collections.ts";
import { SECOND } from "../../shared/protocol/limits.ts";
import type { TaskDescription } from "../../shared/protocol/tasks.ts";
import { quote } from "../../shared/protocol/text.ts";
import { gist } from "../output/causes.ts";
import { count, relative } from "../output/words.ts";
import type { Finding, Surroundings } from "./finding.ts";

const DELAYED_READ = 100;
/** Delayed tasks share a list with suspended ones, of which there may be too many to read past. */
const READING_MS = 1.5 * SECOND;

export interface Delayed {
  tasks: TaskDescription[];
  isWhole: boolean;
}

/** The newest delayed tasks of a namespace, or of one of its queues. */
export async function readDelayed(client: Client, where: { namespace?: string; queue?: string }): Promise<Delayed> {
  const signal = AbortSignal.timeout(READING_MS);
  const tasks: TaskDescription[] = [];
  try {
    for await (const task of client.tasks.list({ ...where, state: "delayed" }, { signal })) {
      if (tasks.push(task) === DELAYED_READ) return { tasks, isWhole: false };
    }
  } catch (error) {
    if (!signal.aborted) throw error;
  }
  return { tasks, isWhole: !signal.aborted };
}

/** A task keeps its last error when a later run puts it to sleep, so that error must be of its latest run. */
export const waitsToRetry = ({ state, run, attempts }: TaskDescription): boolean =>
  state === "delayed" && attempts.at(-1)?.run === run;

/** One finding for each activity that has tasks waiting for another attempt. */
export function explainRetries({ tasks, isWhole }: Delayed, { now, command }: Surroundings): Finding[] {
  const soonestFirst = tasks.filter(waitsToRetry).sort((a, b) => compareText(a.nextRunAt ?? "", b.nextRunAt ?? ""));
  return groupBy(soonestFirst, ({ queue, activity }) => JSON.stringify([queue, activity])).map((alike) => {
    const [{ id, queue, activity, error, nextRunAt }] = alike;
    const amount = `${isWhole ? "" : "At least "}${count(alike.length, `${quote(activity)} task`)}`;
    const due = nextRunAt === undefined ? "" : `, ${relative(nextRunAt, now)}`;
    return {
      level: "slow",
      reason: "RETRYING",
      queue,
      headline: `${amount} on ${quote(queue)} ${alike.length === 1 ? "waits" : "wait"} for another attempt.`,
      facts: [`${quote(id)} is due first${due}. Its last attempt ended in: ${gist(error)}`],
      remedies: [
        { advice: "See its input, attempts and stack", command: command("tasks describe", [id]) },
        { advice: "List the delayed tasks", command: command("tasks list", [], { queue, activity, state: "delayed" }) },
      ],
    };
  });
}
