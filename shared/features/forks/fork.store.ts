// A fork's item and its windows share a partition key, so that one query reads them all. Each list has a key of its own.
import * as z from "zod";
import { NOT_IN_FORMAT_1 } from "../../formats/format-1.ts";
import { inParallel, together } from "../../parallel.ts";
import { upTo } from "../../protocol/collections.ts";
import type { Continuation } from "../../protocol/jobs.ts";
import { FORMAT_VERSION } from "../../protocol/versions.ts";
import { joinKey, type Key, sortable, splitKey } from "../../table/keys.ts";
import { type Item, keyItem, numeric } from "../../table/requests.ts";
import { decode, type ItemType, type Table } from "../../table/table.ts";
import { type Fork, forkSchema } from "./fork.rules.ts";
import type { ForkRef } from "./members.rules.ts";
import { firstWindows, type Window, windowCount } from "./seats.rules.ts";

export const FORK: ItemType<Fork> = { schema: forkSchema, dueAt: ({ checkAt }) => checkAt, format1: NOT_IN_FORMAT_1 };

const step = z.custom<Continuation>((value) => typeof Object(value).activity === "string");
const LIST: ItemType<{ steps: Continuation[] }> = {
  schema: z.object({ steps: z.array(step) }),
  format1: NOT_IN_FORMAT_1,
};

export const forkKey = ({ namespace, id }: ForkRef): Key => ({ pk: joinKey("FK", namespace, id), sk: "F" });
const windowKey = (fork: ForkRef, number: number): Key => ({ ...forkKey(fork), sk: joinKey("W", sortable(number, 2)) });
const listKey = ({ namespace, id }: ForkRef, first: number): Key => ({
  pk: joinKey("FL", namespace, id, first),
  sk: "L",
});

function encodeWindow(fork: ForkRef, window: Window): Item {
  return {
    ...keyItem(windowKey(fork, window.number)),
    v: numeric(FORMAT_VERSION),
    children: numeric(window.size),
    seats: { L: window.seats.map(numeric) },
    upcoming: numeric(window.next),
    failures: numeric(window.failed),
    cancellations: numeric(window.cancelled),
    stage: numeric(window.stage),
  };
}

function decodeWindow(item: Item): Window {
  return {
    number: Number.parseInt(splitKey(item.sk?.S ?? "")[1] ?? "", 36),
    size: Number(item.children?.N),
    seats: (item.seats?.L ?? []).map(({ N }) => Number(N)),
    next: Number(item.upcoming?.N),
    failed: Number(item.failures?.N),
    cancelled: Number(item.cancellations?.N),
    stage: Number(item.stage?.N),
  };
}

/** Safe to repeat. The fork's own item comes first, because only its check finds the others if the function dies. */
export async function storeFork(table: Table, fork: Fork, lists: readonly { first: number; steps: Continuation[] }[]) {
  await table.put(FORK, forkKey(fork), fork);
  const ifAbsent = { ConditionExpression: "attribute_not_exists(pk)" };
  await together(
    inParallel(firstWindows(fork), (window) => table.requests.put(encodeWindow(fork, window), ifAbsent)),
    table.putAll(
      LIST,
      lists.map(({ first, steps }) => ({ key: listKey(fork, first), doc: { steps } })),
    ),
  );
}

/** Removes all of a fork but its own item. */
export function removeForkParts(table: Table, fork: Fork): Promise<void> {
  const windows = upTo(windowCount(fork)).map((number) => windowKey(fork, number));
  return table.removeAll([...windows, ...fork.lists.map((first) => listKey(fork, first))]);
}

export async function readWholeFork(
  table: Table,
  ref: ForkRef,
): Promise<{ fork: Fork; windows: Window[] } | undefined> {
  const { pk, sk } = forkKey(ref);
  const [own, ...windows] = await table.queryItems(pk);
  return own?.sk?.S === sk ? { fork: decode(FORK, own).doc, windows: windows.map(decodeWindow) } : undefined;
}

/** The children with these indexes, in that order. The join has the index after the last child's. */
export async function readSteps(table: Table, fork: Fork, indexes: readonly number[]): Promise<Continuation[]> {
  const firsts = indexes.map((index) => fork.lists.findLast((first) => first <= index) ?? 0);
  const distinct = [...new Set(firsts)];
  const lists = await table.getMany(
    LIST,
    distinct.map((first) => listKey(fork, first)),
  );
  return indexes.map((index, at) => {
    const first = firsts[at] ?? 0;
    const found = lists[distinct.indexOf(first)]?.doc.steps[index - first];
    if (!found) throw new Error(`fork ${fork.id} was removed while it was being read`);
    return found;
  });
}

export async function readWindow(table: Table, fork: ForkRef, number: number): Promise<Window | undefined> {
  const item = await table.requests.get(windowKey(fork, number));
  return item && decodeWindow(item);
}

/** Brings a window to a stage. Undefined where it is gone, or at a later one. */
export async function setStage(
  table: Table,
  fork: ForkRef,
  number: number,
  stage: number,
): Promise<Window | undefined> {
  const item = await table.requests.update(windowKey(fork, number), {
    UpdateExpression: "SET stage = :stage",
    ConditionExpression: "stage <= :stage",
    ExpressionAttributeValues: { ":stage": numeric(stage) },
    ReturnValues: "ALL_NEW",
  });
  return item && decodeWindow(item);
}

/** Keeps an expression well within DynamoDB's limits. */
export const SEATS_PER_WRITE = 32;

export interface Leaver {
  seat: { number: number; position: number };
  state: "completed" | "failed" | "cancelled";
}

/**
 * Gives the seats of children that have ended to the next ones, all or none. Each seat must still hold its child, so a
 * repeat counts nobody twice, and writers of different seats never make each other lose.
 */
export async function passSeatsOn(
  table: Table,
  fork: ForkRef,
  { number, stage }: Pick<Window, "number" | "stage">,
  leavers: readonly Leaver[],
): Promise<Window | undefined> {
  const moves = leavers.map(({ seat }, at) => `seats[${seat.number}] = upcoming + :offset${at}`);
  const stillSeated = leavers.map(({ seat }, at) => `seats[${seat.number}] = :position${at}`);
  const values = leavers.flatMap(({ seat }, at) => [
    [`:offset${at}`, numeric(at)],
    [`:position${at}`, numeric(seat.position)],
  ]);
  const count = (state: Leaver["state"]) => numeric(leavers.filter((leaver) => leaver.state === state).length);
  const item = await table.requests.update(windowKey(fork, number), {
    UpdateExpression: `SET ${moves.join(", ")} ADD upcoming :all, failures :failed, cancellations :cancelled`,
    ConditionExpression: ["stage = :stage", ...stillSeated].join(" AND "),
    ExpressionAttributeValues: {
      ...Object.fromEntries(values),
      ":stage": numeric(stage),
      ":all": numeric(leavers.length),
      ":failed": count("failed"),
      ":cancelled": count("cancelled"),
    },
    ReturnValues: "ALL_NEW",
  });
  return item && decodeWindow(item);
}
