import { inParallel } from "../parallel.ts";
import { batches } from "../protocol/batches.ts";
import { present } from "../protocol/collections.ts";
import { FORMAT_VERSION } from "../protocol/versions.ts";
import { type Profile, profileSchema, type Watch, type Worker, watchSchema, workerState } from "../rules/worker.ts";
import { dueAttributes, rangeOf } from "./due.ts";
import { joinKey, type Key, splitKey } from "./keys.ts";
import { type Item, keyItem, numeric, text } from "./requests.ts";
import { parseSlot, SLOTS_PER_WRITE, slotNames, workerKey } from "./slots.ts";
import { after, parseAttribute, type Table, withPrefix } from "./table.ts";

export const workerIdOf = (key: Key): string => splitKey(key.pk)[1] ?? "";

function decodeWorker(item: Item): Worker {
  const profile = parseAttribute(item, "doc", profileSchema);
  return {
    ...profile,
    state: workerState.parse(item.phase?.S),
    cordoned: item.cordoned?.BOOL === true,
    departing: item.departing?.BOOL === true,
    probe: item.probe?.S,
    seenAt: Number(item.seenAt?.N),
    leaseUntil: Number(item.leaseUntil?.N),
    heldUntil: Number(item.heldUntil?.N),
    slots: Object.entries(item.slots?.M ?? {}).map(([token, entry]) => parseSlot(profile, token, entry.S ?? "")),
    dispatched: profile.queues.map((_, index) => Number(item[`d${index}`]?.N ?? 0)),
    watch: parseAttribute(item, "watch", watchSchema),
  };
}

export async function readWorker(table: Table, id: string): Promise<Worker | undefined> {
  const item = await table.requests.get(workerKey(id));
  return item && decodeWorker(item);
}

/** Those of the workers that exist. */
export async function readWorkers(table: Table, ids: readonly string[]): Promise<Worker[]> {
  return (await table.requests.getMany(ids.map(workerKey))).filter(present).map(decodeWorker);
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
  const watch = { dueAt: leaseUntil, marks: [] };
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
  return item && decodeWorker(item);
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

/** Replaces the notes that a lease check read. False where another check came first. */
export async function saveWatch(table: Table, { id, watch: read }: Worker, watch: Watch): Promise<boolean> {
  const changes = watchAttributes(table, id, watch);
  const saved = await set(table, id, changes, "dt IN (:read, :dt)", { ":read": numeric(read.dueAt) });
  if (saved) armWatch(table, id, watch);
  return saved !== undefined;
}

/**
 * Renews the lease and frees slots in one write, and gives the worker as it was before.
 * Undefined where it is closed or gone.
 */
export async function renewLease(
  table: Table,
  id: string,
  { leaseUntil, heldUntil, free }: { leaseUntil: number; heldUntil?: number; free: readonly string[] },
): Promise<Worker | undefined> {
  const write = (tokens: readonly string[]) => {
    const { names, paths } = slotNames(tokens);
    return table.requests.update(workerKey(id), {
      UpdateExpression:
        `SET leaseUntil = :leaseUntil, seenAt = :now${heldUntil ? ", heldUntil = :heldUntil" : ""}` +
        (tokens.length > 0 ? ` REMOVE ${paths.join(", ")}` : ""),
      ConditionExpression: `${EXISTS} AND phase <> :closed`,
      ExpressionAttributeNames: tokens.length > 0 ? names : undefined,
      ExpressionAttributeValues: {
        ":leaseUntil": numeric(leaseUntil),
        ":now": numeric(table.now()),
        ...(heldUntil ? { ":heldUntil": numeric(heldUntil) } : {}),
        ":closed": text("closed"),
      },
      ReturnValues: "ALL_OLD",
    });
  };
  const [before] = await inParallel(free.length > 0 ? batches(free, SLOTS_PER_WRITE) : [[]], write, 1);
  return before && decodeWorker(before);
}

export async function deleteWorker(table: Table, id: string): Promise<void> {
  await table.requests.remove(workerKey(id));
}
