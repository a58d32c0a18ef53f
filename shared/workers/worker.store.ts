import { type Conduct, conductSchema, quarantinesIn } from "../features/quarantine/conduct.rules.ts";
import { type Earmark, earmarkSchema } from "../features/requirements/units.rules.ts";
import { inParallel } from "../parallel.ts";
import { present, sumOf, upTo } from "../protocol/collections.ts";
import { FORMAT_VERSION } from "../protocol/versions.ts";
import { dueAttributes, rangeOf } from "../table/due.ts";
import type { Expression, Item, Update } from "../table/expression.ts";
import { anyOf, assignments, EXISTS, expr, IS_ABSENT, isAsRead, named, numeric, text } from "../table/expression.ts";
import { joinKey, type Key, splitKey } from "../table/keys.ts";
import { keyItem } from "../table/requests.ts";
import { after, parseAttribute, type Table, withPrefix } from "../table/table.ts";
import { discardBanks, readBanks, sealBanks } from "./banks.store.ts";
import { parseSlot, releaseSlots, SLOTS_PER_WRITE, slotPath, workerKey } from "./slots.store.ts";
import { type Addition, firstTallies, talliesIn, tallying } from "./tallies.store.ts";
import { type Warmth, warmthSchema } from "./warmth.rules.ts";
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
    surplusAt: Number(item.surplusAt?.N ?? 0),
    idleAt: item.idleAt && Number(item.idleAt.N),
    slots: entries.map(([token, entry]) => parseSlot(profile, token, entry.S ?? "")),
    allotments: Number(item.allotments?.N ?? 0),
    earmark: item.earmark && parseAttribute(item, "earmark", { schema: earmarkSchema }),
    conduct: item.conduct ? parseAttribute(item, "conduct", { schema: conductSchema }) : [],
    warm: item.warm ? parseAttribute(item, "warm", { schema: warmthSchema }) : [],
    dispatched: countsIn([item, ...banks], profile, "d"),
    endedAt: profile.queues.map((_, queue) => Number(item[`e${queue}`]?.N ?? 0)),
    readings: readings.filter(({ at }) => at > 0).sort((a, b) => b.at - a.at),
    tallies: talliesIn(item, profile),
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
  return { watch: text(JSON.stringify(watch)), ...dueAttributes(due, rangeOf(due.at, table.now())) };
}

function armWatch(table: Table, id: string, { dueAt }: Watch): void {
  table.arm(workerKey(id), rangeOf(dueAt, table.now()) === "near" ? dueAt : undefined);
}

/** Stores a worker as `starting`. False where the id is already there. */
export async function createWorker(table: Table, profile: Profile, leaseUntil: number, cordoned: boolean) {
  const watch = { dueAt: leaseUntil };
  const item: Item = {
    ...keyItem(workerKey(profile.id)),
    v: numeric(FORMAT_VERSION),
    doc: text(JSON.stringify(profile)),
    phase: text("starting"),
    cordoned: { BOOL: cordoned },
    seenAt: numeric(profile.registeredAt),
    leaseUntil: numeric(leaseUntil),
    heldUntil: numeric(0),
    slots: { M: {} },
    ...firstTallies(profile),
    ...(profile.resources ? { allotments: numeric(0) } : {}),
    lk: text("W"),
    ls: text(joinKey(profile.namespace, profile.id)),
    ...watchAttributes(table, profile.id, watch),
  };
  armWatch(table, profile.id, watch);
  return table.requests.put(item, [IS_ABSENT]);
}

/** Gives the worker as it then is, if it exists and the update's conditions held. */
async function updateWorker(table: Table, id: string, { when = [], ...actions }: Update) {
  const item = await table.requests.update(workerKey(id), { ...actions, when: [EXISTS, ...when] });
  return item && wholeWorker(table, item);
}

/** Lets reservations in. Undefined where the worker has stopped or expired meanwhile. */
export function openWorker(table: Table, id: string, leaseUntil: number, heldUntil: number) {
  const set = assignments({ phase: "open", leaseUntil, heldUntil });
  return updateWorker(table, id, { set, when: [expr`phase IN (${"starting"}, ${"open"})`] });
}

export function markStopping(table: Table, id: string) {
  const isServing = expr`phase IN (${"open"}, ${"resting"})`;
  return updateWorker(table, id, { set: assignments({ phase: "stopping" }), when: [isServing] });
}

/** Begins a rest, notes that the worker is idle in it, or ends it. Undefined where the worker has stopped meanwhile. */
export function saveRest(table: Table, read: Worker, { state, idleAt }: { state: Worker["state"]; idleAt?: number }) {
  return updateWorker(table, read.id, {
    set: [expr`phase = ${state}`, idleAt !== undefined && expr`idleAt = ${idleAt}`],
    remove: [idleAt === undefined && expr`idleAt`],
    when: [expr`phase IN (${read.state}, ${state})`],
  });
}

/** Shuts reservations and reports out for good, at the worker's own wish. */
export function closeWorker(table: Table, id: string) {
  return updateWorker(table, id, { set: assignments({ phase: "closed", departing: true }) });
}

/** Closes a worker unless its lease has been renewed since it was read. A registration that was never finished is no loss. */
export function closeLapsed(table: Table, { id, state, leaseUntil }: Worker) {
  const set = [...assignments({ phase: "closed" }), state === "starting" && expr`departing = ${true}`];
  return updateWorker(table, id, { set, when: [expr`leaseUntil = ${leaseUntil}`] });
}

export function setCordon(table: Table, id: string, cordoned: boolean) {
  return updateWorker(table, id, { set: assignments({ cordoned }), when: [expr`phase <> ${"closed"}`] });
}

export function startProbe(table: Table, id: string, nonce: string) {
  return updateWorker(table, id, { set: assignments({ probe: nonce }) });
}

export function endProbe(table: Table, id: string, nonce: string) {
  const hasNoOtherProbe = anyOf(expr`probe = ${nonce}`, expr`attribute_not_exists(probe)`);
  return updateWorker(table, id, { remove: [expr`probe`], when: [hasNoOtherProbe] });
}

const jsonOf = (value: object | undefined) => value && JSON.stringify(value);

/** Replaces or removes an attribute that holds JSON, unless that has changed since it was read. */
function replacingJson(attribute: Expression, read: object | undefined, next: object | undefined) {
  const json = jsonOf(next);
  const isNext = json !== undefined && expr`${attribute} = ${json}`;
  return { set: [isNext], remove: [!isNext && attribute], when: [anyOf(isAsRead(attribute, jsonOf(read)), isNext)] };
}

export async function setEarmark(table: Table, { id, earmark: read }: Worker, earmark: Earmark | undefined) {
  await updateWorker(table, id, replacingJson(expr`earmark`, read, earmark));
}

/** Warmth is only a hint, so the last writer wins. */
export async function saveWarmth(table: Table, id: string, warmth: Warmth): Promise<void> {
  await updateWorker(table, id, { set: assignments({ warm: JSON.stringify(warmth) }) });
}

/** False where the worker's conduct has changed since it was read. A conduct that has been written is never empty. */
export async function saveConduct(table: Table, { id, conduct: read }: Worker, conduct: Conduct): Promise<boolean> {
  const { set, when } = replacingJson(expr`conduct`, read.length > 0 ? read : undefined, conduct);
  const isQuarantined = quarantinesIn(conduct).length > 0;
  const saved = await updateWorker(table, id, {
    set: [...set, isQuarantined && expr`quarantined = ${true}`],
    remove: [!isQuarantined && expr`quarantined`],
    when,
  });
  return saved !== undefined;
}

/** Replaces the notes that a lease check read. False where another check came first. */
export async function saveWatch(table: Table, { id, watch: read }: Worker, watch: Watch): Promise<boolean> {
  const set = assignments(watchAttributes(table, id, watch));
  const saved = await updateWorker(table, id, { set, when: [expr`dt IN (${read.dueAt}, ${watch.dueAt})`] });
  if (saved) armWatch(table, id, watch);
  return saved !== undefined;
}

/** Copies the dispatch counters to the reading of the present period. */
function takingReading(worker: Profile, banks: readonly Item[], now: number): Expression[] {
  const reading = `r${Math.floor(now / READING_PERIOD_MS) % READINGS}`;
  // A worker's own item has the counters, unless its banks do.
  const copies = countsIn(banks, worker, "d").map(
    (inBanks, queue) => expr`${named(`${reading}d${queue}`)} = if_not_exists(${named(`d${queue}`)}, ${inBanks})`,
  );
  return [expr`${named(reading)} = ${now}`, ...copies];
}

export interface Renewal {
  leaseUntil: number;
  heldUntil?: number;
  free: readonly string[];
  /** The queues of the runs that have just ended. */
  endedOn: readonly string[];
  surplus?: boolean;
  /** What to add to its tallies. */
  addition?: Addition;
}

/**
 * Renews the lease and frees slots, usually in one write. Gives the worker as it was before, though some of those slots
 * may be missing from it already. Undefined where it is closed or gone, or where an addition was refused.
 */
export async function renewLease(
  table: Table,
  worker: Profile,
  { leaseUntil, heldUntil, free, endedOn, addition, surplus }: Renewal,
): Promise<Worker | undefined> {
  const tokens = worker.banks === undefined ? free.slice(0, SLOTS_PER_WRITE) : [];
  await releaseSlots(table, worker.id, free.slice(tokens.length));
  const banks = await readBanks(table, worker);
  const now = table.now();
  const tallies = tallying(worker, now, addition);
  const item = await table.requests.update(workerKey(worker.id), {
    set: [
      ...tallies.set,
      ...assignments({ leaseUntil, seenAt: now }),
      ...takingReading(worker, banks, now),
      ...worker.queues.map((queue, index) => endedOn.includes(queue) && expr`${named(`e${index}`)} = ${now}`),
      heldUntil !== undefined && expr`heldUntil = ${heldUntil}`,
      surplus === true && expr`surplusAt = ${now}`,
    ],
    remove: [...tokens.map(slotPath), ...tallies.remove],
    when: [EXISTS, expr`phase <> ${"closed"}`, ...tallies.when],
    returning: "ALL_OLD",
  });
  return item && decodeWorker(item, profileIn(item), banks);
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
