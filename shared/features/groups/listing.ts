// The candidates of a listing that are found through groups.

import type { Context } from "../../context.ts";
import { inOneBacklog } from "../../matching/listing.ts";
import { compareText } from "../../protocol/collections.ts";
import { lineOf } from "../../tasks/address.rules.ts";
import type { Candidate, Filter, Position } from "../../tasks/listing.ts";
import { TASKS_PER_PAGE } from "../../tasks/listing.ts";
import type { GroupRef } from "./group.rules.ts";
import { holdersOf } from "./group.rules.ts";
import { listWaitingGroups, readGroup } from "./group.store.ts";

/** The name of a group's line in a position. It sorts after that of every backlog. */
const LINE = "~";

/** The tasks that wait for their groups, by key. */
export async function* inLines(ctx: Context, namespace: string, [lastName = "", lastPlace]: (string | undefined)[]) {
  const inLine = (key: string, place?: string) => inOneBacklog(ctx, lineOf({ namespace, key }), 0, LINE + key, place);
  let lastKey = lastName.startsWith(LINE) ? lastName.slice(LINE.length) : undefined;
  if (lastKey !== undefined) yield* inLine(lastKey, lastPlace);
  do {
    const keys = await listWaitingGroups(ctx.table, namespace, { after: lastKey, limit: TASKS_PER_PAGE });
    for (const key of keys) yield* inLine(key);
    lastKey = keys[TASKS_PER_PAGE - 1];
  } while (lastKey !== undefined);
}

/** A group's tasks that are running or parked: first those that hold its permits, by id, and then its line. */
export async function* inGroup(ctx: Context, ref: GroupRef, { state }: Filter, [lastName = "", last]: Position) {
  if (lastName !== LINE) {
    const { group } = await readGroup(ctx.table, ref);
    const ids = holdersOf(group).filter((id) => id > (last ?? ""));
    yield ids.sort(compareText).map((id): Candidate => ({ id, at: ["permits", id] }));
  }
  if (state === "parked") yield* inOneBacklog(ctx, lineOf(ref), 0, LINE, lastName === LINE ? last : undefined);
}
