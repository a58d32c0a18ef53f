import * as z from "zod";
import type { AddressRef } from "../diagnosis/reasons.rules.ts";
import { NOT_IN_FORMAT_1 } from "../formats/format-1.ts";
import type { QueueRef } from "../matching/queue.rules.ts";
import { DAY } from "../protocol/limits.ts";
import { meets, type Offer } from "../protocol/offers.ts";
import { digest } from "../table/digest.rules.ts";
import { joinKey, type Key } from "../table/keys.ts";
import { decode, type ItemType, type Table, withPrefix } from "../table/table.ts";
import { hasOffer, offerFields, offerOf } from "../tasks/requirement.rules.ts";
import { type Kind, type KindRef, kindSchema } from "./kinds.rules.ts";
import { type Profile, profileSchema, type Worker } from "./worker.rules.ts";

const poolPk = ({ namespace, queue }: QueueRef) => joinKey("M", namespace, queue);

/** A copy of a worker's profile in each of its pools. The worker's own item says whether it is live. */
const MEMBER: ItemType<Profile> = { schema: profileSchema };

const memberKeys = ({ id, namespace, queues }: Profile): Key[] =>
  queues.map((queue) => ({ pk: poolPk({ namespace, queue }), sk: joinKey("W", id) }));

export function joinPools(table: Table, profile: Profile): Promise<void> {
  return table.putAll(
    MEMBER,
    memberKeys(profile).map((key) => ({ key, doc: profile })),
  );
}

export function leavePools(table: Table, profile: Profile): Promise<void> {
  return table.removeAll(memberKeys(profile));
}

export async function readMembers(table: Table, queue: QueueRef, limit?: number): Promise<Profile[]> {
  return (await table.query(MEMBER, poolPk(queue), { ...withPrefix("W#"), limit })).map(({ doc }) => doc);
}

export const KIND: ItemType<Kind> = { schema: kindSchema, dueAt: ({ checkAt }) => checkAt, format1: NOT_IN_FORMAT_1 };

export const kindKey = (kind: KindRef): Key => ({ pk: poolPk(kind), sk: joinKey("K", kind.id) });

/** Says that the workers which format 1 stored in a pool have all been enrolled. Once it is gone, they are looked for again. */
const ENROLLED: ItemType<{ expiresAt: number }> = {
  schema: z.object({ expiresAt: z.number() }),
  expiresAt: ({ expiresAt }) => expiresAt,
  format1: NOT_IN_FORMAT_1,
};
const ENROLLED_SK = "K";

export async function markEnrolled(table: Table, queue: QueueRef): Promise<void> {
  await table.put(ENROLLED, { pk: poolPk(queue), sk: ENROLLED_SK }, { expiresAt: table.now() + 30 * DAY });
}

export async function readPoolKinds(table: Table, queue: QueueRef): Promise<{ kinds: Kind[]; enrolled: boolean }> {
  const items = await table.queryItems(poolPk(queue), withPrefix(ENROLLED_SK));
  const kinds = items.filter(({ sk }) => sk?.S !== ENROLLED_SK).map((item) => decode(KIND, item).doc);
  return { kinds, enrolled: kinds.length < items.length };
}

const DEPARTURE: ItemType<Offer & { activities: string[]; seenAt: number }> = {
  schema: z.object({ activities: z.array(z.string()), ...offerFields, seenAt: z.number() }),
  expiresAt: ({ seenAt }) => seenAt + 30 * DAY,
};

/** Remembers when a worker was last seen. Workers of one kind share a row, so churn adds none. */
export function recordDeparture(table: Table, worker: Worker): Promise<void> {
  const { namespace, queues, activities, node, seenAt } = worker;
  const offer = offerOf(worker);
  const shape = digest([...activities.toSorted(), ...(hasOffer(offer) ? [offer] : [])]);
  const keys = queues.flatMap((queue) =>
    [...new Set(["", node ?? ""])].map((where) => ({
      pk: poolPk({ namespace, queue }),
      sk: joinKey("D", where, shape),
    })),
  );
  return table.putAll(
    DEPARTURE,
    keys.map((key) => ({ key, doc: { activities, ...offer, seenAt } })),
  );
}

/** When a worker that served the address, and has gone, was last seen. */
export async function lastDeparture(table: Table, address: AddressRef): Promise<number | undefined> {
  const rows = await table.query(DEPARTURE, poolPk(address), withPrefix(joinKey("D", address.node ?? "", "")));
  const served = rows.filter(({ doc }) => doc.activities.includes(address.activity) && meets(doc, address));
  const times = served.map(({ doc }) => doc.seenAt);
  return times.length > 0 ? Math.max(...times) : undefined;
}
