// A chain is a task and the tasks that `continueWith` has made from it, one after another.
import { randomId } from "../protocol/ids.ts";
import type { Continuation } from "../protocol/jobs.ts";
import { digest } from "../table/digest.rules.ts";
import { owe } from "../table/outbox.rules.ts";
import { end, keep, type RuleContext } from "./endings.rules.ts";
import type { NewTask, Payload } from "./fields.rules.ts";
import { type Heritage, heritageOf, inherit } from "./jobs.rules.ts";
import { isIn, linkOf, type Task } from "./task.rules.ts";

type Identity = Pick<NewTask, "id" | "joins" | "readsPacked">;
type NextFields = Identity & Heritage & Pick<NewTask, "queue" | "activity" | "input" | "runAt" | "resumes">;

/** The task that follows `parent` in its chain. */
export function nextInChain(parent: Task, fields: NextFields, createdAt: number): NewTask {
  const chain = { root: parent.chain?.root ?? parent.id, link: linkOf(parent) + 1 };
  const { namespace, origin, headers, ranNowBy, retriedBy, root, depth, turns, childIndex, seat } = parent;
  const debounce = parent.debounce && { key: parent.debounce.key, window: parent.debounce.window };
  const inherited = { namespace, origin, headers, ranNowBy, retriedBy, debounce, root, depth, turns, childIndex, seat };
  const audience = { waiters: parent.waiters, stream: parent.stream, restarted: parent.restarted };
  const cleanup = parent.cleanup && { activity: parent.cleanup.activity, queue: parent.cleanup.queue };
  const undoing = { cleanup, cleansUp: parent.cleansUp };
  return {
    ...fields,
    ...inherited,
    ...audience,
    ...undoing,
    chain,
    parent: parent.id,
    digest: digest(parent.id),
    createdAt,
  };
}

/** Completes a task, and owes the creation of the next one in the same write. */
export function continueWith(
  task: Task,
  request: Continuation,
  input: Payload | undefined,
  rules: RuleContext,
  identity: Identity = { id: `cont:${randomId(rules.random)}` },
): Task {
  const { now } = rules;
  const { activity, queue = task.queue, input: _, delay, ...changes } = request;
  const heritage = inherit(heritageOf(task), changes);
  const runAt = delay && now + delay;
  const next = nextInChain(
    task,
    { ...identity, ...heritage, queue, activity, input, runAt, resumes: task.resumes },
    now,
  );
  // A payload item has one holder, so large headers move to the next task.
  const headers = task.headers && "json" in task.headers ? task.headers : undefined;
  const ended = end({ ...task, headers, resumes: undefined }, { state: "completed", continuedAs: next.id }, rules);
  // Callers hold the id of a chain's first task, so that one is kept for as long as the chain.
  const kept = task.chain ? ended : keep(ended);
  return owe(kept, [{ type: "createTask", task: next }], now);
}

/** Where to go on from a task that has been continued. The first task of a chain knows a short cut. */
export function continuedAs(task: Task | undefined): string | undefined {
  return isIn(task, "completed") ? (task.status.latest?.id ?? task.status.continuedAs) : undefined;
}
