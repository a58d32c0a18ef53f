import type * as z from "zod";
import { joinKey, type Key } from "../../table/keys.ts";
import type { ItemType, Table } from "../../table/table.ts";
import type { AddressRef } from "../../tasks/address.rules.ts";
import { type Verdict, verdictsSchema } from "./verdicts.rules.ts";

/** The verdicts of one activity of one queue share an item, so that two workers cannot both be the last that may go. */
export const VERDICTS: ItemType<z.output<typeof verdictsSchema>> = {
  schema: verdictsSchema,
  expiresAt: ({ expiresAt }) => expiresAt,
};

export const verdictsKey = ({ namespace, queue, activity }: AddressRef): Key => ({
  pk: joinKey("VD", namespace, queue, activity),
  sk: "VD",
});

export async function readVerdicts(table: Table, address: AddressRef): Promise<Verdict[]> {
  return (await table.get(VERDICTS, verdictsKey(address)))?.doc.verdicts ?? [];
}
