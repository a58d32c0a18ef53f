import * as z from "zod";
import { DAY, SECOND } from "../protocol/limits.ts";
import { FORMAT_VERSION } from "../protocol/versions.ts";
import { digest } from "../table/digest.rules.ts";
import type { Expression } from "../table/expression.ts";
import { anyOf, assignments, expr } from "../table/expression.ts";
import { joinKey, type Key, sortable, splitKey } from "../table/keys.ts";
import { after, type ItemType, LAST, LOST, type Span, type Table, withPrefix } from "../table/table.ts";
import type { AddressRef } from "../tasks/address.rules.ts";
import { requirementId } from "../tasks/address.rules.ts";
import { wishSchema } from "../workers/warmth.rules.ts";
import { type Lane, laneSchema, type Place, stampOrder } from "./backlog.rules.ts";

const pointerSchema = z.object({
  id: z.string(),
  since: z.number(),
  /**
   * A pointer is written before its task. It records the revision that the task had then (none for a new task), so that
   * a pass can tell a task that is still being written from one that has moved on.
   */
  from: z.string().optional(),
  /** Its rank in the address's sample, for the few that are in it. */
  rank: z.number().optional(),
  /** The workers that the task has failed on, so that a pass for one of them can step over it unread. */
  avoid: z.array(z.string()).optional(),
  avoidUntil: z.number().optional(),
  wish: wishSchema.optional(),
  /** The task has only one attempt. */
  once: z.literal(true).optional(),
});
type PointerDoc = z.output<typeof pointerSchema>;

/** A pointer, and where it stands. */
export interface Pointer extends PointerDoc {
  address: AddressRef;
  partition: number;
  place: Place;
}

function addressParts(address: AddressRef): string[] {
  const { namespace, queue, activity, node = "" } = address;
  const requirement = requirementId(address);
  return [namespace, queue, activity, node, ...(requirement === undefined ? [] : [requirement])];
}

const backlogPk = (address: AddressRef, partition: number) => joinKey("B", ...addressParts(address), partition);
const sampleList = (parts: string[]) => joinKey("S", ...parts);

const RANK_DIGITS = 9;
const RANKS = 36 ** RANK_DIGITS;

const POINTER: ItemType<PointerDoc> = {
  schema: pointerSchema,
  listing: ({ rank }, { pk }) =>
    rank === undefined
      ? undefined
      : { list: sampleList(splitKey(pk).slice(1, -1)), order: sortable(rank * RANKS, RANK_DIGITS) },
};

/** A place as a sort key. A parked task stores it, to find its pointer again. */
export function placeKey({ lane, priority, stamp, arrival }: Place): string {
  const stampPart = lane === "keyed" ? stampOrder(stamp) : "";
  return joinKey(lane, priority, stampPart, sortable(arrival.time), arrival.batch, sortable(arrival.index, 3));
}

export function parsePlace(sk: string): Place {
  const [lane, priority, stamp, time, batch = "", index] = splitKey(sk);
  const whole = (digits?: string) => Number.parseInt(digits || "0", 36);
  const arrival = { time: whole(time), batch, index: whole(index) };
  return { lane: laneSchema.parse(lane), priority: whole(priority), stamp: Number(stamp), arrival };
}

export function pointerKey(address: AddressRef, { partition, place }: { partition: number; place: string }): Key {
  return { pk: backlogPk(address, partition), sk: place };
}

export const keyOfPointer = (pointer: Pointer): Key =>
  pointerKey(pointer.address, { ...pointer, place: placeKey(pointer.place) });

export function putPointers(table: Table, pointers: readonly Pointer[]): Promise<void> {
  const entry = (pointer: Pointer) => ({ key: keyOfPointer(pointer), doc: pointerSchema.parse(pointer) });
  return table.putAll(POINTER, pointers.map(entry));
}

export const inLane = (lane: Lane, priority?: number): Span =>
  withPrefix(priority === undefined ? joinKey(lane, "") : joinKey(lane, priority, ""));
export const afterPointer = (pointer: Pointer): Span => ({ from: after(placeKey(pointer.place)) });
/** Past every pointer of the same lane and priority. */
export const afterBand = ({ place }: Pointer): Span => ({ from: joinKey(place.lane, place.priority, "") + LAST });

/** A retry whose avoidance has lapsed is given as an ordinary task. */
export async function readPointers(
  table: Table,
  address: AddressRef,
  partition: number,
  span: Span,
): Promise<Pointer[]> {
  const pointers = await table.query(POINTER, backlogPk(address, partition), span);
  return pointers.map(({ key, doc }) => {
    const avoid = table.now() < (doc.avoidUntil ?? 0) ? doc.avoid : undefined;
    return { ...doc, avoid, address, partition, place: parsePlace(key.sk) };
  });
}

/** The lowest ranks of an address's sample, in order. */
export async function readSample(table: Table, address: AddressRef, limit: number) {
  const entries = await table.list(sampleList(addressParts(address)), { limit });
  return entries.map(({ key, order }) => ({ rank: Number.parseInt(order, 36) / RANKS, place: parsePlace(key.sk) }));
}

/** One fairness key's share of one priority of one backlog partition. */
export interface Share {
  address: AddressRef;
  partition: number;
  priority: number;
  fairnessKey: string;
}

/**
 * Moves a key's last stamp on by `distance`, from `floor` at the least, and gives the stamp that it moved from.
 * A resend moves it twice, which costs the key one turn and nothing else.
 */
export function advanceStamp(table: Table, share: Share, floor: number, distance: number): Promise<number> {
  const { address, partition, priority, fairnessKey } = share;
  const key = { pk: joinKey("F", digest([backlogPk(address, partition), priority, fairnessKey])), sk: "F" };
  // The attribute that holds the stamp is named `tag`.
  const move = (from: Expression, condition: Expression) => {
    const ttl = Math.ceil((table.now() + 7 * DAY) / SECOND);
    const set = [expr`tag = ${from} + ${distance}`, ...assignments({ v: FORMAT_VERSION, ttl })];
    return table.requests.update(key, { set, when: [condition] });
  };
  const isBehind = expr`tag < ${floor}`;
  const isNotBehind = anyOf(expr`attribute_not_exists(tag)`, expr`tag >= ${floor}`);
  return table.untilHeld("A fairness key", async () => {
    const moved =
      (await move(expr`if_not_exists(tag, ${floor})`, isNotBehind)) ?? (await move(expr`${floor}`, isBehind));
    return moved ? Number(moved.tag?.N) - distance : LOST;
  });
}

/** Removes the pointer of each entry. */
export function removePointersOf(table: Table, entries: readonly { pointer: Pointer }[]): Promise<void> {
  return table.removeAll(entries.map(({ pointer }) => keyOfPointer(pointer)));
}
