// While a deployment is draining, it accepts no new tasks.

import * as z from "zod";
import type { Key } from "../table/keys.ts";
import type { ItemType, Table } from "../table/table.ts";

const DRAIN_KEY: Key = { pk: "X#drain", sk: "X" };

const DRAIN: ItemType<{ draining: boolean }> = { schema: z.object({ draining: z.boolean() }) };

export async function isDraining(table: Table): Promise<boolean> {
  return (await table.get(DRAIN, DRAIN_KEY))?.doc.draining ?? false;
}

export function setDraining(table: Table, draining: boolean): Promise<void> {
  return table.putAll(DRAIN, [{ key: DRAIN_KEY, doc: { draining } }]);
}
