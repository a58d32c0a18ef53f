import { inParallel } from "../parallel.ts";
import { groupBy } from "../protocol/collections.ts";
import type { Table } from "../table/table.ts";
import { joinKind, kindOf } from "./kinds.rules.ts";
import { KIND, kindKey } from "./pools.store.ts";
import { type Member, rosterList } from "./rosters.store.ts";

/**
 * Enters workers in the rosters of their kinds, and makes sure that each kind exists. The entries come first, so that a
 * roll call which is about to remove a kind either sees them or loses its write. It is safe to repeat.
 */
export async function enrol(table: Table, members: readonly Member[]): Promise<void> {
  await rosterList.add(table, members);
  const refs = members.map(({ worker, queue }) => kindOf(worker, queue));
  await inParallel(
    groupBy(refs, ({ id }) => id),
    ([ref]) => table.change(KIND, kindKey(ref), (kind) => joinKind(kind, ref, table.now())),
  );
}
