// Takes workers, or some of their activities, away in thought.
import type { TextMap } from "../../shared/protocol/metadata.ts";
import { meets } from "../../shared/protocol/offers.ts";
import type { WorkerDescription } from "../../shared/protocol/queues.ts";
import { quote } from "../../shared/protocol/text.ts";
import { isAtWork } from "../explain/serving.ts";
import { misspelling } from "../explain/spelling.ts";

/** A worker is meant if it has every label, one of the nodes, one of the ids, and one of the activities. */
export interface Removal {
  label?: TextMap;
  node?: string[];
  worker?: string[];
  /** With these, the workers stay and lose only them. */
  activity?: string[];
}

export interface Fleet {
  /** The workers that are meant, whatever their status, since they may have been cordoned in preparation. */
  affected: WorkerDescription[];
  /** The workers that would still take tasks, with the activities that they would have. */
  remaining: WorkerDescription[];
}

function isMeant(worker: WorkerDescription, { label, node, worker: ids, activity }: Removal): boolean {
  const isAmong = (wanted: string[] | undefined, own: (string | null)[]) =>
    wanted === undefined || wanted.some((name) => own.includes(name));
  return (
    meets(worker, { requires: label }) &&
    isAmong(node, [worker.node]) &&
    isAmong(ids, [worker.id]) &&
    isAmong(activity, worker.activities)
  );
}

export function afterRemoval(workers: WorkerDescription[], removal: Removal): Fleet {
  const { activity: lost } = removal;
  const remaining = workers.filter(isAtWork).flatMap((worker) => {
    if (!isMeant(worker, removal)) return [worker];
    return lost ? [{ ...worker, activities: worker.activities.filter((name) => !lost.includes(name)) }] : [];
  });
  return { affected: workers.filter((worker) => isMeant(worker, removal)), remaining };
}

/** A sentence for each name that takes nothing away. A misspelt one must not pass for a harmless removal. */
export function unmatchedNames(workers: WorkerDescription[], removal: Removal): string[] {
  const namesOf = {
    node: ({ node }: WorkerDescription) => node ?? [],
    worker: ({ id }: WorkerDescription) => id,
    activity: ({ activities }: WorkerDescription) => activities,
  };
  const matchesNone = (narrowed: Removal) => !workers.some((worker) => isMeant(worker, narrowed));
  const unmatched = (["node", "worker", "activity"] as const).flatMap((flag) =>
    (removal[flag] ?? [])
      .filter((name) => matchesNone({ ...removal, [flag]: [name] }))
      .map((name) =>
        [`--${flag} ${quote(name)} takes nothing away.`, ...misspelling(name, workers.flatMap(namesOf[flag]))].join(
          " ",
        ),
      ),
  );
  return unmatched.length === 0 && matchesNone(removal) ? ["No worker has those labels."] : unmatched;
}
