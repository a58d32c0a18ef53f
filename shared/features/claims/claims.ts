// Unique and debounced submits. The claim on a key says which id the task has, and whoever finds no task under that id
// creates it, so a function that dies after claiming holds nobody up.

import type { Context } from "../../context.ts";
import type { Effect, Owed, WithEffects } from "../../effects/effect.ts";
import { type Creation, createTasks } from "../../matching/create.ts";
import { changeTask } from "../../matching/transitions.ts";
import { inParallel, together } from "../../parallel.ts";
import { TaskberthError } from "../../protocol/errors.ts";
import { randomId } from "../../protocol/ids.ts";
import { quote } from "../../protocol/text.ts";
import type { Stored } from "../../table/table.ts";
import { LOST } from "../../table/table.ts";
import { currentTask, endOfChain } from "../../tasks/chains.ts";
import type { NewTask } from "../../tasks/fields.rules.ts";
import { type Draft, hasEnded, isOver, type Task } from "../../tasks/task.rules.ts";
import { type Found, fenceTask, findTask, storedTask } from "../../tasks/task.store.ts";
import {
  afterPredecessor,
  type Claim,
  claimOf,
  debounced,
  differenceFrom,
  firstOfBurst,
  hasHeard,
  hasKey,
  isStillWaiting,
  type KeyRef,
  mayStillBeCreated,
  newClaim,
  renewal,
  requestOf,
  withLaterCheck,
} from "./claims.rules.ts";
import { CLAIM, claimKey, ERASED_SUBMITS, erasedSubmitsKey } from "./claims.store.ts";

const ERASED_SUBMITS_KEPT = 100;

/** Whether a task, or the chain that it began, is still to end or to be cleaned up. */
async function isUnfinished(ctx: Context, found: Found): Promise<boolean> {
  const last = await endOfChain(ctx, found);
  const current = currentTask(last);
  return current ? !isOver(current) : last.task !== undefined;
}

async function findUnfinished(ctx: Context, namespace: string, id: string | undefined): Promise<Task | undefined> {
  const found = id === undefined ? undefined : await findTask(ctx.table, { namespace, id });
  return found && (await isUnfinished(ctx, found)) ? found.task : undefined;
}

/** Lets a debounced task go on if the one that it waits for has ended. */
async function wakeIfFree(ctx: Context, found: Found): Promise<Effect[]> {
  const after = found.task?.debounce?.after;
  if (after === undefined || (await findUnfinished(ctx, found.ref.namespace, after))) return [];
  return (await changeTask(ctx, found, ({ task }) => task && afterPredecessor(task, ctx.now()))).effects;
}

/** `creation` is undefined where somebody else came first, and the key has to be read again. */
type Try = WithEffects<{ creation?: Creation }>;

/** Creates the task that a claim names. */
async function createClaimed(ctx: Context, wanted: NewTask, claim: Claim): Promise<Try> {
  const { creations, effects } = await createTasks(ctx, [firstOfBurst(wanted, claim, ctx.now())]);
  const [creation] = creations;
  return { creation: creation?.created ? creation : undefined, effects };
}

async function claimAndCreate(ctx: Context, wanted: NewTask, claim: Claim, previous?: Stored<Claim>): Promise<Try> {
  const written = await ctx.table.put(CLAIM, claimKey(claim), claim, previous);
  return written ? createClaimed(ctx, wanted, claim) : { effects: [] };
}

function refuseOtherWork(holder: Task, wanted: NewTask, { use, key }: KeyRef): void {
  const field = differenceFrom(holder, wanted);
  if (!field) return;
  const message = `The ${use} key ${quote(key)} is held by task ${quote(holder.id)}, with a different ${field}. Use another key.`;
  throw new TaskberthError("ID_CONFLICT", message, { details: { id: holder.id, field } });
}

async function joinBurst(ctx: Context, wanted: NewTask, found: Found): Promise<Try> {
  const { found: after, effects } = await changeTask(
    ctx,
    found,
    ({ task }) => task && debounced(task, wanted, ctx.now()),
  );
  if (!after.task || !hasHeard(after.task, wanted)) return { effects };
  return { creation: { task: after.task, created: false }, effects: [...effects, ...(await wakeIfFree(ctx, after))] };
}

/** Makes sure that a retry which has claimed a key, and may be stalled, cannot go through. False where it has. */
async function forestallRetry(ctx: Context, claim: Claim): Promise<boolean> {
  if (!claim.isRetry || !mayStillBeCreated(claim, ctx.now())) return true;
  const first = await findTask(ctx.table, { namespace: claim.namespace, id: claim.taskId });
  const last = await endOfChain(ctx, first);
  const task = currentTask(last);
  // The retry of a job that has a cleanup writes its first task.
  return !last.task || (task !== undefined && hasEnded(task) && fenceTask(ctx.table, task.cleanupTask ? first : last));
}

/** Keeps the digests of the submits that a debounced task has taken in, for as long as its own id is refused. */
export async function rememberErased(ctx: Context, task: Task): Promise<void> {
  const ref = claimOf(task);
  const { debounce: { heard = [] } = {}, erasedUntil: expiresAt } = task;
  if (!ref || heard.length === 0 || expiresAt === undefined) return;
  await ctx.table.change(ERASED_SUBMITS, erasedSubmitsKey(ref), (earlier) => ({
    heard: [...new Set([...(earlier?.heard ?? []), ...heard])].slice(-ERASED_SUBMITS_KEPT),
    expiresAt,
  }));
}

async function refuseErased(ctx: Context, wanted: NewTask, ref: KeyRef): Promise<void> {
  const erased = ref.use === "debounce" ? (await ctx.table.get(ERASED_SUBMITS, erasedSubmitsKey(ref)))?.doc : undefined;
  if (!erased || erased.expiresAt <= ctx.now() || !erased.heard.includes(requestOf(wanted))) return;
  const message = `The submit ${quote(wanted.id)} went to a task that was deleted. Use a new id for new work.`;
  throw new TaskberthError("ID_CONFLICT", message, { details: { id: wanted.id, deleted: true } });
}

async function tryKey(ctx: Context, wanted: NewTask, ref: KeyRef): Promise<Try> {
  const { namespace } = ref;
  const [stored] = await together(ctx.table.get(CLAIM, claimKey(ref)), refuseErased(ctx, wanted, ref));
  const claimAnew = () => claimAndCreate(ctx, wanted, newClaim(ref, wanted.id, {}, ctx.now()), stored);
  if (!stored) return claimAnew();
  const claim = stored.doc;
  const found = await findTask(ctx.table, { namespace, id: claim.taskId });
  const wasCreated = storedTask(found) !== undefined && claim.taskId !== wanted.id;
  if (!found.task && !wasCreated && mayStillBeCreated(claim, ctx.now())) {
    const renewed = renewal(claim, ctx.now());
    return renewed ? claimAndCreate(ctx, wanted, renewed, stored) : createClaimed(ctx, wanted, claim);
  }

  const holder = found.task && hasKey(found.task, ref) ? found.task : undefined;
  const isOwn = holder?.id === wanted.id;
  const isAtWork = holder !== undefined && (await isUnfinished(ctx, found));
  if (holder && isAtWork) refuseOtherWork(holder, wanted, ref);
  if (ref.use === "unique") {
    if (holder && (isOwn || isAtWork)) return { creation: { task: holder, created: false }, effects: [] };
    return (await forestallRetry(ctx, claim)) ? claimAnew() : { effects: [] };
  }

  if (holder && (hasHeard(holder, wanted) || isStillWaiting(holder))) return joinBurst(ctx, wanted, found);
  // Where the waiting task has been cancelled, the one before it may still be at work.
  const earlierAtWork = isAtWork && holder.run > 0 ? undefined : await findUnfinished(ctx, namespace, claim.after);
  const predecessor = earlierAtWork ?? (isAtWork ? holder : undefined);
  // This submit was too late for the task under its id, which another submit created for it, so it needs a new id.
  const id = isOwn ? randomId(ctx.random) : wanted.id;
  const earlier = { after: predecessor?.id, heard: holder?.debounce?.heard };
  return claimAndCreate(ctx, wanted, newClaim(ref, id, earlier, ctx.now()), stored);
}

/** Gives a submit with a unique or debounce key its task: the one that holds the key, or a new one. */
export function submitWithKey(
  ctx: Context,
  wanted: NewTask,
  ref: KeyRef,
): Promise<WithEffects<{ creation: Creation }>> {
  const effects: Effect[] = [];
  return ctx.table.untilHeld(`The ${ref.use} key ${quote(ref.key)}`, async () => {
    const { creation, effects: more } = await tryKey(ctx, wanted, ref);
    effects.push(...more);
    return creation ? { creation, effects } : LOST;
  });
}

/** The task that has taken in a debounced submit, if one has. */
export async function findHearer(ctx: Context, wanted: NewTask): Promise<Task | undefined> {
  const ref = wanted.debounce && claimOf(wanted);
  const claim = ref && (await ctx.table.get(CLAIM, claimKey(ref)))?.doc;
  const found = claim && (await findTask(ctx.table, { namespace: claim.namespace, id: claim.taskId }));
  return hasHeard(found?.task, wanted) ? found?.task : undefined;
}

/** Throws where another job has a unique key, or is about to be created with it. */
async function refuseIfTaken(ctx: Context, first: Task, claim: Claim): Promise<void> {
  const found = await findTask(ctx.table, { namespace: claim.namespace, id: claim.taskId });
  const isComing = !storedTask(found) && mayStillBeCreated(claim, ctx.now());
  const isAtWork = found.task && hasKey(found.task, claim) && (await isUnfinished(ctx, found));
  if (!isComing && !isAtWork) return;
  const message = `Task ${quote(first.id)} cannot be retried while task ${quote(claim.taskId)} has its unique key, ${quote(claim.key)}.`;
  throw new TaskberthError("INVALID_STATE", message, { details: { heldBy: claim.taskId } });
}

/** A job with a unique key claims it again before a retry is written. */
export async function reclaimForRetry(ctx: Context, { task: before }: Found, draft: Draft): Promise<void> {
  if (!before || !hasEnded(before) || hasEnded(draft)) return;
  const first = before.chain ? (await findTask(ctx.table, { ...before, id: before.chain.root })).task : before;
  const ref = first?.unique && claimOf(first);
  if (!first || !ref) return;
  await ctx.table.untilHeld(`The unique key ${quote(ref.key)}`, async () => {
    const stored = await ctx.table.get(CLAIM, claimKey(ref));
    if (stored && stored.doc.taskId !== first.id) {
      await refuseIfTaken(ctx, first, stored.doc);
      if (!(await forestallRetry(ctx, stored.doc))) return LOST;
    }
    const claim = newClaim(ref, first.id, { isRetry: true }, ctx.now());
    return (await ctx.table.put(CLAIM, claimKey(ref), claim, stored)) ?? LOST;
  });
}

/** Lets the tasks go on that were waiting for debounced jobs which have ended. */
export async function wakeSuccessors(ctx: Context, ended: readonly Owed<"wakeSuccessor">[]): Promise<Effect[]> {
  const effects = await inParallel(ended, async ({ namespace, key }) => {
    const claim = (await ctx.table.get(CLAIM, claimKey({ namespace, use: "debounce", key })))?.doc;
    return claim?.after === undefined
      ? []
      : wakeIfFree(ctx, await findTask(ctx.table, { namespace, id: claim.taskId }));
  });
  return effects.flat();
}

/** Removes a claim whose tasks have ended. For any other, it makes up for a wake-up that was lost. */
export async function checkClaim(ctx: Context, stored: Stored<Claim>): Promise<Effect[]> {
  const { namespace, taskId, after } = stored.doc;
  const found = await findTask(ctx.table, { namespace, id: taskId });
  const isNeeded = (await isUnfinished(ctx, found)) || (await findUnfinished(ctx, namespace, after)) !== undefined;
  const effects = await wakeIfFree(ctx, found);
  if (isNeeded) await ctx.table.put(CLAIM, stored.key, withLaterCheck(stored.doc, ctx.now()), stored);
  else await ctx.table.remove(stored);
  return effects;
}
