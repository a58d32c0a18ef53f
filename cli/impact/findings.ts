// Puts stranded work into words, with what can be done about it.
import { sumOf } from "../../shared/protocol/collections.ts";
import { describeRequirement } from "../../shared/protocol/offers.ts";
import type { WorkerDescription } from "../../shared/protocol/queues.ts";
import { quote } from "../../shared/protocol/text.ts";
import type { CommandWriter, Remedy } from "../explain/finding.ts";
import { destinationsOf, filterFor } from "../explain/moving.ts";
import { startingWorker } from "../explain/remedies.ts";
import { offerFlags } from "../flags/requirements.ts";
import { count, names } from "../output/words.ts";
import type { Demand } from "./demands.ts";
import type { Alike } from "./verdict.ts";

const NOUNS: Record<Demand["state"], [one: string, many?: string]> = {
  parked: ["parked task"],
  running: ["running task"],
  delayed: ["delayed task"],
  suspended: ["suspended task"],
  child: ["child still to start", "children still to start"],
  join: ["join still to start", "joins still to start"],
  cleanup: ["cleanup that may be needed", "cleanups that may be needed"],
  schedule: ["schedule"],
  sequence: ["sequence"],
};

export const countOf = (alike: Alike): number => sumOf(alike, (demand) => demand.count);

const isToCome = ({ state }: Demand) => state === "child" || state === "join" || state === "cleanup";

export function headlineOf(alike: Alike): string {
  const [{ state, placement }] = alike;
  const pinned = placement.node === undefined ? "" : `, for the node ${quote(placement.node)}`;
  const requirement = describeRequirement(placement);
  const needing = requirement && `, needing ${requirement}`;
  return `${count(countOf(alike), ...NOUNS[state])}: ${quote(placement.activity)} on ${quote(placement.queue)}${pinned}${needing}.`;
}

export function factsOf(alike: Alike): string[] {
  const [first] = alike;
  const sources = names(
    alike.map(({ source }) => source.name),
    3,
  );
  if (isToCome(first)) return [`From the ${first.source.kind}${alike.length > 1 ? "s" : ""} ${sources}.`];
  const isRunning = first.state === "running";
  return [
    `${sources}.`,
    ...(isRunning ? ["A running task cannot be moved. Let it finish, or move it once it waits."] : []),
  ];
}

/** How to make the demands ask for what a remaining worker has, if any has their activity. */
function changing(alike: Alike, remaining: WorkerDescription[], command: CommandWriter): Remedy[] {
  const [first] = alike;
  const { source, placement } = first;
  const destinations = destinationsOf(placement, remaining);
  const [smallest] = destinations;
  if (!smallest) return [];
  if (source.kind !== "task") {
    const advice = `Change the ${source.kind}'s definition, or its queue's defaults, to suit a remaining worker. This shows it`;
    return [{ advice, command: command(`${source.kind} describe`, [source.name]) }];
  }

  const destination = destinations.find(({ changes }) => changes.every((part) => source.movable.includes(part)));
  if (!destination) {
    const advice =
      `A move of ${quote(source.name)} would not help, since this was given explicitly or by the queue's defaults, and is not ` +
      "inherited. Keep a worker for it, or move each such task once it has parked";
    return [{ advice, command: command("tasks move", [], { ...filterFor(placement), ...smallest.flags }) }];
  }
  const what = isToCome(first) ? "move what starts it" : "move it";
  const advice = `If ${destination.worker} can do this work, ${what}`;
  const move =
    alike.length === 1
      ? command("tasks move", [source.name], destination.flags)
      : command("tasks move", [], { ...filterFor(source.placement), ...destination.flags });
  return [{ advice, command: move }];
}

export function remediesFor(alike: Alike, remaining: WorkerDescription[], command: CommandWriter): Remedy[] {
  const remedies = changing(alike, remaining, command);
  if (remedies.length > 0) return remedies;
  const [{ placement }] = alike;
  const flags = { queue: placement.queue, node: placement.node, ...offerFlags(placement) };
  return [startingWorker("No remaining worker suits it, so keep one that does, or start one", command, flags)];
}
