import type { Context } from "../../context.ts";
import { measureBacklog } from "../../diagnosis/backlog-size.ts";
import { runEffects } from "../../effects/dispatcher.ts";
import { AT_ONCE } from "../../effects/wakeups.ts";
import { changeTasks } from "../../matching/transitions.ts";
import { inParallel, together } from "../../parallel.ts";
import { name } from "../../protocol/fields.ts";
import type { GroupDescription } from "../../protocol/groups.ts";
import type { Page } from "../../protocol/tasks.ts";
import { validate } from "../../protocol/validate.ts";
import { lineOf } from "../../tasks/address.rules.ts";
import { isIn } from "../../tasks/task.rules.ts";
import { findTasks } from "../../tasks/task.store.ts";
import type { Group } from "./group.rules.ts";
import { type GroupRef, type GroupState, holdersOf, limitsOf } from "./group.rules.ts";
import { listAllGroups, listWaitingGroups, readGroup } from "./group.store.ts";
import { advancing, withoutPermit } from "./permits.rules.ts";
import { changeGroup } from "./writes.ts";

const PAGE_SIZE = 25;
const MOST_HOLDERS = 100;
const LINE_DEPTH = { exact: 1000, sample: 400 };

const findHolders = (ctx: Context, group: Group) =>
  findTasks(
    ctx.table,
    holdersOf(group).map((id) => ({ namespace: group.namespace, id })),
  );

export async function describeGroup(ctx: Context, ref: GroupRef): Promise<GroupDescription> {
  const { group } = await readGroup(ctx.table, ref);
  const [holders, line] = await together(
    findHolders(ctx, group),
    measureBacklog(ctx, { ...lineOf(ref), partitions: 1 }, LINE_DEPTH),
  );
  // An idle group may be stored for a minute more, and describes as it will once it has gone.
  const isIdle = !line && group.permits.size === 0 && group.turn === undefined;
  const { concurrency = null, rateLimit = null, ordered } = limitsOf(isIdle ? { ...group, submitted: {} } : group);
  const named = holdersOf(group).slice(0, MOST_HOLDERS);
  const inSlots = new Set([...group.permits.values()].filter(({ slot }) => slot).map(({ taskId }) => taskId));
  return {
    ...ref,
    concurrency,
    rateLimit,
    ordered,
    overridden: group.override !== undefined,
    paused: group.paused === true,
    running: holders.filter(({ task }) => isIn(task, "running")).length,
    permits: group.permits.size,
    holders: named,
    unstopped: named.filter((id) => inSlots.has(id)),
    turn: group.turn ?? null,
    waiting: line?.size ?? 0,
    estimated: line?.estimated ?? false,
    oldestWaitMs: line ? Math.max(0, ctx.now() - line.oldest.since) : 0,
  };
}

/** The groups that have tasks waiting, by key. `all` adds those that are paused or overridden. */
export async function listGroups(
  ctx: Context,
  namespace: string,
  { all = false, cursor }: { all?: boolean; cursor?: string },
): Promise<Page<GroupDescription>> {
  const after = validate(name.optional(), cursor, "cursor");
  const keys = await (all ? listAllGroups : listWaitingGroups)(ctx.table, namespace, { after, limit: PAGE_SIZE });
  const groups = await inParallel(keys, (key) => describeGroup(ctx, { namespace, key }));
  const items = groups.filter(({ waiting, paused, overridden }) => waiting > 0 || (all && (paused || overridden)));
  return { items, cursor: keys[PAGE_SIZE - 1] };
}

/** Changes what operators have set. Tasks that have a permit and have not started ask for one again, under the new terms. */
async function operate(ctx: Context, ref: GroupRef, settings: Partial<GroupState>): Promise<void> {
  const { group } = await changeGroup(ctx, ref, (current) => ({ group: { ...current, ...settings } }));
  const holders = settings.paused === false ? [] : await findHolders(ctx, group);
  const recalled = await changeTasks(ctx, holders, ({ task }) => {
    const holdsOldPermit = isIn(task, "parked") && task.permit !== undefined && group.permits.has(task.permit.id);
    return holdsOldPermit ? { ...withoutPermit(task), status: { state: "ready" } } : undefined;
  });
  await runEffects(ctx, [...recalled.effects, advancing(ref, { timer: AT_ONCE })]);
}

export function pauseGroup(ctx: Context, ref: GroupRef, paused: boolean): Promise<void> {
  return operate(ctx, ref, { paused });
}

/** Undefined goes back to the limits last submitted. */
export function overrideGroupLimits(ctx: Context, ref: GroupRef, override: GroupState["override"]): Promise<void> {
  return operate(ctx, ref, { override });
}
