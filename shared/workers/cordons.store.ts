// A silent worker may be expired before it has heard of its cordon. So the cordon outlasts the worker's item, and the
// worker is told of it when it comes back.

import * as z from "zod";
import { DAY } from "../protocol/limits.ts";
import type { Key } from "../table/keys.ts";
import { joinKey } from "../table/keys.ts";
import type { ItemType, Table } from "../table/table.ts";
import { readWorker } from "./worker.store.ts";

const CORDON: ItemType<{ keptAt: number }> = {
  schema: z.object({ keptAt: z.number() }),
  expiresAt: ({ keptAt }) => keptAt + 30 * DAY,
};

const cordonKey = (id: string): Key => ({ pk: joinKey("WC", id), sk: "WC" });

export function keepCordon(table: Table, id: string): Promise<void> {
  return table.putAll(CORDON, [{ key: cordonKey(id), doc: { keptAt: table.now() } }]);
}

/** Whether an expired worker was cordoned. Its item is read first, since that goes only once the cordon has been kept. */
export async function wasCordoned(table: Table, id: string): Promise<boolean> {
  const worker = await readWorker(table, id);
  return worker?.cordoned ?? (await table.get(CORDON, cordonKey(id))) !== undefined;
}
