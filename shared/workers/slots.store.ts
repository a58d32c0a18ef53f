import { inParallel } from "../parallel.ts";
import { batches } from "../protocol/batches.ts";
import { groupBy } from "../protocol/collections.ts";
import { SECOND } from "../protocol/limits.ts";
import { valueIn } from "../protocol/offers.ts";
import type { Units } from "../protocol/requirements.ts";
import { joinKey, type Key, splitKey } from "../table/keys.ts";
import { type Item, numeric, text } from "../table/requests.ts";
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

export function slotNames(tokens: readonly string[]) {
  return {
    names: Object.fromEntries(tokens.map((token, index) => [`#s${index}`, token])),
    paths: tokens.map((_, index) => `slots.#s${index}`),
  };
}

function settingSlots(worker: Profile, slots: readonly Slot[]) {
  const { names, paths } = slotNames(slots.map(({ token }) => token));
  const values: Item = Object.fromEntries(slots.map((slot, index) => [`:s${index}`, text(slotEntry(worker, slot))]));
  return { names, paths, values, assignments: paths.map((path, index) => `${path} = :s${index}`).join(", ") };
}

/** Units were chosen from those that the worker had free when it was read, so nobody may have given any out since. */
function allotting(worker: Profile, slots: readonly Slot[]): { conditions: string[]; clause: string; values: Item } {
  if (!wasRead(worker) || !slots.some(({ units }) => units)) return { conditions: [], clause: "", values: {} };
  const values = { ":allotments": numeric(worker.allotments), ":one": numeric(1) };
  return { conditions: ["allotments = :allotments"], clause: ", allotments :one", values };
}

/**
 * Reserves up to `SLOTS_PER_WRITE` slots of one queue, all or none, and gives the room that is left. Undefined can also
 * mean that the write was applied and resent: read the worker to tell.
 */
export async function reserveSlots(table: Table, worker: Profile, slots: readonly Slot[], claimant: Claimant) {
  const { names, values, assignments } = settingSlots(worker, slots);
  const newcomer = claimant.from === "sync";
  const allotment = allotting(worker, slots);
  const conditions = [
    "phase = :open AND cordoned = :no AND attribute_not_exists(probe) AND leaseUntil > :now",
    "size(slots) <= :mostInUse AND attribute_not_exists(slots.#s0)",
    ...(newcomer ? ["heldUntil <= :now"] : []),
    // Only admission can tell whether a quarantined worker may have these tasks, and that needs the worker read.
    ...(wasRead(worker) ? [] : ["attribute_not_exists(quarantined)"]),
    ...allotment.conditions,
  ];
  const reserved = await table.requests.update(workerKey(worker.id), {
    UpdateExpression: `SET ${assignments}${newcomer ? "" : ", heldUntil = :never"} ADD d${slots[0]?.queue} :count${allotment.clause}`,
    ConditionExpression: conditions.join(" AND "),
    ExpressionAttributeNames: names,
    ExpressionAttributeValues: {
      ...values,
      ...allotment.values,
      ...(newcomer ? {} : { ":never": numeric(0) }),
      ":open": text("open"),
      ":no": { BOOL: false },
      ":now": numeric(table.now()),
      ":count": numeric(slots.length),
      ":mostInUse": numeric(worker.concurrency - slots.length - (newcomer ? claimant.leaveFree : 0)),
    },
    ReturnValues: "ALL_NEW",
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
  const { names, values, assignments } = settingSlots(worker, slots);
  const reserved = await table.requests.update(bankKey(worker.id, bank), {
    UpdateExpression: `SET ${assignments} ADD d${slots[0]?.queue} :count`,
    ConditionExpression:
      "attribute_not_exists(sealed) AND size(slots) <= :mostInBank AND attribute_not_exists(slots.#s0)",
    ExpressionAttributeNames: names,
    ExpressionAttributeValues: {
      ...values,
      ":count": numeric(slots.length),
      ":mostInBank": numeric(bankSize(worker, bank) - slots.length),
    },
  });
  return reserved !== undefined;
}

export async function releaseSlots(table: Table, workerId: string, tokens: readonly string[]): Promise<void> {
  const writes = writesFor(workerId, tokens, (token) => token);
  await inParallel(writes, ({ key, batch }) => {
    const { names, paths } = slotNames(batch);
    return table.requests.update(key, {
      UpdateExpression: `REMOVE ${paths.join(", ")}`,
      ConditionExpression: "attribute_exists(slots)",
      ExpressionAttributeNames: names,
    });
  });
}

/** Stores new check times. Where a slot has been freed meanwhile, its batch is left for the next heartbeat. */
export async function postponeChecks(table: Table, worker: Profile, slots: readonly Slot[]): Promise<void> {
  const writes = writesFor(worker.id, slots, ({ token }) => token);
  await inParallel(writes, ({ key, batch }) => {
    const { names, paths, values, assignments } = settingSlots(worker, batch);
    return table.requests.update(key, {
      UpdateExpression: `SET ${assignments}`,
      ConditionExpression: paths.map((path) => `attribute_exists(${path})`).join(" AND "),
      ExpressionAttributeNames: names,
      ExpressionAttributeValues: values,
    });
  });
}
