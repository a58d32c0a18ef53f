import * as z from "zod";
import { DAY } from "../protocol/limits.ts";
import { meets, type Offer } from "../protocol/offers.ts";
import { digest } from "../table/digest.rules.ts";
import { joinKey, type Key } from "../table/keys.ts";
import { type ItemType, type Table, withPrefix } from "../table/table.ts";
import type { AddressRef, QueueRef } from "../tasks/address.rules.ts";
import { hasOffer, offerFields, offerOf } from "../tasks/requirement.rules.ts";
import { type Kind, type KindRef, kindSchema } from "./kinds.rules.ts";
import type { Worker } from "./worker.rules.ts";

const poolPk = ({ namespace, queue }: QueueRef) => joinKey("M", namespace, queue);

export const KIND: ItemType<Kind> = { schema: kindSchema, dueAt: ({ checkAt }) => checkAt };

export const kindKey = (kind: KindRef): Key => ({ pk: poolPk(kind), sk: joinKey("K", kind.id) });

/** The span runs to the end of the pool's items, so that it meets whatever an earlier format kept there. */
export async function readPoolKinds(table: Table, queue: QueueRef): Promise<Kind[]> {
  return (await table.query(KIND, poolPk(queue), { from: "K" })).map(({ doc }) => doc);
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
