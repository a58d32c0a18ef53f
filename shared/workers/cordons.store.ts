// A silent worker may be expired before it has heard of its cordon. So the cordon outlasts the worker's item, and the
// worker is told of it when it comes back.

import * as z from "zod";
import { DAY } from "../protocol/limits.ts";
import type { Key } from "../table/keys.ts";
import { joinKey } from "../table/keys.ts";
import type { ItemType, Table } from "../table/table.ts";
import type { Profile } from "./worker.rules.ts";
import { readWorker } from "./worker.store.ts";

const CORDON: ItemType<{ keptAt: number; namespace?: string }> = {
  schema: z.object({ keptAt: z.number(), namespace: z.string().optional() }),
  expiresAt: ({ keptAt }) => keptAt + 30 * DAY,
};

const cordonKey = (id: string): Key => ({ pk: joinKey("WC", id), sk: "WC" });

export function keepCordon(table: Table, { id, namespace }: Profile): Promise<void> {
  return table.putAll(CORDON, [{ key: cordonKey(id), doc: { keptAt: table.now(), namespace } }]);
}

export const readKeptCordon = async (table: Table, id: string) => (await table.get(CORDON, cordonKey(id)))?.doc;

/** Whether an expired worker was cordoned. Its item is read first, since that goes only once the cordon has been kept. */
export async function wasCordoned(table: Table, id: string): Promise<boolean> {
  const worker = await readWorker(table, id);
  return worker?.cordoned ?? (await readKeptCordon(table, id)) !== undefined;
}
