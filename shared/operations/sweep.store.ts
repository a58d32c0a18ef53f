import * as z from "zod";
import { progressSchema } from "../features/history/filing.rules.ts";
import type { Key } from "../table/keys.ts";
import type { ItemType, Table } from "../table/table.ts";

const sweepSchema = z.object({
  finishedAt: z.number(),
  reapedAt: z.number(),
  /** Every far item that is due by then has been given its timer message. */
  armedUntil: z.number().optional(),
  history: progressSchema.optional(),
});
export type Sweep = z.output<typeof sweepSchema>;

const SWEEP_KEY: Key = { pk: "X#sweep", sk: "X" };
const SWEEP: ItemType<Sweep> = { schema: sweepSchema };

export async function readLastSweep(table: Table): Promise<Sweep | undefined> {
  return (await table.get(SWEEP, SWEEP_KEY))?.doc;
}

export function recordSweep(table: Table, doc: Sweep): Promise<void> {
  return table.putAll(SWEEP, [{ key: SWEEP_KEY, doc }]);
}
