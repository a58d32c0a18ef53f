// Finds the smallest move after which some worker could run tasks that none can run now.
import { meets, ownConditions, valueIn } from "../../shared/protocol/offers.ts";
import type { Movable, Placement } from "../../shared/protocol/placements.ts";
import type { WorkerDescription } from "../../shared/protocol/queues.ts";
import type { Labels } from "../../shared/protocol/requirements.ts";
import { quote } from "../../shared/protocol/text.ts";
import { isBounds, requirementFlags } from "../flags/requirements.ts";
import { couldRun } from "./serving.ts";

export interface Destination {
  /** What has to change. */
  changes: Movable[];
  /** The flags of `tasks move` that change it. */
  flags: { "to-queue"?: string; "to-require": string[]; clear: string[] };
  /** Names a worker that could then run them, for a sentence. */
  worker: string;
}

/** A bound such as `vram>=24` and a task's `needs` are taken as real, so a worker that is too small is no destination. */
function destinationOn(worker: WorkerDescription, placement: Placement): Destination | undefined {
  const queue = worker.queues.includes(placement.queue) ? placement.queue : worker.queues[0];
  const isUnpinned = placement.node !== undefined && placement.node !== worker.node;
  const unmet = ownConditions(placement)
    .filter(([name, condition]) => !isBounds(condition) && !meets(worker, { requires: { [name]: condition } }))
    .map(([name]) => name);
  const kept = Object.entries(placement.requires ?? {}).filter(([name]) => !unmet.includes(name));
  if (queue === undefined) return undefined;
  if (!couldRun(worker, { ...placement, queue, node: undefined, requires: Object.fromEntries(kept) })) return undefined;

  const replaced: Labels = Object.fromEntries(
    Object.entries(worker.labels ?? {}).filter(([name]) => unmet.includes(name)),
  );
  const dropped = unmet.filter((name) => valueIn(replaced, name) === undefined);
  const changes: Movable[] = [];
  if (queue !== placement.queue) changes.push("queue");
  if (isUnpinned) changes.push("node");
  if (unmet.length > 0) changes.push("requires");
  const flags = {
    "to-queue": queue === placement.queue ? undefined : queue,
    "to-require": requirementFlags({ requires: replaced }).require,
    clear: [...(isUnpinned ? ["node"] : []), ...dropped.map((name) => `requires.${name}`)],
  };
  return changes.length > 0 ? { changes, flags, worker: `a worker like ${quote(worker.id)}` } : undefined;
}

/** Another queue is the largest change, and to drop a condition is a larger one than to give it another value. */
const sizeOf = ({ flags }: Destination) =>
  (flags["to-queue"] === undefined ? 0 : 100) + 2 * flags.clear.length + flags["to-require"].length;

/** The moves that would bring tasks of this placement to one of the workers, smallest first. */
export function destinationsOf(placement: Placement, workers: WorkerDescription[]): Destination[] {
  return workers.flatMap((worker) => destinationOn(worker, placement) ?? []).sort((a, b) => sizeOf(a) - sizeOf(b));
}

/** The filter that selects the tasks of a placement. */
export function filterFor(placement: Placement) {
  const { queue, activity, node } = placement;
  const { require: conditions, need } = requirementFlags(placement);
  const asksNothing = conditions.length + need.length === 0;
  return { queue, activity, node, require: conditions, need, "without-requirements": asksNothing };
}
