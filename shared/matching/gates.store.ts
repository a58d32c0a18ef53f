// Each partition of a queue has a gate: a short lease on running its passes, with a list of workers that want work.
import { FIRST_FORMAT } from "../protocol/versions.ts";
import { joinKey, type Key } from "../table/keys.ts";
import { type Item, numeric, text } from "../table/requests.ts";
import { parseAttribute, type Table } from "../table/table.ts";
import { type VirtualTime, virtualTimeSchema } from "./backlog.rules.ts";
import type { QueueRef } from "./queue.rules.ts";

/** Stands in the list of workers for `moreVacancies`. */
const MORE_VACANCIES = "*";

export interface GateRef extends QueueRef {
  partition: number;
}

/** Whom a pass is wanted for. */
export interface PassRequest {
  workerIds: string[];
  /** The pool may have other workers with room, which nobody has asked for yet. */
  moreVacancies: boolean;
}

/** A gate in the hands of its holder, with what had been asked for when the holder last looked. */
export interface HeldGate extends GateRef, PassRequest {
  holder: string;
  /** Names the latest request that the holder has seen. */
  lastRequest: string;
  time: VirtualTime;
  /** Of many open requirements, the id of the one that last had the best task. */
  leader?: string;
}

const gateKey = ({ namespace, queue, partition }: GateRef): Key => ({
  pk: joinKey("G", namespace, queue, partition),
  sk: "G",
});

const timeIn = (item: Item | undefined): VirtualTime =>
  item?.virtualTime ? parseAttribute(item, "virtualTime", { schema: virtualTimeSchema }) : {};

/** `serving` lists those that a holder has begun a pass for. If that holder fails, the next one serves them too. */
function heldGate(item: Item, { namespace, queue, partition }: GateRef): HeldGate {
  const asked = new Set([...(item.wanting?.SS ?? []), ...(item.serving?.SS ?? [])]);
  const workerIds = [...asked].filter((id) => id !== MORE_VACANCIES);
  const request = { workerIds, moreVacancies: asked.has(MORE_VACANCIES), lastRequest: item.knock?.S ?? "" };
  const learnt = { time: timeIn(item), leader: item.leader?.S };
  return { namespace, queue, partition, ...request, holder: item.holder?.S ?? "", ...learnt };
}

/** Stores what a holder's passes leave to the next ones. */
function settingLearnt({ time, leader }: HeldGate): { assignments: string; values: Item } {
  const values = { ":time": text(JSON.stringify(time)) };
  if (leader === undefined) return { assignments: "virtualTime = :time", values };
  return { assignments: "virtualTime = :time, leader = :leader", values: { ...values, ":leader": text(leader) } };
}

/** Asks for a pass. Gives the gate if the caller is to run it, or undefined where the present holder will. */
export async function requestPass(
  table: Table,
  gate: GateRef,
  { workerIds, moreVacancies }: PassRequest,
  { holder, until }: { holder: string; until: number },
): Promise<HeldGate | undefined> {
  const lease = { ":me": text(holder), ":until": numeric(until) };
  const wanting = moreVacancies ? [...workerIds, MORE_VACANCIES] : workerIds;
  const item = await table.requests.update(gateKey(gate), {
    UpdateExpression:
      "SET holder = if_not_exists(holder, :me), heldUntil = if_not_exists(heldUntil, :until), knock = :me, v = :v " +
      "ADD wanting :wanting",
    ExpressionAttributeValues: { ...lease, ":v": numeric(FIRST_FORMAT), ":wanting": { SS: wanting } },
    ReturnValues: "ALL_NEW",
  });
  if (item?.holder?.S === holder) return heldGate(item, gate);
  if (!item?.holder || Number(item.heldUntil?.N) > table.now()) return undefined;

  const taken = await table.requests.update(gateKey(gate), {
    UpdateExpression: "SET holder = :me, heldUntil = :until",
    ConditionExpression: "attribute_not_exists(holder) OR holder IN (:lapsed, :me)",
    ExpressionAttributeValues: { ...lease, ":lapsed": item.holder },
    ReturnValues: "ALL_NEW",
  });
  return taken && heldGate(taken, gate);
}

/** Gives the gate up once every request has been served. False where another has come, or the gate has been taken. */
export async function leaveGate(table: Table, gate: HeldGate): Promise<boolean> {
  const { assignments, values } = settingLearnt(gate);
  const left = await table.requests.update(gateKey(gate), {
    UpdateExpression: `SET ${assignments} REMOVE holder, heldUntil, wanting, serving`,
    ConditionExpression: "holder = :me AND knock = :request",
    ExpressionAttributeValues: {
      ":me": text(gate.holder),
      ...values,
      ":request": text(gate.lastRequest),
    },
  });
  return left !== undefined;
}

/** Gives the gate up, and leaves the requests for its next holder. */
export async function abandonGate(table: Table, gate: HeldGate): Promise<void> {
  await table.requests.update(gateKey(gate), {
    UpdateExpression: "REMOVE holder, heldUntil",
    ConditionExpression: "holder = :me",
    ExpressionAttributeValues: { ":me": text(gate.holder) },
  });
}

/** Keeps the gate for another pass, for those who have asked meanwhile. Undefined where it has been taken over. */
export async function renewGate(table: Table, gate: HeldGate, until: number): Promise<HeldGate | undefined> {
  const { assignments, values } = settingLearnt(gate);
  const renewed = await table.requests.update(gateKey(gate), {
    UpdateExpression: `SET heldUntil = :until, ${assignments}, serving = wanting REMOVE wanting`,
    // A resend must not move a second set of requests over the first, so it is told by its lease, and refused.
    ConditionExpression: "holder = :me AND heldUntil <> :until AND attribute_exists(wanting)",
    ExpressionAttributeValues: {
      ":me": text(gate.holder),
      ":until": numeric(until),
      ...values,
    },
    ReturnValues: "ALL_NEW",
  });
  const item = renewed ?? (await table.requests.get(gateKey(gate)));
  return item?.holder?.S === gate.holder
    ? { ...heldGate(item, gate), time: gate.time, leader: gate.leader }
    : undefined;
}

/** The workers that have asked for a pass at these gates, and have not been served yet. */
export async function readWaitingAt(table: Table, gates: readonly GateRef[]): Promise<string[]> {
  const items = await table.requests.getMany(gates.map(gateKey));
  return gates.flatMap((gate, index) => (items[index] ? heldGate(items[index], gate).workerIds : []));
}

export async function readVirtualTime(table: Table, gate: GateRef): Promise<VirtualTime> {
  return timeIn(await table.requests.get(gateKey(gate)));
}
