// A write is billed on the whole item, so a large worker keeps its slots in several items of their own, its banks.

import { inParallel } from "../parallel.ts";
import { upTo } from "../protocol/collections.ts";
import { DAY, SECOND } from "../protocol/limits.ts";
import { FORMAT_VERSION } from "../protocol/versions.ts";
import type { Item } from "../table/expression.ts";
import { assignments, IS_ABSENT, numeric } from "../table/expression.ts";
import { joinKey, type Key } from "../table/keys.ts";
import { keyItem } from "../table/requests.ts";
import type { Table } from "../table/table.ts";
import type { Profile } from "./worker.rules.ts";

const banksPk = (workerId: string) => joinKey("WS", workerId);

export const bankKey = (workerId: string, bank: number): Key => ({ pk: banksPk(workerId), sk: String(bank) });

const bankKeys = ({ id, banks = 0 }: Profile) => upTo(banks).map((bank) => bankKey(id, bank));

const emptyBank = (key: Key): Item => ({ ...keyItem(key), v: numeric(FORMAT_VERSION), slots: { M: {} } });

export async function readBanks(table: Table, { id, banks }: Profile): Promise<Item[]> {
  return banks === undefined ? [] : table.queryItems(banksPk(id));
}

/** Safe to repeat. False where the banks are those of an earlier worker with this id, and so are sealed. */
export async function createBanks(table: Table, worker: Profile): Promise<boolean> {
  const created = await inParallel(bankKeys(worker), (key) => table.requests.put(emptyBank(key), [IS_ABSENT]));
  return created.every(Boolean) || (await readBanks(table, worker)).every(({ sealed }) => !sealed);
}

/** Shuts reservations out for good. */
export async function sealBanks(table: Table, worker: Profile): Promise<void> {
  const seal = { set: assignments({ sealed: true }) };
  await inParallel(bankKeys(worker), (key) => table.requests.update(key, seal));
}

/** Leaves the banks empty and sealed until their TTL, so that a registration's late write cannot open one again. */
export async function discardBanks(table: Table, worker: Profile): Promise<void> {
  const ttl = numeric(Math.ceil((table.now() + DAY) / SECOND));
  await table.requests.putAll(bankKeys(worker).map((key) => ({ ...emptyBank(key), sealed: { BOOL: true }, ttl })));
}
