import { groupBy } from "../../shared/protocol/collections.ts";
import type { GroupDescription } from "../../shared/protocol/groups.ts";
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

/**
 * Why a holder that neither runs nor waits for a worker has its permit. Without `task`, the holder is not stored: a
 * permit is granted before its task is written.
 */
export function idleHolderReason({ unstopped }: GroupDescription, id: string, task: TaskDescription | undefined) {
  if (task && (task.state === "running" || isParkedOnQueue(task))) return undefined;
  return unstopped.includes(id) ? "HANDLER_NOT_STOPPED" : "DISPATCH_DELAYED";
}

/**
 * Says what the holders of permits are doing, those in the same case together. They are stuck only if each is. `late`
 * are the ids of further holders, which the control plane has yet to deal with.
 */
export function explainHolders(holders: Blocker[], late: string[], around: Surroundings): Account {
  const caseOf = ({ task }: Blocker) =>
    JSON.stringify(
      isParkedOnQueue(task)
        ? [task.queue, addressKey({ ...task.options, activity: task.activity })]
        : task.state === "running",
    );
  const among = holders.length + late.length;
  const accounts = groupBy(holders, caseOf).map((alike) => explainAlike(alike, among, around));
  if (late.length > 0) accounts.push(explainLate(late, among, around));
  const stuck = accounts.filter(({ level }) => level === "stuck");
  return {
    level: stuck.length > 0 && stuck.length === accounts.length ? "stuck" : "held",
    rootReason: (stuck[0] ?? accounts[0])?.rootReason,
    facts: accounts.flatMap(({ facts }) => facts),
    remedies: accounts.flatMap(({ remedies }) => remedies),
  };
}

/** Names some of `among` holders, or stands for them where they are all. */
function subjectFor(ids: string[], among: number): string {
  if (ids.length < among) return names(ids);
  return ids.length === 1 ? "It" : ids.length === 2 ? "Both" : "They";
}

function explainLate(ids: string[], among: number, { command }: Surroundings): Account {
  const one = ids.length === 1;
  return {
    level: "slow",
    rootReason: "DISPATCH_DELAYED",
    facts: [
      `${subjectFor(ids, among)} ${one ? "is" : "are"} not running, and the control plane is late in starting ${one ? "it or in freeing its permit" : "them or in freeing their permits"}.`,
      "That usually takes well under a second, and up to 3 minutes after a fault.",
    ],
    remedies: [{ advice: "If it lasts, check the deployment", command: command("doctor") }],
  };
}

function explainAlike(alike: [Blocker, ...Blocker[]], among: number, around: Surroundings): Account {
  const [{ task, queue }] = alike;
  const one = alike.length === 1;
  const ids = alike.map((each) => each.task.id);
  const who = subjectFor(ids, among);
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
