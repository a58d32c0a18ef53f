import { upTo } from "../../protocol/collections.ts";
import { MINUTE } from "../../protocol/limits.ts";
import { nobodyServes } from "../../protocol/queues.ts";
import type { Address } from "../../rules/address.ts";
import { type AddressRef, addressOf, lastPollerAge } from "../../rules/census.ts";
import { fail } from "../../rules/endings.ts";
import { addressEvent, type Waiting } from "../../rules/events.ts";
import type { QueueSettings } from "../../rules/queue.ts";
import { isIn } from "../../rules/task.ts";
import {
  laterCheck,
  type Miss,
  noRecentPoller,
  overdueClock,
  queryWarningAt,
  stayOf,
  unavailable,
} from "../../rules/waiting.ts";
import { afterBand, afterRow, type Row, readRows } from "../../store/backlog.ts";
import { readQueue } from "../../store/queues.ts";
import type { Span } from "../../store/table.ts";
import type { Found } from "../../store/tasks.ts";
import type { Context } from "../context.ts";
import { raise } from "../events.ts";
import { holdsPlace, inspect } from "../matching/fronts.ts";
import { changeTask, changeTasks } from "../tasks/transitions.ts";
import { missOf } from "../workers/census.ts";

const PAGE_ROWS = 200;

/**
 * Raises DispatchRefused, once for each `episode` of an address: by default, once a minute. It comes before the
 * refusal itself, so that no crash can lose it.
 */
export async function announceRefusal(
  ctx: Context,
  { config }: QueueSettings,
  address: AddressRef,
  { oldest, episode, ...miss }: Miss & { oldest?: Waiting; episode?: string },
): Promise<void> {
  const now = ctx.now();
  const circumstances = { ...miss, config, now, oldest, episode: episode ?? Math.floor(now / MINUTE) };
  const { namespace, queue, activity, node = null } = address;
  const fields = { namespace, queue, activity, node, ...miss, lastCompatiblePoller: lastPollerAge(miss.census) };
  const first = await raise(ctx, addressEvent("DispatchRefused", address, circumstances));
  ctx.log[first ? "warn" : "debug"](`Dispatch refused: ${miss.reason}`, fields);
}

/** Reads a parked task's own clocks: fails it if one has run out, and otherwise sets when to read them again. */
export async function enforceWait(ctx: Context, found: Found): Promise<Found> {
  const result = await changeTask(ctx, found, async ({ task }) => {
    if (!isIn(task, "parked")) return undefined;
    const view = await readQueue(ctx.table, ctx.config, task);
    const now = ctx.now();
    const clock = overdueClock(task, view.control, now);
    const warned = now >= (queryWarningAt(task) ?? Number.POSITIVE_INFINITY);
    if (clock || warned) {
      const miss = await missOf(ctx, view, addressOf(task));
      const waitedMs = clock === "timeout" ? now - task.status.since : stayOf(task, view.control, now);
      const error =
        (warned && noRecentPoller(task, miss, view.config.recentPollerWindow, now)) ||
        (clock && unavailable(task, miss, clock, waitedMs));
      if (error) {
        await announceRefusal(ctx, view, addressOf(task), {
          ...miss,
          oldest: { id: task.id, since: task.status.since },
        });
        return fail(task, error, ctx.terms());
      }
    }
    const { checkAt } = task.status;
    if (checkAt === undefined || checkAt > now) return undefined;
    return { ...task, status: { ...task.status, checkAt: laterCheck(task, view.control, now) } };
  });
  return result.found;
}

/** Pages of the rows that parked by `cutoff`. Outside the keyed lane rows are in order of age, and the rest is skipped. */
async function* parkedBy(ctx: Context, address: Address, cutoff: number): AsyncGenerator<Row[]> {
  for (const partition of upTo(address.partitions)) {
    for (let span: Span = {}; ctx.hasTime(); ) {
      const rows = await readRows(ctx.table, address, partition, { ...span, limit: PAGE_ROWS });
      // A call or query waits its own time out.
      yield rows.filter(({ since, place }) => since <= cutoff && place.priority > 0);
      const last = rows[PAGE_ROWS - 1];
      if (!last) break;
      span = last.place.lane !== "keyed" && last.place.arrival.time > cutoff ? afterBand(last) : afterRow(last);
    }
  }
}

/** Fails the tasks that nobody could have served for their queue's `availabilityTimeout`. False where none can be due. */
export async function refuseUnserved(ctx: Context, queue: QueueSettings, address: Address): Promise<boolean> {
  const { availabilityTimeout } = queue.config;
  const { unservedSince } = address;
  if (availabilityTimeout === undefined || unservedSince === undefined) return false;
  const cutoff = ctx.now() - availabilityTimeout;
  if (unservedSince > cutoff) return false;

  for await (const page of parkedBy(ctx, address, cutoff)) {
    const parked = [...(await inspect(ctx, page)).parked];
    const oldest = parked[0]?.[0];
    if (!oldest) continue;
    const miss = await missOf(ctx, queue, address);
    if (!nobodyServes(miss.reason)) break;
    await announceRefusal(ctx, queue, address, { ...miss, oldest, episode: `since ${unservedSince}` });
    await changeTasks(
      ctx,
      parked.map(([, found]) => found),
      ({ task }, index) => {
        const row = parked[index]?.[0];
        if (!row || !holdsPlace(task, row)) return undefined;
        return fail(task, unavailable(task, miss, "availabilityTimeout", ctx.now() - row.since), ctx.terms());
      },
    );
  }
  return true;
}
