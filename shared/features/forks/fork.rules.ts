// A fork's own item. Its parent says what should happen to the children, and this item says how far that has got.

import * as z from "zod";
import { batches } from "../../protocol/batches.ts";
import { bytesOf, type Continuation, continuationsOf, type ForkRequest } from "../../protocol/jobs.ts";
import { LIMITS, MINUTE, SECOND } from "../../protocol/limits.ts";
import { objectIn } from "../../protocol/packing.ts";
import { digest } from "../../table/digest.rules.ts";
import { stillOwed } from "../../table/outbox.rules.ts";
import { firstFields, inline, type NewTask, type Payload } from "../../tasks/fields.rules.ts";
import { heritageOf, inherit, jobOf, rootOf } from "../../tasks/jobs.rules.ts";
import { hasEnded, isIn, runsUnder, type Task, type TaskIn } from "../../tasks/task.rules.ts";
import { OUTLASTS_FUNCTION_MS } from "../../wiring.ts";
import { childId, forkIdOf, waitsFor } from "./members.rules.ts";
import { bankCount, indexAt, type Occupant } from "./seats.rules.ts";

const tally = z.object({ completed: z.number(), failed: z.number() });
export type Tally = z.output<typeof tally>;
export const NO_TALLY: Tally = { completed: 0, failed: 0 };

export const forkSchema = z.object({
  namespace: z.string(),
  id: z.string(),
  parent: z.string(),
  /** The run of the parent that asked for it. */
  token: z.string(),
  total: z.number(),
  concurrency: z.number(),
  onFailure: z.enum(["cancel", "continue"]),
  hasJoin: z.boolean(),
  /** The index with which each of its lists begins. They hold the children, and after those the join. */
  lists: z.array(z.number()),
  /** Some of the inputs in its lists are objects. */
  holdsObjects: z.literal(true).optional(),
  inherited: firstFields.pick({
    queue: true,
    options: true,
    jobTags: true,
    cleared: true,
    headers: true,
    root: true,
    depth: true,
    turns: true,
  }),
  /** Its parent has been written as waiting for it, so some of its children may exist. */
  wasAwaited: z.literal(true).optional(),
  /** Twice the round while the children are to run, and one more once they are to stop. It never goes down. */
  stage: z.number(),
  /** How many banks have been brought to that stage. */
  banksDone: z.number(),
  /** Of the children in the seats of those banks, how many had ended by themselves when they were stopped. */
  stopped: tally,
  /** Since when neither its parent nor its join has needed it, and how many of its children have been released. */
  unneededSince: z.number().optional(),
  released: z.number().optional(),
  /** Its parent and its join were past their retention when its children were released. */
  outlivedParent: z.literal(true).optional(),
  checkAt: z.number().optional(),
});
export type Fork = z.output<typeof forkSchema>;

export const runningStage = (round: number): number => 2 * round;
export const roundOf = ({ stage }: Fork): number => Math.floor(stage / 2);
export const isStopping = ({ stage }: Fork): boolean => stage % 2 === 1;

/** A list is within one read unit, unless one child alone is larger. */
const LIST_SIZE = { bytes: 3800, of: bytesOf };
/** Only a fork whose parent was never written needs its first check, so that has no message of its own. */
const FIRST_CHECK_MS = 20 * MINUTE;

/** An ordered group is held by the parent's job until the children have ended, so they run under its turn. */
function turnsBelow(parent: Task): Task["turns"] {
  const { turns, options } = parent;
  const { key, ordered } = options.group ?? {};
  if (key === undefined || !ordered || turns?.some((turn) => turn.key === key)) return turns;
  return [...(turns ?? []), { key, job: jobOf(parent) }];
}

/** The items of a new fork. `headers` are the parent's, as text. */
export function newFork(parent: TaskIn<"running">, request: ForkRequest, headers: Payload | undefined, now: number) {
  const lists: { first: number; steps: Continuation[] }[] = [];
  let first = 0;
  for (const steps of batches(continuationsOf(request), LIMITS.forkChildren, LIST_SIZE)) {
    lists.push({ first, steps });
    first += steps.length;
  }
  const total = request.children.length;
  const fork: Fork = {
    namespace: parent.namespace,
    id: forkIdOf(parent),
    parent: parent.id,
    token: parent.status.token,
    total,
    concurrency: Math.min(total, request.concurrency ?? total),
    onFailure: request.onFailure ?? "cancel",
    hasJoin: request.join !== undefined,
    lists: lists.map((list) => list.first),
    holdsObjects: continuationsOf(request).some(({ input }) => objectIn(input)) || undefined,
    inherited: {
      queue: parent.queue,
      ...heritageOf(parent),
      headers,
      root: rootOf(parent),
      depth: (parent.depth ?? 0) + 1,
      turns: turnsBelow(parent),
    },
    stage: 0,
    banksDone: 0,
    stopped: NO_TALLY,
    checkAt: now + FIRST_CHECK_MS,
  };
  return { fork, lists };
}

/** The children that have yet to start follow a parent that has been moved. */
export function withHeritageOf(fork: Fork, parent: Task | undefined): Fork {
  if (!waitsFor(parent, fork.id)) return fork;
  return { ...fork, inherited: { ...fork.inherited, queue: parent.queue, ...heritageOf(parent) } };
}

export const indexOf = (fork: Fork, { bank, position }: Occupant): number => indexAt(fork, bank, position);

export const refOfChild = ({ namespace, id }: Pick<Fork, "namespace" | "id">, index: number) => ({
  namespace,
  id: childId(id, index),
});

export function newChild(fork: Fork, occupant: Occupant, asked: Continuation, round: number, now: number): NewTask {
  const { activity, queue = fork.inherited.queue, input, delay, ...options } = asked;
  const childIndex = indexOf(fork, occupant);
  return {
    ...fork.inherited,
    ...refOfChild(fork, childIndex),
    queue,
    activity,
    input: inline(input),
    ...inherit(fork.inherited, options),
    digest: digest(fork.id),
    runAt: delay && now + delay,
    parent: fork.parent,
    childIndex,
    seat: { fork: fork.id, ...occupant, round },
  };
}

/** The stage that a parent asks for. Undefined where its children have all ended, or none was ever to start. */
function stageWanted(fork: Fork, parent: Task | undefined): number | undefined {
  if (parent?.fork?.id === fork.id) {
    if (isIn(parent, "completed")) return undefined;
    return runningStage(parent.fork.round) + (isIn(parent, "suspended") ? 0 : 1);
  }
  return fork.wasAwaited ? runningStage(roundOf(fork)) + 1 : undefined;
}

/**
 * The fork in the stage to which its next bank has to be brought, or undefined if none has to be. A round is stopped
 * in full before the next begins, so that no child of the old round is left running.
 */
export function withWorkToDo(fork: Fork, parent: Task | undefined): Fork | undefined {
  const wanted = stageWanted(fork, parent);
  if (wanted === undefined) return undefined;
  const hasBanksLeft = fork.banksDone < bankCount(fork);
  if (wanted <= fork.stage || (isStopping(fork) && hasBanksLeft)) return hasBanksLeft ? fork : undefined;
  return { ...fork, stage: isStopping(fork) ? wanted : fork.stage + 1, banksDone: 0, stopped: NO_TALLY };
}

/** By then no function that saw the fork in use can still write to it, nor one that such a function set off. */
const LINGER_MS = 2 * OUTLASTS_FUNCTION_MS;

/**
 * Until when the children's outcomes are needed, for a retry or because the parent's result stands for them. It is
 * Infinity where the end of a task will say more.
 */
function neededUntil(fork: Fork, parent: Task | undefined, join: Task | undefined, now: number): number | undefined {
  if (runsUnder(parent, fork.token)) return now + FIRST_CHECK_MS;
  if (waitsFor(parent, fork.id)) return Number.POSITIVE_INFINITY;
  // A join that is owed and is not there may yet be created, or may have come and gone. Only another look can tell.
  const isJoinOwed = parent?.fork?.id === fork.id && stillOwed(parent, "createTask").length > 0;
  if (isJoinOwed && !join) return now + LINGER_MS;
  const user = join ?? (parent?.fork?.id === fork.id ? parent : undefined);
  const isDone = user?.status.state === "completed" && !(user === parent && user.status.result?.form === "children");
  if (!user || isDone) return undefined;
  return (hasEnded(user) ? user.status.expiresAt : undefined) ?? Number.POSITIVE_INFINITY;
}

/** Sets when to look at a fork that has no work to do. The parent must have been read before the join. */
export function withNextCheck(fork: Fork, parent: Task | undefined, join: Task | undefined, now: number): Fork {
  const until = neededUntil(fork, parent, join, now);
  if (until !== undefined) {
    return {
      ...fork,
      unneededSince: undefined,
      checkAt: Number.isFinite(until) ? Math.max(until, now + SECOND) : undefined,
    };
  }
  const { unneededSince = now } = fork;
  const checkAt = unneededSince + LINGER_MS;
  if (checkAt > now) return { ...fork, unneededSince, checkAt };
  return { ...fork, released: 0, outlivedParent: (!parent && !join) || undefined, checkAt: now };
}
