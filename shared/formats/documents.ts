// Upgrades the items that are one document each.

import { childReport } from "../features/forks/members.rules.ts";
import type { Address } from "../matching/address.rules.ts";
import { open } from "../matching/address.rules.ts";
import { ADDRESS, addressKey } from "../matching/queues.store.ts";
import { FORMAT_VERSION } from "../protocol/versions.ts";
import type { Item } from "../table/expression.ts";
import { numeric, text } from "../table/expression.ts";
import { owe, stillOwed } from "../table/outbox.rules.ts";
import { keyOf } from "../table/requests.ts";
import type { Upgrade } from "../table/table.ts";
import { decode, unreadable } from "../table/table.ts";
import { TASK } from "../tasks/task.store.ts";
import { addressOfFormat1, taskOfFormat1, taskOfFormat2 } from "./documents.rules.ts";

/** By the format that they read. Each gives a document of the present format. */
type Conversions = Record<number, (stored: never) => object>;

/** The item with its document in the present format. Nothing is written. */
export function converted(item: Item, conversions: Conversions): Item {
  const convert = conversions[Number(item.v?.N)];
  if (!convert || !item.doc) return item;
  try {
    const doc = convert(JSON.parse(item.doc.S ?? "") as never);
    return { ...item, v: numeric(FORMAT_VERSION), doc: text(JSON.stringify(doc)) };
  } catch (cause) {
    throw unreadable(item, "has a damaged doc", cause);
  }
}

/**
 * In format 2, a child whose worker had reported its end stored no report to its fork: the slot stood for that. Nothing
 * says whether the slot is still taken, and a repeated report does no harm. So the report is put in the child's outbox by
 * its first reader, which comes before any freeing of the slot.
 */
export const upgradeTask: Upgrade = async (table, old) => {
  const item = converted(old, { 1: taskOfFormat1, 2: taskOfFormat2 });
  const stored = decode(TASK, item);
  const { key, doc: task } = stored;
  const report = "id" in task && stillOwed(task, "reportChild").length === 0 && childReport(task);
  if (!report) return item;

  const outbox = { effects: [...(task.outbox?.effects ?? []), report], dueAt: table.now() };
  await table.put(TASK, key, { ...task, outbox }, stored);
  return table.requests.get(key);
};

/** One record for two that stand for the same address. It reaches every pointer that either did. */
function mergeAddresses(current: Address | undefined, other: Address, now: number): Address {
  if (!current) return other;
  const opened = open(current, other, { lanes: other.lanes, partitions: other.partitions, now });
  return owe(opened, other.outbox?.effects ?? [], now);
}

/** Format 1 kept a node's addresses among the others. Whoever finds one there moves it. */
export const upgradeAddress: Upgrade = async (table, old) => {
  const isAddress = /^[AN]#/.test(keyOf(old).sk);
  if (!isAddress) return old;
  const item = converted(old, { 1: addressOfFormat1 });
  const stored = decode(ADDRESS, item);
  const key = addressKey(stored.doc);
  if (key.sk === stored.key.sk) return item;

  await table.change(ADDRESS, key, (current) => mergeAddresses(current, stored.doc, table.now()));
  await table.remove(stored);
  return table.requests.get(key);
};
