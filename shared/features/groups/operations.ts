import type { Context } from "../../context.ts";
import { measureBacklog } from "../../diagnosis/backlog-size.ts";
import { runEffects } from "../../effects/dispatcher.ts";
import { changeTasks } from "../../matching/transitions.ts";
import { inParallel, together } from "../../parallel.ts";
import { name } from "../../protocol/fields.ts";
import type { GroupDescription } from "../../protocol/groups.ts";
import type { Page } from "../../protocol/tasks.ts";
import { validate } from "../../protocol/validate.ts";
import { isIn } from "../../tasks/task.rules.ts";
import { type Found, findTasks } from "../../tasks/task.store.ts";
import { emptyGroup, type GroupRef, type GroupState, limitsOf, lineOf, withoutPermit } from "./group.rules.ts";
import { listWaitingGroups, readGroup } from "./group.store.ts";
import { countHeld, type Permit } from "./permits.rules.ts";
import { readPermits } from "./permits.store.ts";
import { changeGroup } from "./writes.ts";

const PAGE_SIZE = 25;
const MOST_HOLDERS = 100;
const LINE_DEPTH = { exact: 1000, sample: 400 };

/** The tasks that hold a group's permits, the longest first. */
function findHolders(ctx: Context, { namespace }: GroupRef, permits: readonly Permit[]): Promise<Found[]> {
  const byAge = permits.toSorted((a, b) => a.grantedAt - b.grantedAt);
  const ids = new Set(byAge.map(({ taskId }) => taskId));
  return findTasks(
    ctx.table,
    [...ids].map((id) => ({ namespace, id })),
  );
}

export async function describeGroup(ctx: Context, ref: GroupRef): Promise<GroupDescription> {
  const group = (await readGroup(ctx.table, ref))?.group ?? emptyGroup(ref);
  const [holders, line] = await together(
    readPermits(ctx.table, group).then((permits) => findHolders(ctx, ref, permits)),
    measureBacklog(ctx, { ...lineOf(ref), partitions: 1 }, LINE_DEPTH),
  );
  // An idle group may be stored for a minute more, and describes as it will once it has gone.
  const isIdle = !line && countHeld(group) === 0 && group.turn === undefined;
  const { concurrency = null, rateLimit = null, ordered } = limitsOf(isIdle ? { ...group, submitted: {} } : group);
  return {
    ...ref,
    concurrency,
    rateLimit,
    ordered,
    overridden: group.override !== undefined,
    paused: group.paused === true,
    running: holders.filter(({ task }) => isIn(task, "running")).length,
    permits: countHeld(group),
    holders: holders.slice(0, MOST_HOLDERS).map((found) => found.ref.id),
    turn: group.turn ?? null,
    waiting: line?.size ?? 0,
    estimated: line?.estimated ?? false,
    oldestWaitMs: line ? Math.max(0, ctx.now() - line.oldest.since) : 0,
  };
}

/** The groups that have tasks waiting, by key. */
export async function listGroups(ctx: Context, namespace: string, cursor?: string): Promise<Page<GroupDescription>> {
  const after = validate(name.optional(), cursor, "cursor");
  const keys = await listWaitingGroups(ctx.table, namespace, { after, limit: PAGE_SIZE });
  const groups = await inParallel(keys, (key) => describeGroup(ctx, { namespace, key }));
  return { items: groups.filter(({ waiting }) => waiting > 0), cursor: keys[PAGE_SIZE - 1] };
}

/** Changes what operators have set. Tasks that have a permit and have not started ask for one again, under the new terms. */
async function operate(ctx: Context, ref: GroupRef, settings: Partial<GroupState>): Promise<void> {
  const { group } = await changeGroup(ctx, ref, (current) => ({ group: { ...current, ...settings } }));
  const permits = settings.paused === false ? [] : await readPermits(ctx.table, group);
  const holders = await findHolders(ctx, ref, permits);
  const recalled = await changeTasks(ctx, holders, ({ task }) => {
    const holdsOldPermit = isIn(task, "parked") && permits.some(({ id }) => id === task.permit?.id);
    return holdsOldPermit ? { ...withoutPermit(task), status: { state: "ready" } } : undefined;
  });
  await runEffects(ctx, [...recalled.effects, { type: "settleGroup", group: ref, check: true }]);
}

export function pauseGroup(ctx: Context, ref: GroupRef, paused: boolean): Promise<void> {
  return operate(ctx, ref, { paused });
}

/** Undefined goes back to the limits last submitted. */
export function overrideGroupLimits(ctx: Context, ref: GroupRef, override: GroupState["override"]): Promise<void> {
  return operate(ctx, ref, { override });
}
