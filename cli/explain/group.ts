import type { GroupDescription } from "../../shared/protocol/groups.ts";
import { LIMITS } from "../../shared/protocol/limits.ts";
import type { TaskDescription } from "../../shared/protocol/tasks.ts";
import { quote } from "../../shared/protocol/text.ts";
import { count, names, perSecond, span } from "../output/words.ts";
import type { Finding, Remedy, Surroundings } from "./finding.ts";
import { type Account, type Blocker, explainHolders, isParkedOnQueue } from "./holders.ts";
import { raisingRate, raisingTo } from "./remedies.ts";
import { subjectOf } from "./task.ts";

/** A group, and what has been read of the tasks that stand in its way. */
export interface GroupCase {
  group: GroupDescription;
  /** The first few of those that hold its permits, less the `late` ones. */
  holders: Blocker[];
  /** The ids of the holders that the control plane has yet to start, or whose permits it has yet to free. */
  late: string[];
  /** The task that the job whose turn it is has reached, where that job holds no permit and waits for none. */
  turn?: Turn;
}

type Verdict = Account & Pick<Finding, "reason">;

interface Turn {
  task: TaskDescription;
  finding: Finding;
}

const CALL_IN_LINE =
  "It is a call, so it goes ahead of the tasks that wait there, and fails if its timeout passes first.";

/** What keeps a group's waiting tasks back now. Undefined where it has room for them. */
function reasonOf(group: GroupDescription, turn?: Turn): string | undefined {
  if (group.paused) return "GROUP_PAUSED";
  if (group.permits >= (group.concurrency ?? LIMITS.groupConcurrency)) return "GROUP_AT_LIMIT";
  if (turn) return "GROUP_AT_LIMIT";
  return group.rateLimit ? "GROUP_RATE_LIMITED" : undefined;
}

/** Says why the tasks in a group's line wait. */
export function explainGroup(known: GroupCase, around: Surroundings): Finding {
  const { key, waiting, estimated, oldestWaitMs } = known.group;
  const tasks = `${estimated ? "About " : ""}${count(waiting, "task")}`;
  const wait = waiting === 1 ? `has waited in the group ${quote(key)}` : `wait in the group ${quote(key)}, the oldest`;
  return { group: key, headline: `${tasks} ${wait} for ${span(oldestWaitMs)}.`, ...account(known, around) };
}

/** The same for one of those tasks. */
export function explainWaitInGroup(task: TaskDescription, known: GroupCase, around: Surroundings): Finding {
  const { key, waiting, estimated } = known.group;
  const waited = span(around.now - Date.parse(task.parkedAt ?? task.createdAt));
  const { facts, ...rest } = hasPermit(task, known.group) ? granted(around) : account(known, around);
  const company = `${estimated ? "About " : ""}${count(waiting, "task")} wait in the group.`;
  return {
    ...rest,
    queue: task.queue,
    group: key,
    headline: `${subjectOf(task)} has waited for ${waited} in the group ${quote(key)}.`,
    facts: [...facts, ...(waiting > 1 ? [company] : []), ...(task.id.startsWith("call:") ? [CALL_IN_LINE] : [])],
  };
}

/** A permit is granted before its task is moved out of the line. One that is kept for an earlier run is no grant. */
const hasPermit = ({ id }: TaskDescription, { paused, holders, unstopped }: GroupDescription) =>
  !paused && holders.includes(id) && !unstopped.includes(id);

function granted(around: Surroundings): Verdict {
  return delayed("It has a permit, and the control plane has not moved it out of the group's line yet.", around);
}

function delayed(fact: string, { command }: Surroundings): Verdict {
  return {
    reason: "DISPATCH_DELAYED",
    level: "slow",
    facts: [fact],
    remedies: [{ advice: "If it lasts, check the deployment", command: command("doctor") }],
  };
}

function account(known: GroupCase, around: Surroundings): Verdict {
  const reason = reasonOf(known.group, known.turn);
  switch (reason) {
    case "GROUP_PAUSED":
      return { reason, ...paused(known.group, around) };
    case "GROUP_AT_LIMIT":
      return known.turn ? { reason, ...outOfTurn(known.group, known.turn) } : full(known, around);
    case "GROUP_RATE_LIMITED":
      return { reason, ...rateLimited(known, around) };
    default:
      return delayed("The group has room, and the control plane has not given out the permit yet.", around);
  }
}

function paused({ key }: GroupDescription, { command }: Surroundings): Account {
  return {
    level: "held",
    facts: [`An operator paused ${quote(key)}. It accepts tasks and starts none; a deploy does not undo that.`],
    remedies: [{ advice: "Resume it", command: command("group resume", [key]) }],
  };
}

function full({ group, holders, late }: GroupCase, around: Surroundings): Verdict {
  const { permits, ordered, overridden } = group;
  const limit = count(group.concurrency ?? LIMITS.groupConcurrency, "task");
  const rule = ordered
    ? "The group is ordered, so it runs one task at a time"
    : `The group is full: ${overridden ? "an operator's override" : "it"} allows ${limit} at once`;
  const ids = [...holders.map(({ task }) => task.id), ...late];
  const unnamed = permits > ids.length ? `, among ${permits} in all` : "";
  const held =
    ids.length > 0 ? `, and ${names(ids)} ${permits === 1 ? "holds the permit" : "hold permits"}${unnamed}` : "";
  const root = explainHolders(holders, late, around);
  const facts = [`${rule}${held}.`, ...root.facts];
  // Where only the control plane keeps the permits, the limit is not what holds the line back.
  const isOnlyLate = late.length > 0 && holders.length === 0 && group.running === 0;
  if (isOnlyLate) return { ...root, reason: "DISPATCH_DELAYED", level: "slow", facts };
  const isStuck = root.level === "stuck" && group.running === 0;
  // More permits would only go to tasks that wait in the same place.
  const wouldHelp = !ordered && holders.some(({ task }) => !isParkedOnQueue(task));
  return {
    ...root,
    reason: "GROUP_AT_LIMIT",
    level: isStuck ? "stuck" : "held",
    facts,
    remedies: [
      ...root.remedies,
      ...(wouldHelp ? [...clearOverride(group, around), ...raisingConcurrency(group, around)] : []),
    ],
  };
}

function outOfTurn({ turn }: GroupDescription, { task, finding: root }: Turn): Account {
  const continued = task.id === turn ? "" : `, which was continued as ${quote(task.id)}`;
  const rule = `The group is ordered, and it is the turn of ${quote(turn)}${continued}. A job keeps its turn until it ends${task.cleanup ? ", and until any cleanup has" : ""}.`;
  return {
    level: root.level === "stuck" ? "stuck" : "held",
    rootReason: root.rootReason ?? root.reason,
    facts: [rule, root.headline, ...root.facts],
    remedies: root.remedies,
  };
}

function rateLimited({ group, holders }: GroupCase, around: Surroundings): Account {
  const { key, overridden, waiting, concurrency } = group;
  const { perSecond: rate = 0, burst = 1 } = group.rateLimit ?? {};
  const effect = rate === 0 ? ", so nothing starts" : `, with a burst of ${burst}`;
  const rule = `${overridden ? "An operator's override limits the group" : "The group is limited"} to ${perSecond(rate)}${effect}.`;
  const unstarted = holders.filter(({ task }) => isParkedOnQueue(task));
  const root = explainHolders(unstarted, [], around);
  if (root.level === "stuck" && group.permits - group.running >= burst) {
    const who = names(unstarted.map(({ task }) => task.id));
    return { ...root, facts: [rule, `Its next starts are kept for ${who}.`, ...root.facts] };
  }
  const kept = group.ordered ? undefined : concurrency?.toString();
  const raise = raisingRate({ perSecond: rate, burst }, (raised, keptBurst) =>
    around.command("group limit", [key], { rate: raised, burst: keptBurst, concurrency: kept }),
  );
  return {
    level: "held",
    facts: [rule, ...(rate > 0 ? [`At that rate its waiting tasks take ${span((waiting / rate) * 1000)}.`] : [])],
    remedies: [...clearOverride(group, around), ...raise],
  };
}

/** An override replaces both limits, so a command that raises one has to repeat the other. */
function raisingConcurrency({ key, concurrency, rateLimit }: GroupDescription, { command }: Surroundings): Remedy[] {
  if (concurrency === null || concurrency === LIMITS.groupConcurrency) return [];
  const raised = String(Math.min(LIMITS.groupConcurrency, 2 * concurrency));
  const kept = rateLimit ? { rate: String(rateLimit.perSecond), burst: String(rateLimit.burst) } : {};
  return [{ advice: raisingTo(raised), command: command("group limit", [key], { concurrency: raised, ...kept }) }];
}

function clearOverride({ key, overridden }: GroupDescription, { command }: Surroundings): Remedy[] {
  const advice = "Go back to the limits that the tasks were submitted with";
  return overridden ? [{ advice, command: command("group limit --clear", [key]) }] : [];
}
