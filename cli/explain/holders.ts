import { groupBy } from "../../shared/protocol/collections.ts";
import { nobodyServes, type QueueDescription } from "../../shared/protocol/queues.ts";
import type { TaskDescription } from "../../shared/protocol/tasks.ts";
import { quote } from "../../shared/protocol/text.ts";
import { names, span } from "../output/words.ts";
import { addressKey, explainAddress } from "./address.ts";
import type { Finding, Surroundings } from "./finding.ts";
import { parkedAddress } from "./task.ts";

/** A task that others wait for, with its own queue. */
export interface Blocker {
  task: TaskDescription;
  queue: QueueDescription;
}

export type Account = Pick<Finding, "level" | "facts" | "remedies" | "rootReason">;

export const isParkedOnQueue = ({ state, waitsForGroup }: TaskDescription) => state === "parked" && !waitsForGroup;

/** Says what the holders of permits are doing, those in the same case together. They are stuck only if each is. */
export function explainHolders(holders: Blocker[], around: Surroundings): Account {
  const caseOf = ({ task }: Blocker) =>
    JSON.stringify(
      isParkedOnQueue(task)
        ? [task.queue, addressKey({ ...task.options, activity: task.activity })]
        : task.state === "running",
    );
  const accounts = groupBy(holders, caseOf).map((alike) => explainAlike(alike, holders.length, around));
  const stuck = accounts.filter(({ level }) => level === "stuck");
  return {
    level: stuck.length > 0 && stuck.length === accounts.length ? "stuck" : "held",
    rootReason: (stuck[0] ?? accounts[0])?.rootReason,
    facts: accounts.flatMap(({ facts }) => facts),
    remedies: accounts.flatMap(({ remedies }) => remedies),
  };
}

function explainAlike(alike: [Blocker, ...Blocker[]], among: number, around: Surroundings): Account {
  const [{ task, queue }] = alike;
  const one = alike.length === 1;
  const all = one ? "It" : alike.length === 2 ? "Both" : "They";
  const who = alike.length === among ? all : names(alike.map((each) => each.task.id));
  const are = `${who} ${one ? "is" : "are"}`;

  if (task.state === "running") {
    const since = span(around.now - Date.parse(task.startedAt ?? task.createdAt));
    const facts = [one ? `${who} has been running for ${since}.` : `${are} running, the first for ${since}.`];
    return { level: "fine", rootReason: "RUNNING", facts, remedies: [] };
  }
  if (!isParkedOnQueue(task)) {
    return {
      level: "held",
      rootReason: "HANDLER_NOT_STOPPED",
      facts: [
        `${are} no longer running. A handler that ignores its abort keeps its permit until it returns, or its worker ends.`,
      ],
      remedies: [{ advice: "If it lasts, find the worker whose slot it holds", command: workersOf(task, around) }],
    };
  }
  const address = parkedAddress(task, queue);
  if (!address) return { level: "held", facts: [`${are} being matched to a worker.`], remedies: [] };
  const { level, reason, facts, remedies } = explainAddress(
    queue,
    address,
    around,
    alike.map((each) => each.task),
  );
  const unserved = nobodyServes(reason) && !address.gap ? `, where nobody serves ${quote(task.activity)}` : "";
  return {
    level,
    rootReason: reason,
    facts: [`${are} parked on ${quote(task.queue)}${unserved}.`, ...facts],
    remedies,
  };
}

const workersOf = ({ queue }: TaskDescription, { command }: Surroundings) => command("workers", [], { queue });
