// What is known of the tasks that are parked at one address, and the commands that reach exactly those.
import type { QueueDescription, UnservedAddress, WorkerDescription } from "../../shared/protocol/queues.ts";
import type { TaskDescription } from "../../shared/protocol/tasks.ts";
import { meaningOf, offerFlags, requirementFlags } from "../flags/requirements.ts";
import { isChild } from "../tasks/jobs.ts";
import type { Remedy, Surroundings } from "./finding.ts";
import { destinationsOf, filterFor } from "./moving.ts";
import { startingWorker } from "./remedies.ts";
import { isAtWork, placementAt, placementOf } from "./serving.ts";

export interface Case extends Surroundings {
  queue: QueueDescription;
  address: UnservedAddress;
  /** The queue's workers that the census counts. */
  pool: WorkerDescription[];
  /** The queue's workers that could run the tasks, whatever their status. */
  fit: WorkerDescription[];
  /** The tasks that were asked about. None where the question is about the whole address. */
  tasks: TaskDescription[];
}

export function startWorker({ queue, address, command }: Case, advice: string): Remedy {
  return startingWorker(advice, command, { queue: queue.name, node: address.node, ...offerFlags(address) });
}

/** The move after which a worker that is there could run the tasks, if there is such a move. */
export function moving({ queue, address, tasks, workers, command }: Case, them: string): Remedy[] {
  const only = tasks.length === 1 ? tasks[0] : undefined;
  const placement = only ? placementOf(only) : placementAt(queue.name, address);
  const [destination] = destinationsOf(placement, workers.filter(isAtWork));
  if (!destination) return [];
  const { flags, worker } = destination;
  const move = only
    ? command("tasks move", [only.id], flags)
    : command("tasks move", [], { ...filterFor(placement), state: "parked", ...flags });
  return [{ advice: `Or, if ${worker} can run ${them}, move ${them}`, command: move }];
}

export function cancelling({ queue, address, tasks, command }: Case, them: string): Remedy {
  const [task] = tasks;
  const advice = `Or, if nothing should run ${them}, cancel`;
  if (task && tasks.every((each) => isChild(each) && each.root === task.root)) {
    return { advice: `${advice} the job`, command: command("tasks cancel", [task.root]) };
  }
  if (task && tasks.length === 1) return { advice: `${advice} it`, command: command("tasks cancel", [task.id]) };
  const { activity, node } = address;
  const asksTheSame = (other: UnservedAddress) =>
    other.activity === activity && other.node === node && meaningOf(other) === meaningOf(address);
  const asksMore = (other: UnservedAddress) => other.activity === activity && meaningOf(other) !== meaningOf({});
  const filter = {
    queue: queue.name,
    activity,
    node,
    ...requirementFlags(address),
    "without-requirements": !asksMore(address) && queue.unserved.some(asksMore),
    state: "parked",
  };
  // No filter tells tasks with bytes or large payloads from the others that wait beside them.
  if (queue.unserved.filter(asksTheSame).length > 1) {
    return { advice: `${advice} ${them} by id. This lists other tasks too`, command: command("tasks", [], filter) };
  }
  return { advice: `${advice} ${them}`, command: command("tasks cancel", [], filter) };
}
