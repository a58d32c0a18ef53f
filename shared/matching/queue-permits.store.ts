// One item lists the slots that hold the permits of a queue with a `concurrency`.

import { MINUTE } from "../protocol/limits.ts";
import { FORMAT_VERSION } from "../protocol/versions.ts";
import { dueAttributes } from "../table/due.ts";
import { anyOf, assignments, EXISTS, expr, named } from "../table/expression.ts";
import type { Key } from "../table/keys.ts";
import { joinKey, splitKey } from "../table/keys.ts";
import type { Table } from "../table/table.ts";
import type { QueueRef } from "../tasks/address.rules.ts";

/** A slot that holds one of a queue's permits. */
export interface SlotRef {
  worker: string;
  token: string;
}

export const queuePermitsKey = ({ namespace, queue }: QueueRef): Key => ({
  pk: joinKey("QP", namespace, queue),
  sk: "QP",
});

export function queueOfPermits({ pk }: Key): QueueRef {
  const [, namespace = "", queue = ""] = splitKey(pk);
  return { namespace, queue };
}

const entryOf = ({ worker, token }: SlotRef) => joinKey(worker, token);

const HAS_NO_HOLDER = expr`attribute_not_exists(holders)`;

/** A check only makes up for faults, so it is given no message of its own, and waits for the sweep. */
const dueForCheck = (table: Table, key: Key) => dueAttributes({ key, at: Math.ceil(table.now() + MINUTE) }, "far");

export async function readQueuePermits(table: Table, queue: QueueRef): Promise<SlotRef[]> {
  const item = await table.requests.get(queuePermitsKey(queue));
  return (item?.holders?.SS ?? []).map(splitKey).map(([worker = "", token = ""]) => ({ worker, token }));
}

/** Gives a permit to each of some slots, which are no more than `cap`, or to none. False where there is no room. */
export async function addQueuePermits(table: Table, queue: QueueRef, slots: [SlotRef, ...SlotRef[]], cap: number) {
  const key = queuePermitsKey(queue);
  const hasRoom = expr`size(holders) <= ${cap - slots.length}`;
  const isResend = expr`contains(holders, ${entryOf(slots[0])})`;
  const firstCheck = Object.entries(dueForCheck(table, key)).map(
    ([name, value]) => expr`${named(name)} = if_not_exists(${named(name)}, ${value})`,
  );
  const added = await table.requests.update(key, {
    set: [expr`v = ${FORMAT_VERSION}`, ...firstCheck],
    add: [expr`holders ${{ SS: slots.map(entryOf) }}`],
    when: [anyOf(HAS_NO_HOLDER, hasRoom, isResend)],
    returning: "NONE",
  });
  return added !== undefined;
}

export async function removeQueuePermits(table: Table, queue: QueueRef, slots: readonly SlotRef[]): Promise<void> {
  const entries = expr`holders ${{ SS: slots.map(entryOf) }}`;
  await table.requests.update(queuePermitsKey(queue), { delete: [entries], when: [EXISTS], returning: "NONE" });
}

/** Removes the item if no permit is held, and otherwise sets its next check. */
export async function finishPermitCheck(table: Table, queue: QueueRef): Promise<void> {
  const key = queuePermitsKey(queue);
  if (await table.requests.remove(key, [HAS_NO_HOLDER])) return;
  await table.requests.update(key, { set: assignments(dueForCheck(table, key)), when: [EXISTS], returning: "NONE" });
}
