import { SECOND } from "../protocol/limits.ts";
import { FORMAT_VERSION } from "../protocol/versions.ts";
import { type VirtualTime, virtualTimeSchema } from "../rules/backlog.ts";
import type { QueueRef } from "../rules/queue.ts";
import { joinKey, type Key } from "./keys.ts";
import { type Item, numeric, text } from "./requests.ts";
import { parseAttribute, type Table } from "./table.ts";

const LEASE_MS = 3 * SECOND;

/** In place of a worker's id: read the whole pool. */
export const EVERYONE = "*";

export interface GateRef extends QueueRef {
  partition: number;
}

/** A gate, in the hands of its holder. */
export interface Turn {
  gate: GateRef;
  holder: string;
  /** Who had asked for work when the turn began. */
  wanting: string[];
  /** The latest knock that the turn answers. */
  knock: string;
  time: VirtualTime;
}

const gateKey = ({ namespace, queue, partition }: GateRef): Key => ({
  pk: joinKey("G", namespace, queue, partition),
  sk: "G",
});

const timeIn = (item: Item | undefined): VirtualTime =>
  item?.virtualTime ? parseAttribute(item, "virtualTime", virtualTimeSchema) : {};

function turnIn(item: Item, gate: GateRef, holder: string): Turn {
  return { gate, holder, wanting: item.wanting?.SS ?? [], knock: item.knock?.S ?? "", time: timeIn(item) };
}

/** Asks for a pass on behalf of `wanting`. Gives the turn, or undefined where its holder will run that pass. */
export async function knock(table: Table, gate: GateRef, me: string, wanting: string[]): Promise<Turn | undefined> {
  const now = table.now();
  const lease = { ":me": text(me), ":until": numeric(now + LEASE_MS) };
  const item = await table.requests.update(gateKey(gate), {
    UpdateExpression:
      "SET holder = if_not_exists(holder, :me), heldUntil = if_not_exists(heldUntil, :until), knock = :me, v = :v " +
      "ADD wanting :wanting",
    ExpressionAttributeValues: { ...lease, ":v": numeric(FORMAT_VERSION), ":wanting": { SS: wanting } },
    ReturnValues: "ALL_NEW",
  });
  if (item?.holder?.S === me) return turnIn(item, gate, me);
  if (!item?.holder || Number(item.heldUntil?.N) > now) return undefined;

  const taken = await table.requests.update(gateKey(gate), {
    UpdateExpression: "SET holder = :me, heldUntil = :until",
    ConditionExpression: "holder IN (:lapsed, :me)",
    ExpressionAttributeValues: { ...lease, ":lapsed": item.holder },
    ReturnValues: "ALL_NEW",
  });
  // Nobody knows whom the lapsed holder had yet to serve.
  return taken && { ...turnIn(taken, gate, me), wanting: [EVERYONE] };
}

/** Gives the gate up, unless somebody has knocked during the turn or, with `regardless`, even then. */
export async function leave(table: Table, turn: Turn, { regardless = false } = {}): Promise<boolean> {
  const left = await table.requests.update(gateKey(turn.gate), {
    UpdateExpression: `SET virtualTime = :time REMOVE holder, heldUntil${regardless ? "" : ", wanting"}`,
    ConditionExpression: `holder = :me${regardless ? "" : " AND knock = :knock"}`,
    ExpressionAttributeValues: {
      ":me": text(turn.holder),
      ":time": text(JSON.stringify(turn.time)),
      ...(regardless ? {} : { ":knock": text(turn.knock) }),
    },
  });
  return left !== undefined;
}

/** Begins another turn, for those who have knocked. Undefined where the gate has been taken over. */
export async function renew(table: Table, turn: Turn): Promise<Turn | undefined> {
  const item = await table.requests.update(gateKey(turn.gate), {
    UpdateExpression: "SET heldUntil = :until, virtualTime = :time REMOVE wanting",
    ConditionExpression: "holder = :me",
    ExpressionAttributeValues: {
      ":me": text(turn.holder),
      ":until": numeric(table.now() + LEASE_MS),
      ":time": text(JSON.stringify(turn.time)),
    },
    ReturnValues: "ALL_OLD",
  });
  // An empty list means that this write was resent, and the first one took it.
  return item && { ...turn, wanting: item.wanting?.SS ?? [EVERYONE], knock: item.knock?.S ?? "" };
}

export async function readVirtualTime(table: Table, gate: GateRef): Promise<VirtualTime> {
  return timeIn(await table.requests.get(gateKey(gate)));
}
