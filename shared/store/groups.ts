// A group's permits are a map of their own, beside its document. Granting one is a conditional write under the group's
// revision. Freeing one needs no condition and leaves the revision alone, so that tasks which end never contend.
import type { AttributeValue } from "@aws-sdk/client-dynamodb";
import type { Random } from "../protocol/clock.ts";
import { randomId } from "../protocol/ids.ts";
import { quote } from "../protocol/text.ts";
import { FORMAT_VERSION } from "../protocol/versions.ts";
import {
  canBeRemoved,
  type Group,
  type GroupRef,
  groupStateSchema,
  nextGroupCheck,
  type Permit,
  permitSchema,
} from "../rules/groups.ts";
import { dueAttributes } from "./due.ts";
import { joinKey, type Key, splitKey } from "./keys.ts";
import { type Item, keyItem, numeric, text } from "./requests.ts";
import { after, contended, parseAttribute, type Table } from "./table.ts";

/** Keeps an expression well within DynamoDB's limits. */
export const PERMITS_PER_WRITE = 64;

export interface StoredGroup {
  group: Group;
  rev: string;
  /** Names whoever freed a permit last. */
  lastFreer?: string;
}

export const groupKey = ({ namespace, key }: GroupRef): Key => ({ pk: joinKey("GR", namespace, key), sk: "GR" });

export function groupRefOf({ pk }: Key): GroupRef {
  const [, namespace = "", key = ""] = splitKey(pk);
  return { namespace, key };
}

const waitingList = (namespace: string) => joinKey("GR", namespace);

/** A task's id is kept apart from the JSON, where escaping could make a full group's item too large. */
function encodePermit({ taskId, ...rest }: Permit): AttributeValue {
  return text(`${JSON.stringify(rest)}\n${taskId}`);
}

function decodePermit(entry: string): Permit {
  const [json = "", taskId] = entry.split("\n");
  return permitSchema.loose().parse({ ...JSON.parse(json), taskId });
}

function decodeGroup(item: Item): StoredGroup {
  const state = parseAttribute(item, "doc", { schema: groupStateSchema });
  const permits = Object.entries(item.permits?.M ?? {}).map(([id, { S = "" }]) => [id, decodePermit(S)] as const);
  return { group: { ...state, permits: new Map(permits) }, rev: item.rev?.S ?? "", lastFreer: item.lastFreer?.S };
}

export async function readGroup(table: Table, ref: GroupRef): Promise<StoredGroup | undefined> {
  const item = await table.requests.get(groupKey(ref));
  return item && decodeGroup(item);
}

/** The keys of a namespace's groups that have tasks waiting, in order. */
export async function listWaitingGroups(table: Table, namespace: string, page: { after?: string; limit: number }) {
  const from = page.after === undefined ? undefined : after(page.after);
  return (await table.list(waitingList(namespace), { from, limit: page.limit })).map(({ order }) => order);
}

/** Frees up to `PERMITS_PER_WRITE` permits, and gives the group as it then is. */
export async function freePermits(table: Table, ref: GroupRef, ids: readonly string[], freer: string) {
  const paths = ids.map((_, index) => `permits.#p${index}`);
  const item = await table.requests.update(groupKey(ref), {
    UpdateExpression: `SET lastFreer = :freer REMOVE ${paths.join(", ")}`,
    ConditionExpression: "attribute_exists(pk)",
    ExpressionAttributeNames: Object.fromEntries(ids.map((id, index) => [`#p${index}`, id])),
    ExpressionAttributeValues: { ":freer": text(freer) },
    ReturnValues: "ALL_NEW",
  });
  return item && decodeGroup(item);
}

const INDEX_ATTRIBUTES = ["dk", "dt", "lk", "ls"];

/** A group's check only makes up for faults, so it is given no message of its own, and waits for the sweep. */
function attributesOf({ permits: _, ...state }: Group, rev: string): Item {
  const key = groupKey(state);
  return {
    v: numeric(FORMAT_VERSION),
    rev: text(rev),
    doc: text(JSON.stringify(state)),
    ...(state.checkAt === undefined ? {} : dueAttributes({ key, at: state.checkAt }, "far")),
    ...(state.openedAt === undefined ? {} : { lk: text(waitingList(state.namespace)), ls: text(state.key) }),
  };
}

function create(table: Table, group: Group, rev: string): Promise<boolean> {
  const permits = Object.fromEntries([...group.permits].map(([id, permit]) => [id, encodePermit(permit)]));
  const item = { ...keyItem(groupKey(group)), ...attributesOf(group, rev), permits: { M: permits } };
  return table.requests.put(item, {
    ConditionExpression: "attribute_not_exists(pk) OR rev = :rev",
    ExpressionAttributeValues: { ":rev": text(rev) },
  });
}

function update(table: Table, previous: StoredGroup, group: Group, rev: string): Promise<Item | undefined> {
  const before = previous.group.permits;
  const changed = [...group.permits].filter(([id, permit]) => before.get(id) !== permit);
  const freed = [...before.keys()].filter((id) => !group.permits.has(id));
  const attributes = attributesOf(group, rev);
  const sets = [
    ...Object.keys(attributes).map((name) => `${name} = :${name}`),
    ...changed.map((_, index) => `permits.#c${index} = :c${index}`),
  ];
  const removals = [
    ...INDEX_ATTRIBUTES.filter((name) => !(name in attributes)),
    ...freed.map((_, index) => `permits.#f${index}`),
  ];
  // A permit that is only being amended must still be there, or the write would bring back one that has been freed.
  const amended = changed.flatMap(([id], index) => (before.has(id) ? [`attribute_exists(permits.#c${index})`] : []));
  const names = [...changed.map(([id], index) => [`#c${index}`, id]), ...freed.map((id, index) => [`#f${index}`, id])];
  return table.requests.update(groupKey(group), {
    UpdateExpression: `SET ${sets.join(", ")}${removals.length > 0 ? ` REMOVE ${removals.join(", ")}` : ""}`,
    ConditionExpression: ["rev IN (:old, :rev)", ...amended].join(" AND "),
    ExpressionAttributeNames: names.length > 0 ? Object.fromEntries(names) : undefined,
    ExpressionAttributeValues: {
      ...Object.fromEntries(Object.entries(attributes).map(([name, value]) => [`:${name}`, value])),
      ...Object.fromEntries(changed.map(([, permit], index) => [`:c${index}`, encodePermit(permit)])),
      ":old": text(previous.rev),
    },
    ReturnValues: "ALL_NEW",
  });
}

/**
 * Replaces a group, or removes it once it has nothing to say. At most `PERMITS_PER_WRITE` permits may differ. Gives the
 * group as it then is, or "lost" where somebody else wrote first, or wrote between this write and its resend.
 */
export async function saveGroup(
  table: Table,
  previous: StoredGroup | undefined,
  next: Group,
  random: Random,
): Promise<StoredGroup | undefined | "lost"> {
  const now = table.now();
  if (canBeRemoved(next, now)) {
    const removed = !previous || (await table.remove({ key: groupKey(next), rev: previous.rev, doc: undefined }));
    return removed ? undefined : "lost";
  }
  const group = { ...next, checkAt: next.checkAt ?? nextGroupCheck(next, now) };
  const rev = randomId(random, 12);
  const wakeAt = group.bucket?.wakeAt;
  if (wakeAt !== undefined && wakeAt !== previous?.group.bucket?.wakeAt) table.arm(groupKey(group), wakeAt);
  if (!previous) return (await create(table, group, rev)) ? { group, rev } : "lost";
  const item = await update(table, previous, group, rev);
  return item ? decodeGroup(item) : "lost";
}

export const groupContended = ({ key }: GroupRef) => contended(`The group ${quote(key)}`);
