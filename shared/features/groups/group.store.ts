// A group is one item. Its terms are a document with a revision, and each of its permits is an entry of a map beside that,
// as a worker's slots are. So writers of different permits do not make each other lose.

import { bucketSchema } from "../../matching/rate.rules.ts";
import { inParallel } from "../../parallel.ts";
import { canonicalJson } from "../../protocol/json.ts";
import { FORMAT_VERSION } from "../../protocol/versions.ts";
import { dueAttributes } from "../../table/due.ts";
import type { Item, Update } from "../../table/expression.ts";
import { assignments, EXISTS, expr, IS_ABSENT, isAsRead, named, numeric, text } from "../../table/expression.ts";
import type { Key } from "../../table/keys.ts";
import { joinKey, splitKey } from "../../table/keys.ts";
import { keyItem } from "../../table/requests.ts";
import type { Lost, Table } from "../../table/table.ts";
import { after, LOST, parseAttribute } from "../../table/table.ts";
import type { Group, GroupRef, GroupState, Permit } from "./group.rules.ts";
import { emptyGroup, groupStateSchema, hasHadLine, LIMITS_TIME_MS, roomIn } from "./group.rules.ts";

export interface StoredGroup {
  group: Group;
  /** The revision of its terms. A group that is not stored has none, and is empty. */
  rev?: string;
}

export const groupKey = ({ namespace, key }: GroupRef): Key => ({ pk: joinKey("GR", namespace, key), sk: "GR" });

export function groupRefOf({ pk }: Key): GroupRef {
  const [, namespace = "", key = ""] = splitKey(pk);
  return { namespace, key };
}

const waitingList = (namespace: string) => joinKey("GR", namespace);

const restrainedList = (namespace: string) => joinKey("GO", namespace);

interface KeyPage {
  after?: string;
  limit: number;
}

async function listKeys(table: Table, list: string, page: KeyPage): Promise<string[]> {
  const from = page.after === undefined ? undefined : after(page.after);
  return (await table.list(list, { from, limit: page.limit })).map(({ order }) => order);
}

/** The keys of a namespace's groups that have tasks waiting, in order. */
export const listWaitingGroups = (table: Table, namespace: string, page: KeyPage) =>
  listKeys(table, waitingList(namespace), page);

/** As `listWaitingGroups`, together with the groups that are paused or overridden. */
export async function listAllGroups(table: Table, namespace: string, page: KeyPage): Promise<string[]> {
  const lists = [waitingList(namespace), restrainedList(namespace)];
  const keys = (await inParallel(lists, (list) => listKeys(table, list, page))).flat();
  // The index orders keys by their bytes.
  return [...new Set(keys)].sort((a, b) => Buffer.compare(Buffer.from(a), Buffer.from(b))).slice(0, page.limit);
}

/** Paused and overridden groups with no line have a list of their own, so that whoever looks for waits reads none of them. */
function listOf({ namespace, openedAt, paused, override }: Group): string | undefined {
  if (openedAt !== undefined) return waitingList(namespace);
  return paused || override ? restrainedList(namespace) : undefined;
}

/** Three lines, the last of which is the task's id. In JSON, escaping could make a full group's item too large. */
export function encodePermit({ taskId, grantedAt, unstarted, slot }: Permit): string {
  const state = slot ? `${slot.worker} ${slot.token}` : unstarted && "unstarted";
  return [grantedAt.toString(36), state, taskId].join("\n");
}

function decodePermit(record = ""): Permit {
  const [time = "", state = "", taskId = ""] = record.split("\n");
  const [worker = "", token] = state.split(" ");
  const slot = token === undefined ? undefined : { worker, token };
  return { taskId, grantedAt: Number.parseInt(time, 36), unstarted: state === "unstarted" || undefined, slot };
}

function decodeGroup(item: Item): StoredGroup {
  const permits = Object.entries(item.permits?.M ?? {}).map(([id, { S }]) => [id, decodePermit(S)] as const);
  const group = {
    ...parseAttribute(item, "doc", { schema: groupStateSchema }),
    submittedAt: Number(item.submittedAt?.N),
    bucket: item.pace && parseAttribute(item, "pace", { schema: bucketSchema }),
    permits: new Map(permits),
  };
  return { group, rev: item.rev?.S };
}

export async function readGroup(table: Table, ref: GroupRef): Promise<StoredGroup> {
  const item = await table.requests.get(groupKey(ref));
  return item ? decodeGroup(item) : { group: emptyGroup(ref) };
}

const termsOf = ({ permits: _, submittedAt: __, bucket: ___, ...terms }: Group): GroupState => terms;

const INDEX_ATTRIBUTES = ["dk", "dt", "lk", "ls"];

/** Most groups have gone by the time of their first check, so only one with a line has a message sent for it. */
function termAttributes(table: Table, group: Group): Item {
  const { checkAt } = group;
  const list = listOf(group);
  const range = hasHadLine(group) ? "near" : "far";
  return {
    rev: text(table.newRevision()),
    doc: text(JSON.stringify(termsOf(group))),
    ...(checkAt === undefined ? {} : dueAttributes({ key: groupKey(group), at: checkAt }, range)),
    ...(list === undefined ? {} : { lk: text(list), ls: text(group.key) }),
  };
}

const permitPath = (id: string) => expr`permits.${named(id)}`;

const paceOf = ({ bucket }: Group) => bucket && JSON.stringify(bucket);

/** The write that turns one group into another. Its conditions are all that the decision can have relied on. */
function updateFor(table: Table, { group: before, rev }: StoredGroup, group: Group): Update {
  const written = [...group.permits].filter(([id, permit]) => before.permits.get(id) !== permit);
  const removed = [...before.permits.keys()].filter((id) => !group.permits.has(id));
  const grants = written.some(([id]) => !before.permits.has(id));
  // Whether a turn is over depends on who has the permit, so a grant changes the terms of an ordered group.
  const changesTerms =
    canonicalJson(termsOf(before)) !== canonicalJson(termsOf(group)) || (grants && group.turn !== undefined);
  const terms = changesTerms ? termAttributes(table, group) : {};
  const pace = group.bucket === before.bucket ? undefined : paceOf(group);
  const bringsLimits = group.submittedAt !== before.submittedAt;

  const hasSameTerms = isAsRead(expr`rev`, rev);
  const hasSamePermits = [...written.map(([id]) => id), ...removed].map((id) => {
    const read = before.permits.get(id);
    return isAsRead(permitPath(id), read && encodePermit(read));
  });
  // Others may have been granted permits meanwhile, as far as the room that this write leaves.
  const hasRoom = grants && expr`size(permits) <= ${before.permits.size + roomIn(group, table.now())}`;
  const hasSamePace = pace !== undefined && isAsRead(expr`pace`, paceOf(before));
  const hasNoLaterLimits = bringsLimits && expr`submittedAt < ${group.submittedAt + LIMITS_TIME_MS}`;
  return {
    set: [
      ...assignments({ v: FORMAT_VERSION, ...terms }),
      ...written.map(([id, permit]) => expr`${permitPath(id)} = ${encodePermit(permit)}`),
      pace !== undefined && expr`pace = ${pace}`,
      bringsLimits && expr`submittedAt = ${group.submittedAt}`,
    ],
    remove: [
      ...removed.map(permitPath),
      ...INDEX_ATTRIBUTES.map((name) => changesTerms && !terms[name] && named(name)),
    ],
    when: [hasSameTerms, ...hasSamePermits, hasRoom, hasSamePace, hasNoLaterLimits],
  };
}

async function createGroup(table: Table, group: Group): Promise<Item | undefined> {
  const permits = [...group.permits].map(([id, permit]) => [id, text(encodePermit(permit))]);
  const pace = paceOf(group);
  const item = {
    ...keyItem(groupKey(group)),
    v: numeric(FORMAT_VERSION),
    ...termAttributes(table, group),
    submittedAt: numeric(group.submittedAt),
    permits: { M: Object.fromEntries(permits) },
    ...(pace === undefined ? {} : { pace: text(pace) }),
  };
  return (await table.requests.put(item, [IS_ABSENT])) ? item : undefined;
}

/**
 * Stores a group, and gives it as it then is. It is also lost where the write was applied and its resend was refused.
 * At most `PERMITS_PER_WRITE` permits may be granted, and as many freed.
 */
export async function storeGroup(table: Table, previous: StoredGroup, group: Group): Promise<StoredGroup | Lost> {
  const item =
    previous.rev === undefined
      ? await createGroup(table, group)
      : await table.requests.update(groupKey(group), updateFor(table, previous, group));
  return item ? decodeGroup(item) : LOST;
}

/** Removes a group, unless anything about it has changed since it was read. */
export async function removeGroup(table: Table, { group, rev }: StoredGroup): Promise<StoredGroup | Lost> {
  const hasSamePermits = [...group.permits].map(([id, permit]) => isAsRead(permitPath(id), encodePermit(permit)));
  const hasNoOthers = expr`size(permits) = ${group.permits.size}`;
  const isUnchanged = [isAsRead(expr`rev`, rev), isAsRead(expr`pace`, paceOf(group)), ...hasSamePermits, hasNoOthers];
  const isGone = rev === undefined || (await table.requests.remove(groupKey(group), isUnchanged));
  return isGone ? { group: emptyGroup(group) } : LOST;
}

/**
 * The time of arrival for tasks that join an ordered group's line. Each is later than the last, whatever the functions'
 * clocks say, and no writer loses to another.
 */
export async function nextArrival(table: Table, ref: GroupRef): Promise<number> {
  const now = Math.floor(table.now());
  const set = [expr`lastArrival = if_not_exists(lastArrival, ${now}) + ${1}`];
  const item = await table.requests.update(groupKey(ref), { set, when: [EXISTS] });
  return Number(item?.lastArrival?.N ?? now);
}
