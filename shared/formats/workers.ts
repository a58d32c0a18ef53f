// Formats 1 and 2 kept a copy of a worker's profile in each of its pools. A worker of format 1 was in no roster, and
// format 2 marked the pools whose workers had all been entered in one.

import * as z from "zod";
import { FORMAT_VERSION } from "../protocol/versions.ts";
import { EXISTS, expr } from "../table/expression.ts";
import { joinKey, splitKey } from "../table/keys.ts";
import { keyOf } from "../table/requests.ts";
import type { Table, Upgrade } from "../table/table.ts";
import { parseAttribute } from "../table/table.ts";
import { enrol } from "../workers/enrolment.ts";
import { kindOf } from "../workers/kinds.rules.ts";
import { kindKey } from "../workers/pools.store.ts";
import type { Member } from "../workers/rosters.store.ts";
import { inEveryPool, vacancyList } from "../workers/rosters.store.ts";
import { profileSchema } from "../workers/worker.rules.ts";

const earlierProfile = profileSchema.extend({ enrolled: z.literal(true).optional() });

/** Enters a worker in the rosters, if it is in none, and then removes the copies of its profile. */
async function leavePools(table: Table, members: readonly Member[], isEnrolled: boolean): Promise<void> {
  if (!isEnrolled) {
    // A vacancy of a worker without room is withdrawn when somebody finds that out.
    await vacancyList.add(table, members);
    await enrol(table, members);
  }
  const copies = members.map(({ worker, queue }) => ({
    pk: joinKey("M", worker.namespace, queue),
    sk: joinKey("W", worker.id),
  }));
  await table.removeAll(copies);
}

export const upgradeWorker: Upgrade = async (table, item) => {
  const { enrolled = false, ...profile } = parseAttribute(item, "doc", { schema: earlierProfile });
  await leavePools(table, inEveryPool([profile]), enrolled);
  return table.requests.update(keyOf(item), { set: [expr`v = ${FORMAT_VERSION}`], when: [EXISTS] });
};

/** The mark is left to its TTL. A copy of a profile gives way to the worker's kind. */
export const upgradePoolItem: Upgrade = async (table, item) => {
  const { pk, sk } = keyOf(item);
  if (sk === "K") return undefined;
  if (!sk.startsWith("W#")) return item;

  const [, , queue = ""] = splitKey(pk);
  const { enrolled = false, ...worker } = parseAttribute(item, "doc", { schema: earlierProfile });
  await leavePools(table, [{ worker, queue }], enrolled);
  return enrolled ? undefined : table.requests.get(kindKey(kindOf(worker, queue)));
};
