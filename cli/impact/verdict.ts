// Decides which demands no remaining worker could meet.
import { groupBy } from "../../shared/protocol/collections.ts";
import { needsPacked, PACKED_LABEL } from "../../shared/protocol/offers.ts";
import type { Placement } from "../../shared/protocol/placements.ts";
import type { WorkerDescription } from "../../shared/protocol/queues.ts";
import { addressKey } from "../explain/address.ts";
import { couldRun } from "../explain/serving.ts";
import { names } from "../output/words.ts";
import type { Demand } from "./demands.ts";
import type { Fleet } from "./removal.ts";

/** Demands that differ only in their counts and in the names of their sources. */
export type Alike = [Demand, ...Demand[]];

export interface Verdict {
  /** What only the workers that are taken away could run. */
  stranded: Alike[];
  /** What no worker could run even with those. */
  alreadyStranded: Alike[];
  doubts: string[];
}

const placementKey = (placement: Placement) => [placement.queue, addressKey(placement), needsPacked(placement)];

function caseOf({ placement, state, source }: Demand): string {
  const origin = source.kind === "task" ? [placementKey(source.placement), source.movable] : source.kind;
  return JSON.stringify([placementKey(placement), state, origin]);
}

const isServed = (placement: Placement, workers: WorkerDescription[]) =>
  workers.some((worker) => couldRun(worker, placement));

/** The inputs of a sequence are not read, which matters only where the last worker that can read any payload goes. */
function doubtsOnInputs(demands: Demand[], { affected, remaining }: Fleet): string[] {
  const atRisk = demands.filter(({ placement, hasUnreadInputs }) => {
    if (!hasUnreadInputs || !isServed(placement, remaining)) return false;
    const packed = { ...placement, requires: { ...placement.requires, ...PACKED_LABEL } };
    return isServed(packed, affected) && !isServed(packed, remaining);
  });
  if (atRisk.length === 0) return [];
  const sequences = names(atRisk.map(({ source }) => source.name));
  return [
    `The items of ${sequences} were not read, and no remaining worker could run one with bytes or a large input.`,
  ];
}

export function judge(demands: Demand[], fleet: Fleet): Verdict {
  const unserved = groupBy(demands, caseOf).filter(([{ placement }]) => !isServed(placement, fleet.remaining));
  const wasServed = ([{ placement }]: Alike) => isServed(placement, fleet.affected);
  return {
    stranded: unserved.filter(wasServed),
    alreadyStranded: unserved.filter((alike) => !wasServed(alike)),
    doubts: doubtsOnInputs(demands, fleet),
  };
}
