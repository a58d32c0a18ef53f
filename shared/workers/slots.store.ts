import { inParallel } from "../parallel.ts";
import { batches } from "../protocol/batches.ts";
import { groupBy } from "../protocol/collections.ts";
import { SECOND } from "../protocol/limits.ts";
import { valueIn } from "../protocol/offers.ts";
import type { Units } from "../protocol/requirements.ts";
import type { Expression } from "../table/expression.ts";
import { expr, named } from "../table/expression.ts";
import { joinKey, type Key, splitKey } from "../table/keys.ts";
import type { Table } from "../table/table.ts";
import { bankOf, bankSize } from "./banks.rules.ts";
import { bankKey } from "./banks.store.ts";
import { type Claimant, type Profile, type Slot, wasRead } from "./worker.rules.ts";

/** Keeps an expression well within DynamoDB's 4 KB and 300 operators. */
export const SLOTS_PER_WRITE = 64;

export const workerKey = (id: string): Key => ({ pk: joinKey("W", id), sk: "W" });

/** The item that holds a slot. */
function slotKey(workerId: string, token: string): Key {
  const bank = bankOf(token);
  return bank === undefined ? workerKey(workerId) : bankKey(workerId, bank);
}

/** Splits slots into those that one write can change. */
function writesFor<One>(workerId: string, slots: readonly One[], tokenOf: (slot: One) => string) {
  const byItem = groupBy(slots, (slot) => String(bankOf(tokenOf(slot))));
  const all = byItem.flatMap((ofItem) => batches(ofItem, SLOTS_PER_WRITE));
  return all.map((batch) => ({ key: slotKey(workerId, tokenOf(batch[0])), batch }));
}

/** A mask of bits for each of the worker's resources, in the order of their names. */
function encodeUnits({ resources = {} }: Profile, units: Units): string {
  const maskOf = (name: string) => (valueIn(units, name) ?? []).reduce((mask, unit) => mask | (1n << BigInt(unit)), 0n);
  const masks = Object.keys(resources).sort().map(maskOf);
  return masks.map((mask) => mask.toString(16)).join(".");
}

function decodeUnits({ resources = {} }: Profile, encoded: string): Units {
  const masks = encoded.split(".").map((digits) => BigInt(`0x${digits}`).toString(2));
  const unitsIn = (bits = "") => [...bits].reverse().flatMap((bit, unit) => (bit === "1" ? [unit] : []));
  const names = Object.keys(resources).sort();
  return Object.fromEntries(names.map((name, index) => [name, unitsIn(masks[index])]));
}

/**
 * One short string, since every write to a worker is billed on all its slots. Its times are whole seconds since the
 * worker registered, rounded up.
 */
function slotEntry(worker: Profile, { checkAt, pickupBy, queue, suspect, taskId, units }: Slot): string {
  const { registeredAt } = worker;
  const held = units ? [encodeUnits(worker, units)] : [];
  const seconds = (time: number) => Math.ceil((time - registeredAt) / SECOND).toString(36);
  return joinKey(seconds(checkAt), seconds(pickupBy), `${queue}${suspect ? "s" : ""}`, taskId, ...held);
}

export function parseSlot(worker: Profile, token: string, entry: string): Slot {
  const [checkAt = "", pickupBy = "", queue = "", taskId = "", held] = splitKey(entry);
  const time = (seconds: string) => worker.registeredAt + Number.parseInt(seconds, 36) * SECOND;
  const times = { checkAt: time(checkAt), pickupBy: time(pickupBy) };
  const units = held === undefined ? undefined : decodeUnits(worker, held);
  return { token, taskId, units, queue: Number.parseInt(queue, 10), suspect: queue.endsWith("s"), ...times };
}

export const slotPath = (token: string): Expression => expr`slots.${named(token)}`;

const settingSlots = (worker: Profile, slots: readonly Slot[]) =>
  slots.map((slot) => expr`${slotPath(slot.token)} = ${slotEntry(worker, slot)}`);

/** Adds slots of one queue to an item that may hold `size` in all, and counts them as dispatched. */
function reservation(worker: Profile, slots: readonly Slot[], size: number) {
  const hasRoom = expr`size(slots) <= ${size - slots.length}`;
  const isNoResend = slots[0] && expr`attribute_not_exists(${slotPath(slots[0].token)})`;
  return {
    set: settingSlots(worker, slots),
    add: [expr`${named(`d${slots[0]?.queue}`)} ${slots.length}`],
    when: [hasRoom, isNoResend],
  };
}

/**
 * Reserves up to `SLOTS_PER_WRITE` slots of one queue, all or none, and gives the room that is left. Undefined can also
 * mean that the write was applied and resent: read the worker to tell.
 */
export async function reserveSlots(table: Table, worker: Profile, slots: readonly Slot[], claimant: Claimant) {
  const now = table.now();
  const isNewcomer = claimant.from === "sync";
  const { set, add, when } = reservation(worker, slots, worker.concurrency - (isNewcomer ? claimant.leaveFree : 0));
  const isLive = expr`phase = ${"open"} AND cordoned = ${false} AND leaseUntil > ${now}`;
  const isReachable = expr`attribute_not_exists(probe)`;
  const yieldsToHold = isNewcomer && expr`heldUntil <= ${now}`;
  // Only admission can tell whether a quarantined worker may have these tasks, and that needs the worker read.
  const needsNoAdmission = !wasRead(worker) && expr`attribute_not_exists(quarantined)`;
  // Units were chosen from those that the worker had free when it was read, so nobody may have given any out since.
  const hasSameUnits = wasRead(worker) && slots.some(({ units }) => units) && expr`allotments = ${worker.allotments}`;

  const reserved = await table.requests.update(workerKey(worker.id), {
    set: [...set, !isNewcomer && expr`heldUntil = ${0}`],
    add: [...add, hasSameUnits && expr`allotments ${1}`],
    when: [...when, isLive, isReachable, yieldsToHold, needsNoAdmission, hasSameUnits],
  });
  return reserved && { room: worker.concurrency - Object.keys(reserved.slots?.M ?? {}).length };
}

/**
 * As `reserveSlots`, in the bank that the slots' tokens name. A bank knows only its own size and whether it is sealed, so
 * the caller must have seen that the worker may be given tasks.
 */
export async function reserveInBank(
  table: Table,
  worker: Profile,
  bank: number,
  slots: readonly Slot[],
): Promise<boolean> {
  const { set, add, when } = reservation(worker, slots, bankSize(worker, bank));
  const isUnsealed = expr`attribute_not_exists(sealed)`;
  const update = { set, add, when: [...when, isUnsealed], returning: "NONE" } as const;
  return (await table.requests.update(bankKey(worker.id, bank), update)) !== undefined;
}

export async function releaseSlots(table: Table, workerId: string, tokens: readonly string[]): Promise<void> {
  const writes = writesFor(workerId, tokens, (token) => token);
  await inParallel(writes, ({ key, batch }) =>
    table.requests.update(key, {
      remove: batch.map(slotPath),
      when: [expr`attribute_exists(slots)`],
      returning: "NONE",
    }),
  );
}

/** Stores new check times. Where a slot has been freed meanwhile, its batch is left for the next heartbeat. */
export async function postponeChecks(table: Table, worker: Profile, slots: readonly Slot[]): Promise<void> {
  const writes = writesFor(worker.id, slots, ({ token }) => token);
  await inParallel(writes, ({ key, batch }) => {
    const stillTaken = batch.map(({ token }) => expr`attribute_exists(${slotPath(token)})`);
    return table.requests.update(key, { set: settingSlots(worker, batch), when: stillTaken, returning: "NONE" });
  });
}
