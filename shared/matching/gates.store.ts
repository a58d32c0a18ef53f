// Each partition of a queue has a gate: a short lease on running its passes, with a list of workers that want work.

import type { AttributeValue } from "@aws-sdk/client-dynamodb";
import { FORMAT_VERSION } from "../protocol/versions.ts";
import type { Clauses, Item } from "../table/expression.ts";
import { anyOf, assignments, expr } from "../table/expression.ts";
import { joinKey, type Key } from "../table/keys.ts";
import { parseAttribute, type Table } from "../table/table.ts";
import type { QueueRef } from "../tasks/address.rules.ts";
import { type VirtualTime, virtualTimeSchema } from "./backlog.rules.ts";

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
  /** When a message is to come for a task that waits for a warm worker. */
  lapseAt?: number;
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
  const learnt = { time: timeIn(item), leader: item.leader?.S, lapseAt: item.lapseAt && Number(item.lapseAt.N) };
  return { namespace, queue, partition, ...request, holder: item.holder?.S ?? "", ...learnt };
}

/** Stores what a holder's passes leave to the next ones. */
const settingLearnt = ({ time, leader, lapseAt }: HeldGate): Clauses => [
  expr`virtualTime = ${JSON.stringify(time)}`,
  leader !== undefined && expr`leader = ${leader}`,
  lapseAt !== undefined && expr`lapseAt = ${lapseAt}`,
];

const isHeldBy = (holder: string | AttributeValue) => expr`holder = ${holder}`;

/** Asks for a pass. Gives the gate if the caller is to run it, or undefined where the present holder will. */
export async function requestPass(
  table: Table,
  gate: GateRef,
  { workerIds, moreVacancies }: PassRequest,
  { holder, until }: { holder: string; until: number },
): Promise<HeldGate | undefined> {
  const wanting = moreVacancies ? [...workerIds, MORE_VACANCIES] : workerIds;
  const item = await table.requests.update(gateKey(gate), {
    set: [
      expr`holder = if_not_exists(holder, ${holder})`,
      expr`heldUntil = if_not_exists(heldUntil, ${until})`,
      ...assignments({ knock: holder, v: FORMAT_VERSION }),
    ],
    add: [expr`wanting ${{ SS: wanting }}`],
  });
  if (item?.holder?.S === holder) return heldGate(item, gate);
  if (!item?.holder || Number(item.heldUntil?.N) > table.now()) return undefined;

  const isFree = expr`attribute_not_exists(holder)`;
  const taken = await table.requests.update(gateKey(gate), {
    set: assignments({ holder, heldUntil: until }),
    when: [anyOf(isFree, isHeldBy(item.holder), isHeldBy(holder))],
  });
  return taken && heldGate(taken, gate);
}

/** Gives the gate up once every request has been served. False where another has come, or the gate has been taken. */
export async function leaveGate(table: Table, gate: HeldGate): Promise<boolean> {
  const hasNoNewRequest = expr`knock = ${gate.lastRequest}`;
  const left = await table.requests.update(gateKey(gate), {
    set: settingLearnt(gate),
    remove: [expr`holder, heldUntil, wanting, serving`],
    when: [isHeldBy(gate.holder), hasNoNewRequest],
  });
  return left !== undefined;
}

/** Gives the gate up, and leaves the requests for its next holder. */
export async function abandonGate(table: Table, gate: HeldGate): Promise<void> {
  await table.requests.update(gateKey(gate), { remove: [expr`holder, heldUntil`], when: [isHeldBy(gate.holder)] });
}

/** Keeps the gate for another pass, for those who have asked meanwhile. Undefined where it has been taken over. */
export async function renewGate(table: Table, gate: HeldGate, until: number): Promise<HeldGate | undefined> {
  // A resend must not move a second set of requests over the first, so it is told by its lease, and refused.
  const isNoResend = expr`heldUntil <> ${until}`;
  const renewed = await table.requests.update(gateKey(gate), {
    set: [expr`heldUntil = ${until}`, expr`serving = wanting`, ...settingLearnt(gate)],
    remove: [expr`wanting`],
    when: [isHeldBy(gate.holder), isNoResend, expr`attribute_exists(wanting)`],
  });
  const item = renewed ?? (await table.requests.get(gateKey(gate)));
  return item?.holder?.S === gate.holder
    ? { ...heldGate(item, gate), time: gate.time, leader: gate.leader, lapseAt: gate.lapseAt }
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
