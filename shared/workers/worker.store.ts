import { type Conduct, conductSchema, quarantinesIn } from "../features/quarantine/conduct.rules.ts";
import { type Earmark, earmarkSchema } from "../features/requirements/units.rules.ts";
import { inParallel } from "../parallel.ts";
import { present, sumOf, upTo } from "../protocol/collections.ts";
import { FIRST_FORMAT, FORMAT_VERSION } from "../protocol/versions.ts";
import { dueAttributes, rangeOf } from "../table/due.ts";
import { joinKey, type Key, splitKey } from "../table/keys.ts";
import { type Item, keyItem, numeric, text } from "../table/requests.ts";
import { after, parseAttribute, type Table, withPrefix } from "../table/table.ts";
import { hasOffer } from "../tasks/requirement.rules.ts";
import { discardBanks, readBanks, sealBanks } from "./banks.store.ts";
import { parseSlot, releaseSlots, SLOTS_PER_WRITE, slotNames, workerKey } from "./slots.store.ts";
import {
  type Profile,
  profileSchema,
  READING_PERIOD_MS,
  type Slot,
  type Watch,
  type Worker,
  watchSchema,
  workerState,
} from "./worker.rules.ts";

export const workerIdOf = (key: Key): string => splitKey(key.pk)[1] ?? "";

/** A worker keeps this many readings of its dispatch counters, in attributes that are used in rotation. */
const READINGS = 3;

const profileIn = (item: Item) => parseAttribute(item, "doc", { schema: profileSchema });

/** How many tasks a worker has been given from each of its queues, by the counters with this prefix. */
function countsIn(items: readonly Item[], { queues }: Profile, prefix: string): number[] {
  return queues.map((_, queue) => sumOf(items, (item) => Number(item[`${prefix}${queue}`]?.N ?? 0)));
}

function decodeWorker(item: Item, profile: Profile, banks: readonly Item[]): Worker {
  const entries = [item, ...banks].flatMap(({ slots }) => Object.entries(slots?.M ?? {}));
  const readings = upTo(READINGS).map((ring) => ({
    at: Number(item[`r${ring}`]?.N ?? 0),
    dispatched: countsIn([item], profile, `r${ring}d`),
  }));
  return {
    ...profile,
    state: workerState.parse(item.phase?.S),
    cordoned: item.cordoned?.BOOL === true,
    departing: item.departing?.BOOL === true,
    probe: item.probe?.S,
    seenAt: Number(item.seenAt?.N),
    leaseUntil: Number(item.leaseUntil?.N),
    heldUntil: Number(item.heldUntil?.N),
    slots: entries.map(([token, entry]) => parseSlot(profile, token, entry.S ?? "")),
    allotments: Number(item.allotments?.N ?? 0),
    earmark: item.earmark && parseAttribute(item, "earmark", { schema: earmarkSchema }),
    conduct: item.conduct ? parseAttribute(item, "conduct", { schema: conductSchema }) : [],
    dispatched: countsIn([item, ...banks], profile, "d"),
    readings: readings.filter(({ at }) => at > 0).sort((a, b) => b.at - a.at),
    watch: parseAttribute(item, "watch", { schema: watchSchema }),
  };
}

/** The worker that an item stands for, with its banks if it has any. */
async function wholeWorker(table: Table, item: Item): Promise<Worker> {
  const profile = profileIn(item);
  return decodeWorker(item, profile, await readBanks(table, profile));
}

export async function readWorker(table: Table, id: string): Promise<Worker | undefined> {
  const item = await table.requests.get(workerKey(id));
  return item && wholeWorker(table, item);
}

/** Those of the workers that exist. */
export async function readWorkers(table: Table, ids: readonly string[]): Promise<Worker[]> {
  const items = await table.requests.getMany(ids.map(workerKey));
  return inParallel(items.filter(present), (item) => wholeWorker(table, item));
}

/** The ids of a namespace's workers, or of all, in order. */
export async function listWorkerIds(table: Table, namespace?: string, page?: { after?: string; limit: number }) {
  const span = namespace === undefined ? {} : withPrefix(joinKey(namespace, ""));
  const from = page?.after === undefined ? span.from : after(joinKey(namespace ?? "", page.after));
  return (await table.list("W", { ...span, from, limit: page?.limit })).map(({ key }) => workerIdOf(key));
}

function watchAttributes(table: Table, id: string, watch: Watch): Item {
  const due = { key: workerKey(id), at: watch.dueAt };
  // Format 1 kept the readings here, and its readers need the field.
  return { watch: text(JSON.stringify({ ...watch, marks: [] })), ...dueAttributes(due, rangeOf(due.at, table.now())) };
}

function armWatch(table: Table, id: string, { dueAt }: Watch): void {
  table.arm(workerKey(id), rangeOf(dueAt, table.now()) === "near" ? dueAt : undefined);
}

/** Stores a worker as `starting`. False where the id is already there. */
export async function createWorker(table: Table, profile: Profile, leaseUntil: number, cordoned: boolean) {
  const watch = { dueAt: leaseUntil };
  const item: Item = {
    ...keyItem(workerKey(profile.id)),
    v: numeric(profile.banks === undefined && !hasOffer(profile) ? FIRST_FORMAT : FORMAT_VERSION),
    doc: text(JSON.stringify(profile)),
    phase: text("starting"),
    cordoned: { BOOL: cordoned },
    seenAt: numeric(profile.registeredAt),
    leaseUntil: numeric(leaseUntil),
    heldUntil: numeric(0),
    slots: { M: {} },
    ...(profile.resources ? { allotments: numeric(0) } : {}),
    lk: text("W"),
    ls: text(joinKey(profile.namespace, profile.id)),
    ...watchAttributes(table, profile.id, watch),
  };
  armWatch(table, profile.id, watch);
  return table.requests.put(item, { ConditionExpression: "attribute_not_exists(pk)" });
}

/** Sets attributes, or removes those that are undefined. Gives the worker as it then is, if the condition held. */
async function set(table: Table, id: string, changes: Partial<Item>, condition: string, values: Item = {}) {
  const kept = Object.entries(changes).flatMap(([name, value]) => (value ? [{ name, value }] : []));
  const dropped = Object.keys(changes).filter((name) => !changes[name]);
  const clauses = [
    kept.length > 0 ? `SET ${kept.map(({ name }) => `${name} = :${name}`).join(", ")}` : "",
    dropped.length > 0 ? `REMOVE ${dropped.join(", ")}` : "",
  ];
  const all = { ...Object.fromEntries(kept.map(({ name, value }) => [`:${name}`, value])), ...values };
  const item = await table.requests.update(workerKey(id), {
    UpdateExpression: clauses.join(" ").trim(),
    ConditionExpression: condition,
    ExpressionAttributeValues: Object.keys(all).length > 0 ? all : undefined,
    ReturnValues: "ALL_NEW",
  });
  return item && wholeWorker(table, item);
}

const EXISTS = "attribute_exists(pk)";

/** Lets reservations in. Undefined where the worker has stopped or expired meanwhile. */
export function openWorker(table: Table, id: string, leaseUntil: number, heldUntil: number) {
  const changes = { phase: text("open"), leaseUntil: numeric(leaseUntil), heldUntil: numeric(heldUntil) };
  return set(table, id, changes, "phase IN (:starting, :phase)", { ":starting": text("starting") });
}

export function markStopping(table: Table, id: string) {
  return set(table, id, { phase: text("stopping") }, "phase = :open", { ":open": text("open") });
}

/** Shuts reservations and reports out for good; with `lapsedAt`, only if the lease still ends then. */
export function closeWorker(table: Table, id: string, lapsedAt?: number) {
  if (lapsedAt === undefined) return set(table, id, { phase: text("closed"), departing: { BOOL: true } }, EXISTS);
  return set(table, id, { phase: text("closed") }, "leaseUntil = :lapsedAt", { ":lapsedAt": numeric(lapsedAt) });
}

export function setCordon(table: Table, id: string, cordoned: boolean) {
  return set(table, id, { cordoned: { BOOL: cordoned } }, EXISTS);
}

export function startProbe(table: Table, id: string, nonce: string) {
  return set(table, id, { probe: text(nonce) }, EXISTS);
}

export function endProbe(table: Table, id: string, nonce: string) {
  const condition = `${EXISTS} AND (probe = :nonce OR attribute_not_exists(probe))`;
  return set(table, id, { probe: undefined }, condition, { ":nonce": text(nonce) });
}

/** Sets an attribute that holds JSON, and others with it, unless that one has changed since it was read. */
async function replaceJson(table: Table, id: string, name: string, read: unknown, changes: Partial<Item>) {
  const isAsRead = read === undefined ? `attribute_not_exists(${name})` : `${name} = :read`;
  const isResend = changes[name] ? ` OR ${name} = :${name}` : "";
  const values: Item = read === undefined ? {} : { ":read": text(JSON.stringify(read)) };
  return (await set(table, id, changes, `${EXISTS} AND (${isAsRead}${isResend})`, values)) !== undefined;
}

export function setEarmark(table: Table, { id, earmark: read }: Worker, earmark: Earmark | undefined) {
  return replaceJson(table, id, "earmark", read, { earmark: earmark && text(JSON.stringify(earmark)) });
}

/** False where the worker's conduct has changed since it was read. A conduct that has been written is never empty. */
export function saveConduct(table: Table, { id, conduct: read }: Worker, conduct: Conduct): Promise<boolean> {
  const quarantined = quarantinesIn(conduct).length > 0 ? { BOOL: true } : undefined;
  const changes = { conduct: text(JSON.stringify(conduct)), quarantined };
  return replaceJson(table, id, "conduct", read.length > 0 ? read : undefined, changes);
}

/** Replaces the notes that a lease check read. False where another check came first. */
export async function saveWatch(table: Table, { id, watch: read }: Worker, watch: Watch): Promise<boolean> {
  const changes = watchAttributes(table, id, watch);
  const saved = await set(table, id, changes, "dt IN (:read, :dt)", { ":read": numeric(read.dueAt) });
  if (saved) armWatch(table, id, watch);
  return saved !== undefined;
}

/** The clause that copies the dispatch counters to the reading of the present period, and its values. */
function takingReading(worker: Profile, banks: readonly Item[], now: number) {
  const ring = Math.floor(now / READING_PERIOD_MS) % READINGS;
  // A worker's own item has the counters, unless its banks do.
  const inBanks = countsIn(banks, worker, "d");
  const copies = inBanks.map((_, queue) => `r${ring}d${queue} = if_not_exists(d${queue}, :d${queue})`);
  const values: Item = Object.fromEntries(inBanks.map((count, queue) => [`:d${queue}`, numeric(count)]));
  return { clause: [`r${ring} = :now`, ...copies].join(", "), values };
}

/**
 * Renews the lease and frees slots, usually in one write. Gives the worker as it was before, though some of those slots
 * may be missing from it already. Undefined where it is closed or gone.
 */
export async function renewLease(
  table: Table,
  worker: Profile,
  { leaseUntil, heldUntil, free }: { leaseUntil: number; heldUntil?: number; free: readonly string[] },
): Promise<Worker | undefined> {
  const tokens = worker.banks === undefined ? free.slice(0, SLOTS_PER_WRITE) : [];
  await releaseSlots(table, worker.id, free.slice(tokens.length));
  const banks = await readBanks(table, worker);

  const { names, paths } = slotNames(tokens);
  const reading = takingReading(worker, banks, table.now());
  const before = await table.requests.update(workerKey(worker.id), {
    UpdateExpression:
      `SET leaseUntil = :leaseUntil, seenAt = :now, ${reading.clause}` +
      (heldUntil ? ", heldUntil = :heldUntil" : "") +
      (tokens.length > 0 ? ` REMOVE ${paths.join(", ")}` : ""),
    ConditionExpression: `${EXISTS} AND phase <> :closed`,
    ExpressionAttributeNames: tokens.length > 0 ? names : undefined,
    ExpressionAttributeValues: {
      ...reading.values,
      ...(heldUntil ? { ":heldUntil": numeric(heldUntil) } : {}),
      ":leaseUntil": numeric(leaseUntil),
      ":now": numeric(table.now()),
      ":closed": text("closed"),
    },
    ReturnValues: "ALL_OLD",
  });
  return before && decodeWorker(before, profileIn(before), banks);
}

/** The slots of a closed worker, once no more can be added. */
export async function finalSlots(table: Table, worker: Worker): Promise<Slot[]> {
  if (worker.banks === undefined) return worker.slots;
  await sealBanks(table, worker);
  return (await readWorker(table, worker.id))?.slots ?? [];
}

export async function deleteWorker(table: Table, worker: Profile): Promise<void> {
  await discardBanks(table, worker);
  await table.requests.remove(workerKey(worker.id));
}
