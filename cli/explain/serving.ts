// Matching's rule for who can run what, applied to descriptions.
import { PACKED_LABEL, serves } from "../../shared/protocol/offers.ts";
import type { Placement } from "../../shared/protocol/placements.ts";
import type { UnservedAddress, WorkerDescription } from "../../shared/protocol/queues.ts";
import type { Options } from "../../shared/protocol/tasks.ts";

/** A description lists only the labels that a worker's user gave it. */
function offerOf({ labels, resources, plainPayloadsOnly }: WorkerDescription) {
  return { labels: plainPayloadsOnly ? labels : { ...labels, ...PACKED_LABEL }, resources };
}

/** Whether the worker could run such a task if it were active and doing nothing else. */
export function couldRun(worker: WorkerDescription, placement: Placement): boolean {
  const profile = { activities: worker.activities, node: worker.node ?? undefined, ...offerOf(worker) };
  return worker.queues.includes(placement.queue) && serves(profile, placement);
}

/** Whether the worker can be counted on to take new tasks. */
export const isAtWork = ({ status }: WorkerDescription): boolean => status === "active" || status === "starting";

interface Described {
  queue: string;
  activity: string;
  options: Pick<Options, "node" | "requires" | "needs">;
  packedPayloads?: boolean;
}

export function placementOf({ queue, activity, options, packedPayloads }: Described): Placement {
  const requires = packedPayloads ? { ...options.requires, ...PACKED_LABEL } : options.requires;
  return { queue, activity, node: options.node, requires, needs: options.needs };
}

export function placementAt(queue: string, { activity, node, requires, needs }: UnservedAddress): Placement {
  return { queue, activity, node: node ?? undefined, requires, needs };
}
