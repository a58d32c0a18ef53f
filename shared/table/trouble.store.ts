// One item says when the control plane last had each sort of trouble of its own.

import { FORMAT_VERSION } from "../protocol/versions.ts";
import { assignments } from "./expression.ts";
import type { Key } from "./keys.ts";
import type { Table } from "./table.ts";

/** Each time is 0 if there has been no such trouble. */
export interface Trouble {
  /** DynamoDB throttled a call. */
  throttledAt: number;
  /** A worker could not be heard or reached, through no fault of its own. */
  cutOffAt: number;
}

const TROUBLE_KEY: Key = { pk: "X#trouble", sk: "X" };

export async function readTrouble(table: Table): Promise<Trouble> {
  const item = await table.requests.get(TROUBLE_KEY);
  return { throttledAt: Number(item?.throttledAt?.N ?? 0), cutOffAt: Number(item?.cutOffAt?.N ?? 0) };
}

export async function saveTrouble(table: Table, times: Partial<Trouble>): Promise<void> {
  await table.requests.update(TROUBLE_KEY, { set: assignments({ v: FORMAT_VERSION, ...times }), returning: "NONE" });
}
