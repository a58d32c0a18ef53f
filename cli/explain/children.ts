import { groupBy } from "../../shared/protocol/collections.ts";
import { nobodyServes } from "../../shared/protocol/queues.ts";
import type { TaskDescription } from "../../shared/protocol/tasks.ts";
import { quote } from "../../shared/protocol/text.ts";
import { childCount, unfinishedOf } from "../output/words.ts";
import { addressKey } from "./address.ts";
import { type Finding, type Surroundings, worstFirst } from "./finding.ts";
import { isParkedOnQueue } from "./holders.ts";
import { type Alike, subjectOf } from "./task.ts";

/** Children in the same case, each by the task that it has reached, and the finding on the first of them. */
export interface ChildCase {
  alike: Alike;
  finding: Finding;
}

/** Sorts unfinished children by what they wait for, those that nobody serves first. */
export function casesOf(children: TaskDescription[]): Alike[] {
  const keyOf = (child: TaskDescription) =>
    JSON.stringify([
      standing(child, 1, child.reason),
      child.reason,
      isParkedOnQueue(child) && addressKey({ ...child.options, activity: child.activity }),
    ]);
  const rank = ([{ reason, state }]: Alike) => (nobodyServes(reason) ? 0 : state === "running" ? 2 : 1);
  return groupBy(children, keyOf).sort((a, b) => rank(a) - rank(b));
}

function standing(child: TaskDescription, many: number, reason: string | undefined): string {
  const { state, queue, activity, census, options } = child;
  const [are, wait, their] = many === 1 ? ["is", "waits", "its"] : ["are", "wait", "their"];
  if (child.waitsForChildren) return `${wait} for children of ${their} own`;
  if (child.waitsForGroup) return `${wait} in the group ${quote(options.group?.key)}`;
  if (state !== "parked") return `${are} ${state}`;
  const isUnoffered = nobodyServes(reason) && census?.workersServingActivity === 0;
  return `${are} parked on ${quote(queue)}${isUnoffered ? `, where no worker offers ${quote(activity)}` : ""}`;
}

const LIST = new Intl.ListFormat("en-GB");

/**
 * Says what a parent's children are doing, and why those in the worst case wait. `looked` is how many of its unfinished
 * children were read.
 */
export function explainWaitForChildren(task: TaskDescription, looked: number, cases: ChildCase[]): Finding {
  const { children = { total: 0, completed: 0, failed: 0, cancelled: 0 } } = task;
  const unfinished = unfinishedOf(children);
  const headline = `${subjectOf(task)} waits for ${unfinished.toLocaleString("en-US")} of ${childCount(children.total)}.`;
  const about = { reason: "WAITS_FOR_CHILDREN", queue: task.queue, headline };
  const worstCases = cases.toSorted((a, b) => worstFirst(a.finding, b.finding));
  const [worst] = worstCases;
  if (!worst) {
    const between = unfinished > 0 ? "Its next children are being created." : "Its next task is being started.";
    return { ...about, level: "fine", facts: [between], remedies: [] };
  }

  const all = unfinished === 1 ? "It" : "They";
  const parts = worstCases.map(
    ({ alike, finding }) =>
      `${alike.length === unfinished ? all : alike.length} ${standing(alike[0], alike.length, finding.reason)}`,
  );
  const summary = `${looked < unfinished ? `Of the first ${looked}, ` : ""}${LIST.format(parts)}.`;
  const { level, reason, rootReason = reason, headline: ofChild, facts, remedies } = worst.finding;
  const isNamed = cases.length === 1 && isParkedOnQueue(worst.alike[0]);
  const cause = level === "fine" ? [] : isNamed ? facts : [ofChild, ...facts];
  return { ...about, level, rootReason, facts: [summary, ...cause], remedies };
}

/** Says why a parent failed, by the finding on the descendant that failed first. */
export function explainFailureOfChild(ofParent: Finding, ofChild: Finding): Finding {
  return {
    ...ofParent,
    rootReason: ofChild.rootReason ?? ofChild.reason,
    facts: [ofChild.headline, ...ofChild.facts],
    remedies: ofChild.remedies.length > 0 ? ofChild.remedies : ofParent.remedies,
  };
}

/** Stands in for the rest of a trail that is too long to follow. */
export function explainUnfollowed(task: TaskDescription, { command }: Surroundings): Finding {
  return {
    level: "held",
    reason: "NOT_FOLLOWED",
    headline: `${subjectOf(task)} waits for other tasks, which were not read.`,
    facts: [],
    remedies: [{ advice: "Follow the wait further", command: command("why --task", [task.id]) }],
  };
}

/** `circle` are tasks of which each waits for the next, and the last for the first. */
export function explainCircle(circle: Alike, { command }: Surroundings): Finding {
  const [task] = circle;
  // Within one job, a turn that is just being passed on can look like a circle.
  if (circle.every(({ root }) => root === task.root)) {
    return {
      level: "held",
      reason: "DISPATCH_DELAYED",
      headline: "The turn is being passed on.",
      facts: [],
      remedies: [],
    };
  }
  return {
    level: "stuck",
    reason: "DEADLOCK",
    headline: `That leads back to ${quote(task.id)}: these jobs wait for each other, and none can end.`,
    facts: [],
    remedies: [{ advice: "Cancel one of the jobs", command: command("tasks cancel", [task.root]) }],
  };
}
