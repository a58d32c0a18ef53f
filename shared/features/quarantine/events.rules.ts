import type { Event } from "../../diagnosis/events.rules.ts";
import { digest } from "../../table/digest.rules.ts";
import type { Profile } from "../../workers/worker.rules.ts";
import type { Work } from "./conduct.rules.ts";

/** One quarantine has one event of each type, however often it is raised. `episode` is a time that tells it from others. */
export function quarantineEvent(
  type: "WorkerQuarantined" | "WorkerRestored",
  { id: worker, namespace, node }: Profile,
  { queue, activity }: Work,
  { episode, summary }: { episode: number; summary: string },
  now: number,
): Event {
  const detail = { namespace, worker, node: node ?? null, queue, activity, summary };
  return { id: digest([type, worker, queue, activity, episode]), namespace, type, time: now, detail };
}
