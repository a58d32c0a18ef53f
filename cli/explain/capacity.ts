import { sumOf } from "../../shared/protocol/collections.ts";
import { describeRequirement, hasUnitsFor, valueIn } from "../../shared/protocol/offers.ts";
import type { QueueDescription, UnservedAddress, WorkerDescription } from "../../shared/protocol/queues.ts";
import { quote } from "../../shared/protocol/text.ts";
import { count, names } from "../output/words.ts";
import { quarantineOf } from "./quarantine.ts";

interface Crowd {
  queue: QueueDescription;
  address: UnservedAddress;
  /** The live workers that could run the address's tasks. */
  serving: WorkerDescription[];
  /** The workers that the task in question has failed on. */
  avoids?: string[];
}

type Hindrance = "quarantined" | "avoided" | "full" | "shortOfUnits" | "earmarked" | "unknown";

function freeUnits({ resources = {}, resourcesInUse }: WorkerDescription) {
  const free = Object.entries(resources).map(([name, units]) => [name, units - (valueIn(resourcesInUse, name) ?? 0)]);
  return Object.fromEntries(free);
}

/** The other address, if any, for whose larger task this worker's units are being gathered. */
function earmarkOn({ id }: WorkerDescription, { queue, address }: Crowd): UnservedAddress | undefined {
  const competes = ({ needs = {} }: UnservedAddress) => Object.keys(needs).some((name) => valueIn(address.needs, name));
  return queue.unserved.find(
    (other) => other.oldestTaskId !== address.oldestTaskId && other.earmarkedWorker === id && competes(other),
  );
}

function hindranceOf(worker: WorkerDescription, crowd: Crowd): Hindrance {
  const { queue, address, avoids } = crowd;
  if (quarantineOf(worker, { queue: queue.name, activity: address.activity })) return "quarantined";
  if (avoids?.includes(worker.id)) return "avoided";
  if (worker.slotsInUse >= worker.concurrency) return "full";
  if (!hasUnitsFor(freeUnits(worker), address.needs)) return "shortOfUnits";
  return earmarkOn(worker, crowd) ? "earmarked" : "unknown";
}

/** Says what keeps each worker that could run an address's tasks from taking one now. */
export function capacityFacts(crowd: Crowd): string[] {
  const { address, serving } = crowd;
  const those = (hindrance: Hindrance) => serving.filter((worker) => hindranceOf(worker, crowd) === hindrance);
  const sentence = (hindrance: Hindrance, say: (who: string, isOne: boolean) => string) => {
    const ids = those(hindrance).map(({ id }) => id);
    return ids.length > 0 ? [say(names(ids, 3), ids.length === 1)] : [];
  };
  const slots = sumOf(serving, (worker) => worker.concurrency);
  const free = sumOf(serving, (worker) => Math.max(0, worker.concurrency - worker.slotsInUse));
  const offer = `${count(serving.length, "worker offers", "workers offer")} ${quote(address.activity)}`;
  const fitting =
    address.requires || address.needs ? ` and ${serving.length === 1 ? "has" : "have"} what is needed` : "";
  const units = describeRequirement({ needs: address.needs });
  return [
    `${offer}${fitting}, with ${count(slots, "slot")} in all and ${free > 0 ? free : "none"} free.`,
    ...sentence("shortOfUnits", (who, isOne) => `${who} ${isOne ? "has" : "have"} a slot, but not ${units} free.`),
    ...(address.earmarkedWorker === undefined
      ? []
      : [
          `The worker ${quote(address.earmarkedWorker)} is earmarked: it takes no smaller task until ${units} are free.`,
        ]),
    ...those("earmarked").map((worker) => {
      const { activity, needs } = earmarkOn(worker, crowd) ?? address;
      return `The worker ${quote(worker.id)} is earmarked for a ${quote(activity)} task that needs ${describeRequirement({ needs })}, and keeps its free units for that.`;
    }),
    ...sentence(
      "avoided",
      (who) =>
        `The task has failed on ${who}, so its retry waits for another worker: for a minute, or for 15 on a last attempt.`,
    ),
    ...sentence("quarantined", (who, isOne) => `${who} ${isOne ? "is" : "are"} quarantined for this activity.`),
    ...sentence("unknown", (who, isOne) => `${who} ${isOne ? "has" : "have"} room, but ${unknownCause(crowd)}.`),
  ];
}

/** A queue's description tells neither where its tasks have failed nor of the earmarks of other queues. */
function unknownCause({ address, avoids }: Crowd): string {
  const causes = [
    ...(avoids ? [] : ["the oldest task may be a retry, which waits a while for a worker that it has not failed on"]),
    ...(address.needs ? ["the units may be earmarked for a larger task of another queue"] : []),
  ];
  return causes.join(", or ") || "may not be picking up deliveries";
}
