import type { WorkerDescription } from "../../shared/protocol/queues.ts";
import { quarantineOf } from "../explain/quarantine.ts";

/** Whether a worker is given tasks of any of these queues: it is active, and not quarantined for all that it offers. */
export function takesTasks(worker: WorkerDescription, queues = worker.queues): boolean {
  const serves = (queue: string) => worker.activities.some((activity) => !quarantineOf(worker, { queue, activity }));
  return worker.status === "active" && queues.some(serves);
}
